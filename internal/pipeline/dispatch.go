package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

const dispatchEvery = 250 * time.Millisecond

// polledReconcile is the default schedule of a mode that does not see every write.
var polledReconcile, _ = cron.ParseStandard("@hourly")

// lane is a class of tasks. Each has places of its own, so that a reconcile that
// takes days delays neither a copy nor a sweep, and memory stays bounded.
type lane int

const (
	// fast is for copies and for what somebody waits for. The others keep to a tenth of the time.
	fast lane = iota
	slow
	routine
)

var places = [...]int{fast: 3, slow: 2, routine: 3}

func (t *table) lane(task *state.Task) lane {
	switch {
	case task.Work == state.Copy || t.awaited > 0:
		return fast
	case task.Work.Includes(state.Audit):
		return slow
	}
	return routine
}

// dispatch starts the tasks that are due.
func (g *generation) dispatch(ctx context.Context, group *errgroup.Group) error {
	var running [len(places)]int
	ticker := time.NewTicker(dispatchEvery)
	defer ticker.Stop()
	for {
		g.locked(func() {
			for _, t := range g.waitingTables() {
				if t.state.Task == nil {
					t.state.Task, t.state.Due = t.state.Due, nil
					g.edit(t)
				}
				l := t.lane(t.state.Task)
				if running[l] == places[l] {
					continue
				}
				running[l]++
				t.busy = true
				group.Go(func() error {
					defer wake(g.dispatchNow)
					defer g.locked(func() { running[l], t.busy, t.rested = running[l]-1, false, time.Now() })
					return g.perform(ctx, t)
				})
			}
		})
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		case <-g.dispatchNow:
		}
	}
}

// waitingTables returns the tables whose work could start, the longest rested first.
func (g *generation) waitingTables() []*table {
	var waiting []*table
	now := time.Now()
	for _, t := range g.tables {
		g.keepSchedule(t, now)
		if t.busy || t.state.Joining || !t.state.Pending(state.Sweep) {
			continue
		}
		// Without a mirror, even a sweep is a full read.
		if g.mirror == nil && t.awaited == 0 && !t.state.Pending(state.Repair) && now.Sub(t.rested) < g.RebuildEvery {
			continue
		}
		waiting = append(waiting, t)
	}
	slices.SortStableFunc(waiting, func(a, b *table) int { return a.rested.Compare(b.rested) })
	return waiting
}

func (g *generation) keepSchedule(t *table, now time.Time) {
	schedule := t.Settings.Reconcile.Schedule
	if t.Settings.Reconcile.Spec == "" && !t.feed.Logged {
		schedule = polledReconcile
	}
	switch {
	case schedule == nil || t.state.Pending(state.Audit):
	case t.state.Scheduled.IsZero():
		t.state.Scheduled = now
		g.edit(t)
	default:
		if next := schedule.Next(t.state.Scheduled.Local()); !next.IsZero() && !next.After(now) {
			t.state.Demand(state.Audit, "on schedule")
			g.edit(t)
		}
	}
}

// reader returns a Reader for the table's next step.
func (g *generation) reader(t *table) source.Reader {
	reader := g.source.Reader(t.Table, g.BatchBytes/2)
	g.mu.Lock()
	defer g.mu.Unlock()
	reader.Background = t.state.Task != nil && t.lane(t.state.Task) != fast
	return reader
}
