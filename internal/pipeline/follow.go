package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// A transaction or backlog is written atomically up to this size.
const (
	atomicChanges = 20_000
	atomicBytes   = 16 << 20
)

// feed is one mode's stream.
type feed struct {
	capture.Traits
	stream capture.Stream
	limit  capture.Limit
	tables map[capture.Name]*table
	// shaping reports that some table's settings alter its changes.
	shaping bool

	// state is as far as is queued, and written as far as the sink has been given.
	state   *state.Stream
	written state.Stream
	// moved reports that state is yet to be stored.
	moved bool
	// torn reports that what is queued ends inside a transaction.
	torn bool
}

// follow queues a feed's changes until it fails.
func (g *generation) follow(ctx context.Context, f *feed) error {
	for {
		batch, err := g.read(ctx, f)
		if err != nil {
			return fmt.Errorf("%s mode: %w", f.Name, err)
		}
		if err := g.pass(ctx, f, batch); err != nil {
			return err
		}
	}
}

// read returns the next batch; with Atomic, one of whole transactions if it can.
func (g *generation) read(ctx context.Context, f *feed) (capture.Batch, error) {
	batch, err := f.stream.Read(ctx, f.limit)
	for err == nil && g.Atomic && batch.Partial && len(batch.Changes) < atomicChanges && source.Weight(batch.Changes...) < atomicBytes {
		earlier := batch
		batch, err = f.stream.Read(ctx, f.limit)
		batch.Changes, batch.Stale = append(earlier.Changes, batch.Changes...), append(earlier.Stale, batch.Stale...)
		if batch.AsOf.IsZero() {
			batch.AsOf, batch.Late = earlier.AsOf, earlier.Late
		}
	}
	return batch, err
}

// pass shapes a batch and queues it, followed by the rows that it gave only in part.
func (g *generation) pass(ctx context.Context, f *feed, batch capture.Batch) error {
	changes, incomplete, err := g.prepare(f, batch.Changes)
	if err != nil {
		return err
	}
	for t, keys := range incomplete {
		for len(keys) > 0 {
			if source.Weight(changes...) > max(atomicBytes, 2*g.BatchBytes) {
				// Rows with no key must stay with the position that follows them.
				early := slices.DeleteFunc(slices.Clone(changes), func(c capture.Change) bool { return len(c.Table.Key) == 0 })
				changes = slices.DeleteFunc(changes, func(c capture.Change) bool { return len(c.Table.Key) > 0 })
				if err := g.place(ctx, f, early, func() { f.torn = true }); err != nil {
					return err
				}
			}
			if changes, keys, err = g.refresh(ctx, t, changes, keys); err != nil {
				return err
			}
		}
	}
	return g.place(ctx, f, changes, func() {
		f.state.Advance(batch)
		f.moved, f.torn = true, batch.Partial
		for _, stale := range batch.Stale {
			g.noteStale(f.tables[stale.Table], stale)
		}
		if g.queue.waiting > 0 {
			wake(g.writeNow)
		}
	})
}

// prepare shapes changes, and picks the keys whose rows must be read whole: those
// that shaping cannot judge, those that moved, perhaps out of reach of a copy, and
// those that were not copied to a sink that cannot tell which rows it lacks.
func (g *generation) prepare(f *feed, changes []capture.Change) (shaped []capture.Change, incomplete map[*table][]capture.Row, err error) {
	if shaped = changes; f.shaping {
		shaped = make([]capture.Change, 0, len(changes))
	}
	for i := range changes {
		c := &changes[i]
		if c.Op == capture.Update && !c.New.Whole() {
			if t := g.byInput[c.Table]; t.Shaper.NeedsWhole() || c.KeyChanged() || g.mirror == nil && !t.Settings.Copy {
				if incomplete == nil {
					incomplete = map[*table][]capture.Row{}
				}
				incomplete[t] = append(incomplete[t], c.New)
			}
		}
		if f.shaping {
			if shaped, err = g.byInput[c.Table].Shaper.Apply(shaped, *c); err != nil {
				return nil, nil, err
			}
		}
	}
	return shaped, incomplete, nil
}

// place queues a stream's changes when there is room, and calls then under the same lock.
func (g *generation) place(ctx context.Context, f *feed, changes []capture.Change, then func()) error {
	l := loadOf(changes)
	return g.when(ctx, func() bool { return len(changes) == 0 || g.hasRoom(g.queue.streamed) && !g.holdsFull(f) }, func() {
		g.enqueue(g.sift(changes), &g.queue.streamed, l)
		then()
	})
}

// sift shows changes to the tasks that are reading, and takes out those that must not be written yet.
func (g *generation) sift(changes []capture.Change) []capture.Change {
	kept := changes[:0]
	for i := range changes {
		c := &changes[i]
		t := g.byOutput[c.Table]
		for _, w := range t.windows {
			w.note(c)
		}
		if !t.hasSeen(c) && (t.hold == nil || !t.hold.keep(c)) {
			kept = append(kept, *c)
		}
	}
	return kept
}

func (g *generation) noteStale(t *table, stale capture.Stale) {
	switch t.settled = false; {
	case stale.Cause == capture.Gap:
		g.gap(t.state, stale.Reason)
	case t.feed.Logged:
		g.Logger.Info("the table will be reconciled", "table", t.Name().String(), "cause", stale.Reason)
		t.state.Demand(state.Repair, stale.Reason)
	case stale.Cause == capture.RowsChanged:
		t.state.Demand(state.Refresh, stale.Reason)
	case !t.KeepsDeleted():
		t.state.Demand(state.Sweep, stale.Reason)
	}
	if due := t.state.Due; due != nil && due.Owed.IsZero() {
		due.Owed = t.feed.state.AsOf
	}
	g.edit(t)
	wake(g.dispatchNow)
}
