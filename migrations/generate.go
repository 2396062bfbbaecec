package migrations

import (
	"errors"

	"github.com/rowtide/rowtide/capture"
)

// Generate writes migration files.
func Generate(dir string, steps []capture.Step) (written []string, err error) {
	return nil, errors.ErrUnsupported
}
