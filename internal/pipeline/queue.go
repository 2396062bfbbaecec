package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// idleWrite is how long marks wait when no change does.
const idleWrite = 500 * time.Millisecond

// queue is the next batch. Whatever gathers during one write goes out in the
// next, so batches grow with the backlog and leave at once when there is none.
type queue struct {
	changes   []capture.Change
	evictions []apply.Eviction
	// Streams and tasks have a share each, so that neither starves the other.
	streamed, read load
	// edited are the tables whose state has changed.
	edited map[*state.Table]bool
	flush  bool
	// taken and written count batches.
	taken, written int
	// waiting counts those who wait for a stream's progress to be written.
	waiting int
}

type load struct{ changes, bytes int }

func loadOf(changes []capture.Change) load { return load{len(changes), source.Weight(changes...)} }

func (g *generation) hasRoom(l load) bool {
	return l.changes < source.MaxChanges && l.bytes < g.BatchBytes
}

// enqueue takes over changes, and books them to a share.
func (g *generation) enqueue(changes []capture.Change, share *load, l load) {
	if len(changes) == 0 {
		return
	}
	if g.queue.changes == nil {
		g.queue.changes = changes
	} else {
		g.queue.changes = append(g.queue.changes, changes...)
	}
	share.changes, share.bytes = share.changes+l.changes, share.bytes+l.bytes
	wake(g.writeNow)
}

// edit has a table's state stored with the next batch.
func (g *generation) edit(t *table) {
	if g.queue.edited == nil {
		g.queue.edited = map[*state.Table]bool{}
	}
	g.queue.edited[t.state] = true
}

// keepWriting writes until stop is closed.
func (g *generation) keepWriting(ctx context.Context, stop <-chan struct{}) error {
	idle := time.NewTimer(0)
	defer idle.Stop()
	for {
		select {
		case <-stop:
			return nil
		case <-g.writeNow:
		case <-idle.C:
		}
		if err := g.writeQueued(ctx); err != nil {
			return err
		}
		idle.Reset(idleWrite)
	}
}

// writeQueued stores the changes and then the marks, and only then acknowledges.
func (g *generation) writeQueued(ctx context.Context) error {
	var (
		batch   apply.Batch
		reached = make([]state.Stream, len(g.feeds))
	)
	g.locked(func() {
		batch = g.take()
		for i, f := range g.feeds {
			reached[i] = *f.state
		}
	})
	stored := len(batch.Changes)
	durable, err := g.write(ctx, batch)
	if err != nil {
		return err
	}
	g.countStored(stored)
	g.locked(func() {
		g.queue.written++
		for i, f := range g.feeds {
			if f.written = reached[i]; durable {
				f.stream.Acknowledge(f.written.Position)
			}
		}
	})
	return nil
}

// take empties the queue. The marks describe the sink as the batch will leave it.
func (g *generation) take() apply.Batch {
	q, edit := g.queue, state.Edit{}
	g.queue = queue{taken: q.taken + 1, written: q.written, waiting: q.waiting}
	for t := range q.edited {
		edit.Table(t)
	}
	for _, f := range g.feeds {
		if f.moved {
			edit.Stream(f.Name, f.state)
			f.moved = false
		}
	}
	atomic := g.atomicity()
	if atomic != g.state.Source.Atomic {
		g.state.Source.Atomic = atomic
		edit.Source(g.state.Source)
	}
	return apply.Batch{
		Evictions: q.evictions, Changes: q.changes, Marks: apply.Marks(edit), Flush: q.flush,
		Atomic: atomic == state.AtomicOn && q.read.changes == 0, Lookup: g.lookup,
	}
}

// atomicity is the value of state.Source.Atomic.
func (g *generation) atomicity() string {
	switch {
	case !g.Atomic:
		return ""
	case slices.ContainsFunc(g.tables, func(t *table) bool { return t.state.Pending(state.Sweep) }):
		return "suspended while a table is copied or reconciled"
	case slices.ContainsFunc(g.feeds, func(f *feed) bool { return f.torn }):
		return "suspended for a transaction or backlog that is too large"
	}
	return state.AtomicOn
}

// drainQueue waits until all that is queued now has been written and, with
// flush, is durable.
func (g *generation) drainQueue(ctx context.Context, flush bool) error {
	var batch int
	g.locked(func() {
		batch = g.queue.taken + 1
		g.queue.flush = g.queue.flush || flush
		wake(g.writeNow)
	})
	return g.when(ctx, func() bool { return g.queue.written >= batch }, nil)
}

// reach waits until the tables are written up to a moment of the source's clock.
func (g *generation) reach(ctx context.Context, moment time.Time, tables ...*table) error {
	g.locked(func() { g.queue.waiting++ })
	defer g.locked(func() { g.queue.waiting-- })
	for _, t := range tables {
		if stream, ok := t.feed.stream.(capture.Hurrier); ok {
			stream.Hurry(t.Name(), moment)
		}
	}
	for _, t := range tables {
		if err := g.when(ctx, func() bool { return !t.feed.written.TableAsOf(t.Name()).Before(moment) }, nil); err != nil {
			return err
		}
	}
	return nil
}

// settle waits until all that has been committed to the tables is written.
func (g *generation) settle(ctx context.Context, tables ...*table) error {
	now, err := pg.Now(ctx, g.source.Pool)
	if err != nil {
		return err
	}
	return g.reach(ctx, now, tables...)
}

// lookup serves apply.Batch.Lookup.
func (g *generation) lookup(ctx context.Context, output *capture.Table, keys []capture.Row) (changes []capture.Change, err error) {
	t := g.byOutput[output]
	inputs := make([]capture.Row, len(keys))
	for i, key := range keys {
		inputs[i] = t.Shaper.SourceKey(key)
	}
	for len(inputs) > 0 && err == nil {
		changes, inputs, err = g.refresh(ctx, t, changes, inputs)
	}
	return changes, err
}

// refresh appends the present state of the first keys, shaped, and returns the others.
func (g *generation) refresh(ctx context.Context, t *table, dst []capture.Change, keys []capture.Row) (_ []capture.Change, rest []capture.Row, err error) {
	var found []capture.Change
	var n int
	err = pg.Patiently(ctx, func() (err error) {
		found, n, err = pg.Refresh(ctx, g.source.Pool, t.Table.Table, keys, g.BatchBytes)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if t.KeepsDeleted() {
		// Only the stream can tell what removed a row.
		found = slices.DeleteFunc(found, func(c capture.Change) bool { return c.Op == capture.Delete })
	}
	dst, err = t.shape(dst, found)
	return dst, keys[n:], err
}

func (t *table) shape(dst, changes []capture.Change) (_ []capture.Change, err error) {
	for i := 0; i < len(changes) && err == nil; i++ {
		dst, err = t.Shaper.Apply(dst, changes[i])
	}
	return dst, err
}
