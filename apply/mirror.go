package apply

import (
	"context"

	"github.com/rowtide/rowtide/capture"
)

// Mirror is a Sink that can be read back, so that only what differs has to be
// written. Any other Sink is brought into line by a truncate and a full read.
// Its methods need no Writer, see only this source's rows, and are safe for
// concurrent use.
type Mirror interface {
	Sink

	// Compare looks up whole rows of a keyed table and returns those that are not
	// stored as they should be.
	Compare(ctx context.Context, target Target, rows []capture.Row) ([]Mismatch, error)

	// Holds reports for each key whether a row is stored under it.
	Holds(ctx context.Context, target Target, keys []capture.Row) ([]bool, error)

	// Keys returns up to limit stored rows of a keyed table, in the sink's own
	// order, starting after a Ref or, if that is nil, at the beginning.
	Keys(ctx context.Context, target Target, after Ref, limit int) ([]Stored, error)

	// Digests returns the Digest that each row of a table with no key is stored with.
	Digests(target Target, rows []capture.Row) ([]Digest, error)

	// Scan is Keys for a table with no key.
	Scan(ctx context.Context, target Target, after Ref, limit int) ([]Stored, error)
}

// Mismatch is a row that is missing or stored wrongly.
type Mismatch struct {
	// Index is the row's place in the list that was compared.
	Index int
	// Fields names what differs. It is empty if the row is missing.
	Fields []string
	// Ref is set if the row's address is itself at fault, as after a key's change
	// of type. Writing the row then mends it only after an Eviction.
	Ref Ref
}

// Ref is a sink's own address of a stored row.
type Ref []byte

// Digest identifies a row by its values. Adding a NULL column leaves it as it is.
type Digest [16]byte

// Stored is a row found in a Mirror.
type Stored struct {
	Ref Ref
	// Key, from Keys, has PostgreSQL's own text in the key columns. It is nil if
	// no key could have given this Ref, and Label then describes the Ref.
	Key   capture.Row
	Label string
	// Digest, from Scan, is zero if the row is not as a Writer would have left it.
	Digest Digest
}

// Eviction removes a stored row that no Change can name.
type Eviction struct {
	Table *capture.Table
	Ref   Ref
}
