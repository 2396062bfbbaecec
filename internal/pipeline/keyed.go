package pipeline

import (
	"context"
	"time"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/reconcile"
	"github.com/rowtide/rowtide/internal/state"
)

// copyKeyed writes every row, a chunk at a time.
func (j *job) copyKeyed(ctx context.Context) error {
	walk, found := pg.Walk{After: j.task.Place.After}, j.task.Found
	if j.mirror == nil && walk.After == nil && (j.task.Work == state.Copy || !j.KeepsDeleted()) {
		j.locked(j.truncate)
	}
	limit := j.reader(j.table).Limit
	for !walk.Done {
		var next pg.Walk
		var read int
		err := j.chunk(ctx, j.table, func(ctx context.Context, tx *pg.Tx) ([]capture.Change, int, error) {
			page, after, err := tx.Page(ctx, j.Table.Table, walk, limit)
			if err != nil {
				return nil, 0, err
			}
			next, read = after, len(page)
			rows, err := j.Shaped(page)
			return j.reads(rows, tx.Began), read, err
		}, func() {
			walk = next
			found.Rows += int64(read)
			if j.advance(state.Place{After: walk.After}, found); walk.Done {
				j.finish(found)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// reads turns shaped rows into changes.
func (t *table) reads(rows []capture.Row, at time.Time) []capture.Change {
	changes := make([]capture.Change, len(rows))
	for i, row := range rows {
		changes[i] = capture.Change{Table: t.Shaper.Table(), Op: capture.Read, New: row, Time: at}
	}
	return changes
}

// truncate queues the emptying of the table's copy. It is called under the lock.
func (j *job) truncate() {
	changes := []capture.Change{{Table: j.Shaper.Table(), Op: capture.Truncate, Time: time.Now().UTC()}}
	j.enqueue(changes, &j.queue.read, loadOf(changes))
	j.edit(j.table)
}

// mendKeyed writes what differs.
func (j *job) mendKeyed(ctx context.Context) error {
	c := j.comparison(j.task.Work == state.Audit)
	c.Found = j.task.Found
	c.Progress = func(place state.Place, found state.Drift) {
		j.locked(func() { j.advance(place, found) })
		c.Background = j.reader(j.table).Background
	}
	c.Report = func(ctx context.Context, differences []reconcile.Difference) error {
		var keys []capture.Row
		var foreign []apply.Ref
		for _, d := range differences {
			if d.Ref != nil {
				foreign = append(foreign, d.Ref)
			}
			if d.Key != nil {
				keys = append(keys, d.Key)
			}
		}
		if err := j.evict(ctx, foreign); err != nil {
			return err
		}
		return j.reread(ctx, j.table, keys)
	}
	from := j.task.Place
	from.SourceDone = from.SourceDone || j.task.Work == state.Sweep
	if err := c.Keyed(ctx, from); err != nil {
		return err
	}
	j.locked(func() { j.finish(c.Found) })
	return nil
}

// evict removes stored rows that no change can name. Evictions precede their
// batch's changes, so it waits for them to be written.
func (j *job) evict(ctx context.Context, refs []apply.Ref) error {
	if len(refs) == 0 {
		return nil
	}
	j.locked(func() {
		for _, ref := range refs {
			j.queue.evictions = append(j.queue.evictions, apply.Eviction{Table: j.Shaper.Table(), Ref: ref})
		}
		j.edit(j.table)
	})
	return j.drainQueue(ctx, false)
}

// reread queues the present state of some keys.
func (g *generation) reread(ctx context.Context, t *table, keys []capture.Row) error {
	limit := g.reader(t).Limit
	for len(keys) > 0 {
		var answered int
		err := g.chunk(ctx, t, func(ctx context.Context, tx *pg.Tx) ([]capture.Change, int, error) {
			answer, err := tx.Lookup(ctx, t.Table.Table, keys[:min(len(keys), limit.Changes)], limit.Bytes)
			if err != nil {
				return nil, 0, err
			}
			answered = len(answer.Rows)
			changes, err := t.shape(nil, answer.Changes(tx, t.Table.Table, keys))
			return changes, answered, err
		}, nil)
		if err != nil {
			return err
		}
		keys = keys[answered:]
	}
	return nil
}
