// Package fault marks the errors that retrying will not mend. Any other error
// is taken for an outage.
package fault

import (
	"errors"
	"fmt"
	"slices"
)

type marked struct {
	error
	usage bool
}

func (m marked) Unwrap() error { return m.error }

// Permanentf returns an error that needs a person: it stops the source.
func Permanentf(format string, args ...any) error {
	return marked{error: fmt.Errorf(format, args...)}
}

// Usagef returns a permanent error in the command line or the configuration.
func Usagef(format string, args ...any) error {
	return marked{error: fmt.Errorf(format, args...), usage: true}
}

// IsPermanent reports whether err came from Permanentf or Usagef.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[marked](err)
	return ok
}

// IsUsage reports whether err came from Usagef.
func IsUsage(err error) bool {
	m, ok := errors.AsType[marked](err)
	return ok && m.usage
}

// Summarize joins errors, but shows only the first few: one cause often
// concerns every table. It returns nil if there are none.
func Summarize(errs []error) error {
	const shown = 3
	errs = slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil })
	if len(errs) > shown+1 {
		errs = append(errs[:shown], fmt.Errorf("and %d more; rowtide doctor lists them all", len(errs)-shown))
	}
	return errors.Join(errs...)
}
