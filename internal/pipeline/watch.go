package pipeline

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

const (
	watchEvery = 2 * time.Second
	// watchShare keeps the watch of a large catalog to one part in so many of the time.
	watchShare = 50
)

// watch finds the changes that emit no rows, and notices a source that has stalled.
func (g *generation) watch(ctx context.Context) error {
	for pause := watchEvery; ; {
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		began := time.Now()
		if err := g.inspect(ctx); err != nil {
			return err
		}
		pause = min(max(watchEvery, watchShare*time.Since(began)), 15*watchEvery)
	}
}

// inspect returns capture.ErrChanged if the plan no longer holds.
func (g *generation) inspect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	if err := g.source.Confirm(ctx); err != nil {
		return fmt.Errorf("check the source: %w", err)
	}
	survey, err := g.source.Survey(ctx)
	if err != nil {
		return fmt.Errorf("read the catalog: %w", err)
	}
	if !slices.EqualFunc(survey.Tables, g.plan.choices, func(now *source.Table, was source.Choice) bool { return now.Name() == was.Name() }) {
		return fmt.Errorf("%w: tables came or went", capture.ErrChanged)
	}
	stopped := false
	for i, now := range survey.Tables {
		was := g.plan.choices[i]
		if was.Mode == "" {
			stopped = true
		} else if now.Problem != nil || !g.keepShape(g.byInput[was.Table.Table], now) {
			return fmt.Errorf("%w: table %s was altered", capture.ErrChanged, now.Name())
		}
	}
	if stopped {
		if err := g.inspectStopped(ctx); err != nil {
			return err
		}
	}
	return g.checkStragglers(ctx)
}

// keepShape reports whether a table is as it was, but for its storage: a TRUNCATE
// or VACUUM FULL is no reason to plan anew.
func (g *generation) keepShape(t *table, now *source.Table) (same bool) {
	g.locked(func() {
		was := *t.state.Shape
		if was.Outdated(now.Shape, now.Described) != "" || t.Table.Table.KeyStrict != now.Table.KeyStrict {
			return
		}
		moved := was.Storage != now.Shape.Storage
		was.Storage = now.Shape.Storage
		if same = reflect.DeepEqual(&was, now.Shape); same && moved {
			t.state.Shape = now.Shape
			g.edit(t)
		}
	})
	return same
}

// inspectStopped finds out whether a stopped table could be followed again.
func (g *generation) inspectStopped(ctx context.Context) error {
	known := &state.State{Tables: map[capture.Name]*state.Table{}}
	g.locked(func() {
		for name, t := range g.state.Tables {
			known.Tables[name] = new(*t)
		}
	})
	next, err := g.session.plan(ctx, g.source, known)
	if err != nil {
		return err
	}
	for _, c := range next.carried() {
		if next.previous[c.Name()] == "" {
			return fmt.Errorf("%w: table %s can be followed", capture.ErrChanged, c.Name())
		}
	}
	return nil
}

// excuse turns a fault into capture.ErrChanged if a table was altered since the
// plan was made. Rows may look wrong under a shape that is out of date, as
// duplicates do under a key that has just been dropped.
func (s *session) excuse(ctx context.Context, plan *plan, failure error) error {
	if !NeedsPerson(failure) {
		return failure
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	survey, err := s.source.Survey(ctx)
	if err != nil {
		return failure
	}
	for _, was := range plan.carried() {
		if !slices.ContainsFunc(survey.Tables, func(now *source.Table) bool {
			return now.Name() == was.Name() && now.Problem == nil && was.Shape.Outdated(now.Shape, now.Described) == ""
		}) {
			return fmt.Errorf("%w: table %s was altered: %s", capture.ErrChanged, was.Name(), failure.Error())
		}
	}
	return failure
}
