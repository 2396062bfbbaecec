package pipeline

import (
	"context"
	"slices"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/reconcile"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// hold keeps a table with no key still while it is made equal to one snapshot.
//
// Applying such a table's changes twice does harm, and a chunk cannot tell which
// of its rows a change meant. So the stream's changes wait here; afterwards, those
// that the snapshot saw are dropped and the others follow. A crash loses them, but
// leaves the Task, which then starts over.
type hold struct {
	changes []capture.Change
	bytes   int
	// porous lets inserts pass while nothing waits: they commute with a copy.
	porous bool
}

func (h *hold) keep(c *capture.Change) bool {
	if h.porous && len(h.changes) == 0 && c.Op == capture.Insert {
		return false
	}
	clone := *c
	clone.Old, clone.New = source.CloneRow(c.Old), source.CloneRow(c.New)
	h.changes, h.bytes = append(h.changes, clone), h.bytes+source.Weight(clone)
	return true
}

// holdsFull reports that a feed must pause until a hold ends.
func (g *generation) holdsFull(f *feed) bool {
	return slices.ContainsFunc(g.tables, func(t *table) bool { return t.hold != nil && t.feed == f && t.hold.bytes > 2*g.BatchBytes })
}

func (t *table) hasSeen(c *capture.Change) bool {
	return t.seen != nil && c.XID != 0 && t.seen.Sees(c.XID)
}

// mendKeyless makes a table with no key right; with whole, by writing every row.
func (j *job) mendKeyless(ctx context.Context, whole bool) error {
	var drift *state.Drift
	sparse := !j.Settings.Copy && !j.refill
	if !whole && j.feed.Logged && (j.task.Work == state.Audit || sparse) {
		c := j.comparison(true)
		balance, err := c.LiveBalance(ctx)
		if err == nil && sparse {
			// Rows may be missing by design, so no snapshot can be the measure.
			err = j.evictExtra(ctx, c, balance)
		}
		if err != nil {
			return err
		}
		if drift = &c.Found; sparse || drift.Differences()+drift.Changing == 0 {
			j.locked(func() { j.finish(c.Found) })
			return nil
		}
	}

	c := j.comparison(false)
	c.BeforeSnapshot = func(context.Context) error {
		// The next snapshot sees all that an earlier try has held.
		j.locked(func() { j.hold = new(hold) })
		return nil
	}
	err := c.ReadWhole(ctx, func(ctx context.Context, snapshot pg.Snapshot, scan source.Scan) error {
		j.locked(func() {
			j.seen, j.state.Seen = &snapshot, snapshot.String()
			j.hold.changes = slices.DeleteFunc(j.hold.changes, func(c capture.Change) bool { return j.hasSeen(&c) })
			j.edit(j.table)
		})
		if whole {
			return j.copyKeyless(ctx, c, scan)
		}
		return j.balanceKeyless(ctx, c, scan)
	})
	if err != nil {
		return err
	}
	if drift == nil {
		drift = &c.Found
	}
	j.locked(func() {
		j.enqueue(j.hold.changes, &j.queue.streamed, loadOf(j.hold.changes))
		j.hold = nil
		j.finish(*drift)
	})
	return nil
}

func (j *job) copyKeyless(ctx context.Context, c *reconcile.Comparison, scan source.Scan) error {
	j.locked(func() {
		j.truncate()
		j.hold.porous = true
	})
	c.Found.Rows = 0
	return scan(func(page []pg.Found) error {
		rows, err := j.Shaped(page)
		if err != nil {
			return err
		}
		c.Found.Rows += int64(len(page))
		return j.add(ctx, rows, c.Found)
	})
}

// balanceKeyless removes the rows that the copy has too many of, and adds those that it lacks.
func (j *job) balanceKeyless(ctx context.Context, c *reconcile.Comparison, scan source.Scan) error {
	var first *state.Drift
	for earlier := int64(-1); ; earlier = c.Found.Differences() {
		if err := j.drainQueue(ctx, false); err != nil {
			return err
		}
		balance, err := c.Balance(ctx, scan)
		if err != nil {
			return err
		}
		if first == nil {
			first = new(c.Found)
		}
		if err := j.evictExtra(ctx, c, balance); err != nil {
			return err
		}
		if err := c.EachMissing(scan, balance, func(rows []capture.Row) error { return j.add(ctx, rows, *first) }); err != nil {
			return err
		}
		// Rows that are parked stay missing, so a round that mends nothing is the last.
		if !balance.Overflowed || c.Found.Differences() == earlier {
			c.Found = *first
			return nil
		}
	}
}

func (j *job) evictExtra(ctx context.Context, c *reconcile.Comparison, balance reconcile.Balance) error {
	return c.EachExtra(ctx, balance, func(extra []apply.Stored) error {
		refs := make([]apply.Ref, len(extra))
		for i, stored := range extra {
			refs[i] = stored.Ref
		}
		return j.evict(ctx, refs)
	})
}

// add queues rows of a table with no key.
func (j *job) add(ctx context.Context, rows []capture.Row, found state.Drift) error {
	changes := j.reads(rows, j.task.Began)
	l := loadOf(changes)
	return j.when(ctx, func() bool { return j.hasRoom(j.queue.read) }, func() {
		j.enqueue(changes, &j.queue.read, l)
		j.advance(state.Place{}, found)
	})
}
