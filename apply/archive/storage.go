package archive

import (
	"context"
	"errors"
	"io"
)

// storage holds whole objects under names whose parts are joined by slashes.
type storage interface {
	// get passes an object to read, and returns its tag or errMissing.
	get(ctx context.Context, name string, read func(io.Reader) error) (tag, error)

	// put stores an object at one stroke if the name's tag is still the expected
	// one, and else returns errConflict.
	put(ctx context.Context, name string, data []byte, expected tag) (tag, error)

	// list passes names under dir, relative to it and in order, to visit until it
	// returns false. It begins with the first that sorts after the given one.
	list(ctx context.Context, dir, after string, visit func(name string) bool) error

	// lock takes the named lease, or returns apply.ErrBusy.
	lock(ctx context.Context, name string) (lease, error)

	// locked reports whether somebody holds the named lease.
	locked(ctx context.Context, name string) (bool, error)

	// address is a name as people know it.
	address(name string) string
}

// tag tells one content of an object from another.
type tag string

// absent is the tag of an object that does not exist.
const absent tag = ""

var (
	errMissing  = errors.New("no such object")
	errConflict = errors.New("somebody else has written it")
)

type lease interface {
	// alive ends, with the cause, when the lease is lost or released.
	alive() context.Context
	release(ctx context.Context) error
}

var errClosed = errors.New("the archive's writer is closed")

type leaseLife struct {
	ctx context.Context
	end context.CancelCauseFunc
}

func newLeaseLife() leaseLife {
	ctx, end := context.WithCancelCause(context.Background())
	return leaseLife{ctx, end}
}

func (l leaseLife) alive() context.Context { return l.ctx }
