package pipeline

import (
	"context"
	"fmt"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// adopt claims the plan's targets and works out what each table is owed. A table
// that changes mode keeps its old one until the handover.
func (s *session) adopt(ctx context.Context, plan *plan) error {
	carried := plan.carried()
	targets := make([]apply.Target, len(carried))
	for i, c := range carried {
		targets[i] = c.Shaper.Target()
	}
	contents, err := s.writer.Prepare(ctx, targets)
	if err != nil {
		return err
	}
	for i, c := range carried {
		s.admit(ctx, s.known(c.Name()), c, contents[i])
	}
	s.dismiss(plan)
	s.announce(carried)
	// The sink reports a new target only until the next marks are stored.
	return s.save(ctx)
}

func (s *session) known(name capture.Name) *state.Table {
	if s.state.Tables[name] == nil {
		s.state.Tables[name] = &state.Table{Schema: name.Schema, Table: name.Table}
	}
	return s.state.Tables[name]
}

func (s *session) admit(ctx context.Context, t *state.Table, c source.Choice, content apply.Content) {
	switch {
	case content == apply.Unclaimed:
		t.Task, t.Due, t.Seen = nil, nil, ""
		if t.Joining = c.Settings.Copy; t.Joining {
			t.Task = &state.Task{Work: state.Copy}
		}
	case content == apply.Adopted || t.Shape == nil:
		t.Task = nil
		t.Rejoin("the destination held rows already")
	case t.Mode == "":
		t.Rejoin("the table was not followed for a while")
	default:
		why := t.Shape.Outdated(c.Shape, c.Described)
		if why == "" && s.source.MayHoldRows(ctx, c.Shape.LeavesNotIn(t.Shape)) {
			why = "a partition was added with rows"
		}
		if why != "" {
			s.Logger.Info("the table will be reconciled", "table", t.Name().String(), "cause", why)
			t.Rejoin(why)
			if t.Task != nil && (t.Task.Work != state.Copy || !t.Shape.SameOrder(c.Shape)) {
				t.Task = nil
			}
		}
	}
	if content == apply.Claimed && t.Shape != nil && !c.Settings.Copy && t.Shape.Readdressed(c.Shape, c.Described) {
		t.Refill = true
	}
	if t.Mode == "" {
		t.Mode = c.Mode
	}
	t.Shape, t.Legacy, t.Reason, t.Stopped, t.Gone = c.Shape, nil, c.Reason(), "", false
}

// dismiss stops the tables that no mode is to carry.
func (s *session) dismiss(plan *plan) {
	selected := map[capture.Name]bool{}
	for _, c := range plan.choices {
		selected[c.Name()] = true
		if c.Problem == nil {
			continue
		}
		t := s.known(c.Name())
		t.Stop(c.Problem.Error(), s.state.Streams[t.Mode])
		t.Legacy, t.Gone = c.Legacy, false
		if s.announced[c.Name()] != t.Stopped {
			s.announced[c.Name()] = t.Stopped
			s.Logger.Error("the table is not followed", "table", c.Name().String(), "error", c.Problem)
		}
	}
	for name, t := range s.state.Tables {
		if selected[name] || t.Gone {
			continue
		}
		why := "it was dropped or renamed"
		if plan.survey.Exists(name) {
			why = "it is excluded"
		}
		t.Stop(why+"; its copy is kept", s.state.Streams[t.Mode])
		t.Gone = true
		delete(s.announced, name)
		s.Logger.Warn("the table is no longer followed, and its copy is kept", "table", name.String(), "cause", why)
	}
}

// announce logs each table's mode once, in one line for tables that are alike.
func (s *session) announce(choices []source.Choice) {
	type verdict struct{ mode, reason, upgrade string }
	var order []verdict
	groups := map[verdict][]string{}
	for _, c := range choices {
		if s.announced[c.Name()] == c.Mode {
			continue
		}
		s.announced[c.Name()] = c.Mode
		v := verdict{c.Mode, c.Reason(), c.Upgrade()}
		if groups[v] == nil {
			order = append(order, v)
		}
		groups[v] = append(groups[v], c.Name().String())
	}
	for _, v := range order {
		const shown = 8
		tables := groups[v]
		if len(tables) > shown {
			tables = append(tables[:shown], fmt.Sprintf("and %d more", len(tables)-shown))
		}
		s.Logger.Info("following", "mode", v.mode, "tables", tables, "reason", v.reason)
		if v.upgrade != "" {
			s.Logger.Warn("a better mode needs only rowtide migrate up and a restart", "mode", v.upgrade, "tables", tables)
		}
	}
}
