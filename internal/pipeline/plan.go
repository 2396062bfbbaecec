package pipeline

import (
	"context"
	"errors"
	"slices"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// plan is which mode is to carry each table.
type plan struct {
	survey  *source.Survey
	modes   source.Modes
	choices []source.Choice
	// previous is the mode that carried each table when the plan was made.
	previous map[capture.Name]string
}

// plan changes nothing. Of known it reads only the tables' modes and shapes.
func (p *Pipeline) plan(ctx context.Context, src *source.Source, known *state.State) (*plan, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*stallTimeout)
	defer cancel()
	survey, err := src.Survey(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range survey.Tables {
		t.GuardHidden(known.Tables)
	}
	if err := CheckTargets(ctx, p.Sink, survey.Tables, known); err != nil {
		return nil, err
	}
	plan := &plan{survey: survey, modes: src.Modes(p.Consumer, survey.Tables), previous: known.Modes()}
	policy := source.Policy{Install: p.Install, Atomic: p.Atomic, Current: plan.previous, Stay: p.started}
	if plan.choices, err = plan.modes.Choose(ctx, survey.Tables, policy); err != nil {
		return nil, err
	}
	if !p.started {
		return plan, plan.refusal(p.Source, known)
	}
	return plan, nil
}

// CheckTargets sets the Problem of each table that the sink would refuse.
func CheckTargets(ctx context.Context, sink apply.Sink, tables []*source.Table, known *state.State) error {
	for {
		// Tables that are stored already come first, so that a newcomer takes the blame for a clash.
		var settled, newcomers []apply.Target
		for _, t := range tables {
			switch was := known.Tables[t.Name()]; {
			case t.Problem != nil:
			case was != nil && was.Mode != "":
				settled = append(settled, t.Shaper.Target())
			default:
				newcomers = append(newcomers, t.Shaper.Target())
			}
		}
		err := sink.Check(ctx, append(settled, newcomers...))
		refused, ok := errors.AsType[*apply.TargetError](err)
		if !ok {
			return err
		}
		i := slices.IndexFunc(tables, func(t *source.Table) bool { return t.Name() == refused.Table && t.Problem == nil })
		if i < 0 {
			return err
		}
		tables[i].Problem = fault.Permanentf("%w", err)
		if fault.IsUsage(err) {
			tables[i].Problem = err
		}
	}
}

// refusal is why a process must not start. Once a source is being followed, one
// table's trouble stops that table alone; but a mistake in the configuration, or
// anything wrong at the very first start, is best met at once.
func (p *plan) refusal(own *config.Source, known *state.State) error {
	var all []error
	fatal := p.survey.Mistakes(own, known.Tables)
	for _, c := range p.choices {
		if c.Problem == nil {
			continue
		}
		all = append(all, c.Problem)
		if len(known.Tables) == 0 || fault.IsUsage(c.Problem) && known.Tables[c.Name()] == nil {
			fatal = append(fatal, c.Problem)
		}
	}
	if len(fatal) == 0 && len(all) == len(p.choices) {
		fatal = all
	}
	return fault.Summarize(fatal)
}

// install adds what the plan needs, and keeps what a handover still reads.
func (s *session) install(ctx context.Context, plan *plan) (installed bool, err error) {
	if !s.Install {
		return false, nil
	}
	for _, mode := range plan.modes {
		name := mode.Traits().Name
		needed := slices.ContainsFunc(plan.choices, func(c source.Choice) bool {
			return c.Mode == name && c.Verdicts[name].Readiness != capture.Ready
		})
		if !needed {
			continue
		}
		s.Logger.Info("installing", "mode", name)
		if err := s.source.Install(ctx, mode, source.Covered(name, plan.choices, plan.previous)); err != nil {
			return false, err
		}
		installed = true
	}
	return installed, nil
}

// retire removes what the plan no longer uses. Failing to is no reason to stop.
func (s *session) retire(ctx context.Context, plan *plan) error {
	for _, mode := range plan.modes {
		name := mode.Traits().Name
		tables := source.Covered(name, plan.choices, nil)
		if len(tables) == 0 && s.state.Streams[name] != nil {
			s.state.Streams[name] = nil
			if err := s.save(ctx); err != nil {
				return err
			}
		}
		// A long transaction on a table must not keep the streams from starting.
		tidying, cancel := context.WithTimeout(ctx, stallTimeout/2)
		var err error
		if len(tables) == 0 {
			err = mode.Release(tidying)
		}
		if s.Install {
			err = errors.Join(err, s.source.Install(tidying, mode, tables))
		}
		cancel()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if errors.Is(err, capture.ErrChanged) {
			return err
		}
		if err != nil {
			if outage := s.source.Confirm(ctx); outage != nil {
				return outage
			}
			s.Logger.Warn("objects that are no longer used remain on the source; rowtide migrate up removes them", "mode", name, "error", err)
		}
	}
	return nil
}

// carried returns the choices that have a mode.
func (p *plan) carried() []source.Choice {
	return slices.DeleteFunc(slices.Clone(p.choices), func(c source.Choice) bool { return c.Mode == "" })
}
