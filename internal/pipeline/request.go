package pipeline

import (
	"context"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// Request asks for tables to hold all that has been committed so far. It travels
// between processes as JSON.
type Request struct {
	// Tables are patterns. None means all.
	Tables []string `json:"tables,omitempty"`
	// Resync also compares every row.
	Resync bool `json:"resync,omitempty"`
	// RetryParked also reads the parked rows again.
	RetryParked bool `json:"retry_parked,omitempty"`
}

// Outcome answers a Request.
type Outcome struct {
	Tables []TableOutcome `json:"tables"`
	// Refused says what was wrong with the Request.
	Refused string `json:"refused,omitempty"`
}

// TableOutcome is part of an Outcome.
type TableOutcome struct {
	Name  capture.Name `json:"name"`
	Found state.Drift  `json:"found"`
	// Stopped is why the table is not followed, and Usage that the configuration is at fault.
	Stopped string `json:"stopped,omitempty"`
	Usage   bool   `json:"usage,omitempty"`
}

// serve returns when a Request, made at began by the source's clock, is durably met.
func (g *generation) serve(ctx context.Context, request Request, began time.Time) (*Outcome, error) {
	selected, err := source.Pick(g.plan.survey.Tables, request.Tables)
	if err != nil {
		return &Outcome{Refused: err.Error()}, nil //nolint:nilerr // the asker's mistake must not stop the pipeline
	}
	outcome := new(Outcome)
	var tables []*table
	for _, s := range selected {
		if s.Problem == nil {
			tables = append(tables, g.byInput[s.Table])
		} else {
			outcome.Tables = append(outcome.Tables, TableOutcome{Name: s.Name(), Stopped: s.Problem.Error(), Usage: fault.IsUsage(s.Problem)})
		}
	}
	await := func(n int) {
		g.locked(func() {
			for _, t := range tables {
				t.awaited += n
			}
		})
		wake(g.dispatchNow)
	}
	await(1)
	defer await(-1)

	if err := g.inspect(ctx); err != nil {
		return nil, err
	}
	if err := g.reach(ctx, began, tables...); err != nil {
		return nil, err
	}
	owed, err := g.demand(ctx, request, tables, began)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		err := g.when(ctx, func() bool { return t.isCurrent(began) && t.hasDone(owed[t], began) }, func() {
			outcome.Tables = append(outcome.Tables, TableOutcome{Name: t.Name(), Found: t.found})
		})
		if err != nil {
			return nil, err
		}
	}
	return outcome, g.drainQueue(ctx, true)
}

// demand makes due the work that each table is owed, if any.
func (g *generation) demand(ctx context.Context, request Request, tables []*table, began time.Time) (map[*table]state.Work, error) {
	owed := map[*table]state.Work{}
	for _, t := range tables {
		switch {
		case request.Resync:
			owed[t] = state.Audit
		case request.RetryParked:
		case !t.feed.Logged && (t.keyless() || !t.KeepsDeleted()):
			owed[t] = state.Sweep
		}
	}
	if request.RetryParked && g.Desk != nil {
		if err := g.retryParked(ctx, tables, owed); err != nil {
			return nil, err
		}
	}
	g.locked(func() {
		for t, work := range owed {
			task := t.state.Task
			coming := task != nil && task.Work.Includes(work) && (task.Began.IsZero() || !task.Began.Before(began))
			if !coming && !t.hasDone(work, began) {
				t.state.Demand(work, "on request")
				g.edit(t)
			}
		}
	})
	wake(g.dispatchNow)
	return owed, nil
}

// isCurrent reports that no Task is still to bring what happened before a moment.
func (t *table) isCurrent(moment time.Time) bool {
	return !t.state.Pending(state.Audit) && (!t.state.Pending(state.Refresh) || !t.state.Swept.Before(moment))
}

// hasDone reports whether work, which may be none, was begun since a moment and finished.
func (t *table) hasDone(work state.Work, since time.Time) bool {
	if work.Includes(state.Audit) {
		return !t.compared.Before(since)
	}
	return work == "" || !t.state.Swept.Before(since)
}

func (g *generation) retryParked(ctx context.Context, tables []*table, owed map[*table]state.Work) error {
	parked, err := g.Desk.ParkedKeys(ctx)
	if err != nil {
		return err
	}
	for _, t := range tables {
		texts, shape := parked[t.Name()], t.Table.Table
		if slices.ContainsFunc(texts, func(key []string) bool { return len(key) == 0 || len(key) != len(shape.Key) }) {
			owed[t] = state.Audit // only a comparison finds a row that has no key
			continue
		}
		keys := make([]capture.Row, len(texts))
		for i, key := range texts {
			keys[i] = pg.KeyRow(shape, key)
		}
		if err := g.reread(ctx, t, keys); err != nil {
			return err
		}
	}
	return nil
}
