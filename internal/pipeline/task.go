package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/reconcile"
	"github.com/rowtide/rowtide/internal/state"
)

// job is a table's Task while it runs.
type job struct {
	*generation
	// The table is embedded less deeply than the session, so state is the table's.
	*table
	// task is the table's state.Task. Only the job changes it, and under the lock.
	task *state.Task
	// refill is the table's state.Refill, if this Task is to serve it.
	refill bool
	// resumed and resumedRows are where the Task's rate is counted from.
	resumed     time.Time
	resumedRows int64
}

// perform carries out a table's Task.
func (g *generation) perform(ctx context.Context, t *table) error {
	now, err := pg.Now(ctx, g.source.Pool)
	if err != nil {
		return err
	}
	j := &job{generation: g, table: t}
	var settled bool
	g.locked(func() {
		j.task = t.state.Task
		settled, t.settled = t.settled, false
		j.refill = t.state.Refill && j.task.Work == state.Repair
		if j.task.Began.IsZero() {
			j.task.Began = now
			// What became due since the Task did is served by it.
			if due := t.state.Due; due != nil && !t.state.Joining && j.task.Work != state.Copy && j.task.Work.Includes(due.Work) {
				j.task.Owed, t.state.Due = cmp.Or(j.task.Owed, due.Owed), nil
			}
		}
		j.task.Estimate, j.resumedRows = t.Rows, j.task.Found.Rows
		g.edit(t)
	})
	// A change from before the cause of the Task must not land on top of its work.
	// Polled rows are current when they are read, so there only the queue matters.
	// A copy begins only after the table has joined, which includes that wait.
	switch {
	case j.task.Work == state.Copy:
	case t.feed.Logged && !settled:
		err = g.reach(ctx, now, t)
	default:
		err = g.drainQueue(ctx, false)
	}
	if err != nil {
		return err
	}

	j.resumed = time.Now()
	switch whole := j.task.Work == state.Copy || g.mirror == nil; {
	case t.keyless():
		err = j.mendKeyless(ctx, whole)
	case whole:
		err = j.copyKeyed(ctx)
	default:
		err = j.mendKeyed(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s of %s: %w", j.task.Work, t.Name(), err)
	}
	return nil
}

// advance records progress. It is called under the lock.
func (j *job) advance(place state.Place, found state.Drift) {
	j.task.Place, j.task.Found = place, found
	j.task.Rate = float64(max(0, found.Rows-j.resumedRows)) / max(time.Since(j.resumed).Seconds(), 1e-3)
	j.edit(j.table)
	if j.Progress != nil && j.task.Work == state.Copy {
		j.Progress(j.Name(), found.Rows, j.task.Estimate, false)
	}
}

// finish ends the Task. It is called under the lock, once all its work is queued.
func (j *job) finish(found state.Drift) {
	stored := j.state
	stored.Task, stored.Swept, found.Finished = nil, j.task.Began, time.Now()
	stored.Refill = stored.Refill && !j.refill
	j.edit(j.table)
	wake(j.writeNow)
	if !j.task.Work.Includes(state.Audit) {
		return
	}
	stored.Scheduled, j.compared, j.found = found.Finished, j.task.Began, found
	if j.task.Work == state.Copy {
		j.found.Missing = found.Rows
		if j.Progress != nil {
			j.Progress(j.Name(), found.Rows, found.Rows, true)
		}
		return
	}
	stored.Reconciled = &found
	log := j.Logger.Debug
	if j.task.Work == state.Repair {
		log = j.Logger.Info
	} else if found.Differences() > 0 {
		log = j.Logger.Warn
	}
	log("reconciled", "table", j.Name().String(), "cause", j.task.Why,
		"rows", found.Rows, "missing", found.Missing, "extra", found.Extra, "different", found.Different)
}

// comparison returns a Comparison that, with careful, tells drift from changes on their way.
func (j *job) comparison(careful bool) *reconcile.Comparison {
	c := &reconcile.Comparison{Reader: j.reader(j.table), Mirror: j.mirror, Refill: j.refill}
	if careful {
		c.Settle = func(ctx context.Context, _ bool) error { return j.settle(ctx, j.table) }
	}
	return c
}
