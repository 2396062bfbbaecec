package logical

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// reread is a key whose row the changes alone do not get right.
type reread struct {
	table *capture.Table
	key   capture.Row
}

// delivery hands over a draft's changes, followed by the present rows of its
// rereads. That can take several batches, of which only the last moves the Position.
type delivery struct {
	*draft
	lookups []*lookup
	// begun reports that some of the changes have been handed over.
	begun bool
}

type lookup struct {
	table *capture.Table
	keys  []capture.Row
	seen  map[string]bool
}

func newDelivery(d *draft) *delivery {
	var (
		out     = &delivery{draft: d}
		byTable = map[*capture.Table]*lookup{}
		key     []byte
	)
	for _, r := range d.rereads {
		l := byTable[r.table]
		if l == nil {
			l = &lookup{table: r.table, seen: map[string]bool{}}
			byTable[r.table], out.lookups = l, append(out.lookups, l)
		}
		if key = r.table.AppendKey(key[:0], r.key); !l.seen[string(key)] {
			l.seen[string(key)], l.keys = true, append(l.keys, r.key)
		}
	}
	return out
}

// next returns the changes of one batch, and whether they are the last.
func (d *delivery) next(ctx context.Context, pool *pgxpool.Pool, limit capture.Limit) (changes []capture.Change, complete bool, err error) {
	for len(d.lookups) > 0 && (d.bytes == 0 || d.bytes < limit.Bytes) {
		l := d.lookups[0]
		found, n, err := pg.Refresh(ctx, pool, l.table, l.keys, limit.Bytes/4+1)
		if errors.Is(err, pg.ErrContended) {
			return nil, false, pause(ctx, tick/2)
		}
		if err != nil {
			return nil, false, err
		}
		for _, change := range found {
			for _, value := range change.New {
				d.bytes += len(value.Text)
			}
		}
		d.changes = append(d.changes, found...)
		if l.keys = l.keys[n:]; len(l.keys) == 0 {
			d.lookups = d.lookups[1:]
		}
	}
	if len(d.lookups) == 0 {
		return d.changes, true, nil
	}
	// What goes ahead of its Position may be repeated, which a table with no key cannot bear.
	keyless := func(c capture.Change) bool { return len(c.Table.Key) == 0 }
	changes = slices.DeleteFunc(slices.Clone(d.changes), keyless)
	d.changes = slices.DeleteFunc(d.changes, func(c capture.Change) bool { return !keyless(c) })
	d.bytes, d.begun = 0, true
	return changes, false, nil
}
