package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// handOver moves tables to the modes that the plan gives them. The new capture
// starts, the old one is drained past that point, and the checkpoint switches.
// What both have captured replays harmlessly. Where that cannot be done, the table
// switches at once and is reconciled.
func (s *session) handOver(ctx context.Context, plan *plan) error {
	var moving []source.Choice
	for _, c := range plan.carried() {
		if s.state.Tables[c.Name()].Mode != c.Mode {
			moving = append(moving, c)
		}
	}
	if len(moving) == 0 {
		return nil
	}
	left := map[string]bool{}
	moving = slices.DeleteFunc(moving, func(c source.Choice) bool {
		t := s.state.Tables[c.Name()]
		switch old, verdict := plan.modes.Named(t.Mode), c.Verdicts[t.Mode]; {
		case old == nil || verdict.Readiness != capture.Ready:
			s.gap(t, fmt.Sprintf("%s mode no longer works: %s", t.Mode, verdict.Reason))
		case !old.Traits().Logged:
			s.gap(t, fmt.Sprintf("%s mode may not have found every delete yet", t.Mode))
		case len(c.Table.Table.Key) == 0:
			t.Rejoin("a table with no key changed its mode")
		default:
			left[t.Mode] = true
			return false
		}
		t.Mode = c.Mode
		return true
	})

	for _, mode := range plan.modes {
		name := mode.Traits().Name
		arrives := func(c source.Choice) bool { return c.Mode == name }
		if !slices.ContainsFunc(moving, arrives) {
			continue
		}
		// A stream that is being drained cannot also stand still for its newcomers.
		if !left[name] {
			primed, err := s.prime(ctx, mode, source.Covered(name, plan.choices, nil))
			if err != nil {
				return err
			}
			if primed {
				continue
			}
		}
		for _, c := range moving {
			if t := s.state.Tables[c.Name()]; arrives(c) {
				t.Mode = name
				t.Rejoin("the table changed its mode")
			}
		}
		moving = slices.DeleteFunc(moving, arrives)
	}
	if err := s.save(ctx); err != nil || len(moving) == 0 {
		return err
	}
	return s.drain(ctx, plan, moving)
}

// prime fixes the place from which a mode will deliver its tables. It reports
// false if the mode has a gap, and so no such place.
func (s *session) prime(ctx context.Context, mode capture.Source, tables []*capture.Table) (primed bool, err error) {
	stream, stored, err := s.open(ctx, mode, tables)
	if err != nil {
		return false, err
	}
	defer s.closeStream(ctx, stream)
	first, err := stream.Read(ctx, capture.Limit{Changes: 1, Bytes: 1})
	if err != nil || slices.ContainsFunc(first.Stale, func(s capture.Stale) bool { return s.Cause == capture.Gap }) {
		return false, err
	}
	stored.Position = stream.Start()
	return true, nil
}

func (s *session) drain(ctx context.Context, plan *plan, moving []source.Choice) error {
	stragglers, err := s.outwait(ctx)
	if err != nil {
		return err
	}
	now, err := pg.Now(ctx, s.source.Pool)
	if err != nil {
		return err
	}
	old := slices.DeleteFunc(slices.Clone(plan.modes), func(mode capture.Source) bool {
		return !slices.ContainsFunc(moving, func(c source.Choice) bool { return s.state.Tables[c.Name()].Mode == mode.Traits().Name })
	})
	err = s.withGeneration(ctx, plan, old, func(ctx context.Context, g *generation) error {
		return g.reach(ctx, now, g.tables...)
	})
	if err != nil {
		return err
	}
	for _, c := range moving {
		t := s.state.Tables[c.Name()]
		s.Logger.Info("changed mode", "table", t.Name().String(), "from", t.Mode, "to", c.Mode)
		t.Mode = c.Mode
		addStragglers(t, stragglers)
	}
	return s.save(ctx)
}

// open resumes a mode from its place in the state.
func (s *session) open(ctx context.Context, mode capture.Source, tables []*capture.Table) (capture.Stream, *state.Stream, error) {
	name := mode.Traits().Name
	if s.state.Streams[name] == nil {
		s.state.Streams[name] = new(state.Stream)
	}
	stored := s.state.Streams[name]
	stream, err := mode.Open(ctx, tables, stored.Position)
	if err != nil {
		return nil, nil, fmt.Errorf("%s mode: %w", name, err)
	}
	return stream, stored, nil
}

func (s *session) closeStream(ctx context.Context, stream capture.Stream) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout/2)
	defer cancel()
	if err := stream.Close(ctx); err != nil {
		s.Logger.Debug("a stream did not close cleanly", "error", err)
	}
}
