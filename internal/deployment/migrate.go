package deployment

import (
	"context"
	"errors"
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// setup is the modes that one destination's tables would get if all were installed.
type setup struct {
	Destination
	survey  *source.Survey
	modes   source.Modes
	choices []source.Choice
	// known is empty if the checkpoint could not be read, and unread then says why.
	known  *state.State
	unread error
}

func (s *Source) setup(ctx context.Context, db *source.Source, to Destination) (_ *setup, err error) {
	u := &setup{Destination: to}
	u.known, u.unread = to.glance(ctx)
	if u.survey, err = db.Survey(ctx); err != nil {
		return nil, err
	}
	u.modes = db.Modes(to.Consumer, u.survey.Tables)
	policy := source.Policy{Install: true, Atomic: to.Name == targetName && s.all.Target.Atomic, Current: u.known.Modes()}
	u.choices, err = u.modes.Choose(ctx, u.survey.Tables, policy)
	return u, err
}

// Migration is what one source needs.
type Migration struct {
	Source string
	Tables []source.Choice
	Steps  []capture.Step
}

// Migrate plans what capture needs on each source and, with install, carries it out.
func (d *Deployment) Migrate(ctx context.Context, selected []Selected, install bool) ([]Migration, error) {
	migrations := make([]Migration, len(selected))
	// One at a time, since sources on one server compete for its slots.
	err := visit(ctx, selected, 1, func(i int, s Selected, db *source.Source) error {
		m := Migration{Source: s.Config.Name}
		for _, to := range s.readers() {
			u, err := s.setup(ctx, db, to)
			if err != nil {
				return err
			}
			if err := fault.Summarize(u.survey.Problems()); err != nil {
				return err
			}
			if m.Tables == nil {
				m.Tables = u.choices
			}
			if err := u.migrate(ctx, db, &m, install); err != nil {
				return err
			}
		}
		migrations[i] = m
		return nil
	})
	return slices.DeleteFunc(migrations, func(m Migration) bool { return m.Source == "" }), err
}

func (u *setup) migrate(ctx context.Context, db *source.Source, m *Migration, install bool) error {
	for _, mode := range u.modes {
		// The old mode's objects stay until run has drained them, or is known to have.
		tables := source.Covered(mode.Traits().Name, u.choices, u.known.Modes())
		if len(tables) == 0 && u.unread != nil {
			continue
		}
		steps, err := mode.Plan(ctx, tables)
		if err != nil {
			return err
		}
		for _, step := range steps {
			if !slices.ContainsFunc(m.Steps, func(other capture.Step) bool { return other.ID == step.ID }) {
				m.Steps = append(m.Steps, step)
			}
		}
		if install {
			if err := db.Install(ctx, mode, tables); err != nil {
				return err
			}
		}
	}
	return nil
}

// Uninstall removes all that only this deployment uses on the sources.
func (d *Deployment) Uninstall(ctx context.Context, selected []Selected) error {
	return visit(ctx, selected, 1, func(_ int, s Selected, db *source.Source) error {
		var errs []error
		// Both, because the archive or the target may have left the configuration.
		for _, consumer := range []source.Consumer{source.TargetConsumer(s.Config), source.ArchiveConsumer(d.Config, s.Config)} {
			for _, mode := range db.Modes(consumer, nil) {
				errs = append(errs, db.Install(ctx, mode, nil))
			}
		}
		return errors.Join(errs...)
	})
}
