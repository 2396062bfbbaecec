package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// session is a Pipeline while it holds the lease.
type session struct {
	*Pipeline
	writer apply.Writer
	source *source.Source
	// state runs ahead of the checkpoint by what is queued. While a generation
	// runs, its queue's lock guards it.
	state *state.State
	// broken reports that a write failed, after which the writer is of no use.
	broken bool
}

func (s *session) run(ctx context.Context) (*Outcome, error) {
	if err := s.resume(ctx); err != nil {
		return nil, err
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 3, MaxInterval: 5 * time.Second}
	for {
		began := time.Now()
		outcome, err := s.generate(ctx)
		if s.broken || !errors.Is(err, capture.ErrChanged) {
			return outcome, err
		}
		if time.Since(began) > 2*pauses.MaxInterval {
			pauses.Reset()
		}
		pause := pauses.NextBackOff()
		if pause >= pauses.MaxInterval {
			s.Logger.Warn("the source keeps changing", "cause", err)
		} else {
			s.Logger.Debug("planning anew", "cause", err)
		}
		if err := sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// load reads the checkpoint, and notes what an unclean stop has left in doubt.
func (s *session) load(ctx context.Context) (err error) {
	checkpoint := s.writer.Checkpoint()
	if s.state, err = state.Parse(checkpoint.Marks); err != nil {
		return err
	}
	if !checkpoint.Inexact {
		return nil
	}
	for _, t := range s.state.Tables {
		if t.Mode != "" && len(t.Shape.Key) == 0 {
			t.Demand(state.Repair, "rowtide stopped in the middle of a write")
		}
	}
	return s.save(ctx)
}

// resume checks that the source is the one that the checkpoint describes.
func (s *session) resume(ctx context.Context) (err error) {
	if err := s.load(ctx); err != nil {
		return err
	}
	if s.source, err = s.connect(ctx); err != nil {
		return err
	}
	was, is := s.state.Source.Identity, s.source.Identity
	if err := s.state.CheckSource(is); err != nil && !s.AcceptNewSource {
		return err
	}
	switch {
	case s.state.Source.Version == 0:
	case !was.SameDatabase(is):
		s.breakHistory("the source is another database", true)
	case was.Timeline != is.Timeline:
		s.breakHistory("the source is on a new timeline", true)
	case was.Life != is.Life:
		s.breakHistory("the source has crashed, which can undo commits that were read", false)
	}
	s.state.Source.Version, s.state.Source.Identity = state.Version, is
	return nil
}

// breakHistory makes a gap in every table. Transaction ids may be used again
// after such a break and, if it forked the history, positions too.
func (s *session) breakHistory(why string, forked bool) {
	if forked {
		for mode := range s.state.Streams {
			s.state.Streams[mode] = nil
		}
	}
	for _, t := range s.state.Tables {
		if t.Seen = ""; t.Mode != "" {
			s.gap(t, why)
		}
	}
}

func (s *session) gap(t *state.Table, why string) {
	s.Logger.Warn("changes may have been missed; the table will be reconciled", "table", t.Name().String(), "cause", why)
	t.Gaps++
	t.Rejoin(why)
}

// generate plans a generation and runs it.
func (s *session) generate(ctx context.Context) (*Outcome, error) {
	plan, err := s.plan(ctx, s.source, s.state)
	if err != nil {
		return nil, err
	}
	installed, err := s.install(ctx, plan)
	if err == nil && installed {
		plan, err = s.plan(ctx, s.source, s.state) // installing may add a column, and changes the verdicts
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(plan.carried(), func(c source.Choice) bool { return c.Verdicts[c.Mode].Readiness != capture.Ready }) {
		return nil, fmt.Errorf("%w: a table is not ready after installing", capture.ErrChanged)
	}
	if err := s.adopt(ctx, plan); err != nil {
		return nil, err
	}
	if err := s.handOver(ctx, plan); err != nil {
		return nil, s.excuse(ctx, plan, err)
	}
	if err := s.retire(ctx, plan); err != nil {
		return nil, err
	}
	var outcome *Outcome
	err = s.withGeneration(ctx, plan, plan.modes, func(ctx context.Context, g *generation) (err error) {
		s.started = true
		s.become(Owner, nil)
		outcome, err = g.work(ctx)
		return err
	})
	if err != nil {
		return nil, s.excuse(ctx, plan, err)
	}
	return outcome, nil
}

// save stores the whole state. No generation may be running.
func (s *session) save(ctx context.Context) error {
	edit := state.Edit{}
	edit.Source(s.state.Source)
	edit.Trouble("")
	for mode, stream := range s.state.Streams {
		edit.Stream(mode, stream)
	}
	for _, t := range s.state.Tables {
		edit.Table(t)
	}
	_, err := s.write(ctx, apply.Batch{Marks: apply.Marks(edit), Flush: true})
	return err
}

func (s *session) write(ctx context.Context, batch apply.Batch) (durable bool, err error) {
	if durable, err = s.writer.Write(ctx, batch); err != nil {
		s.broken = true
	}
	return durable, err
}

// leaveWord tells status why the session ended.
func (s *session) leaveWord(ctx context.Context, cause error) (err error) {
	if s.state == nil || len(s.state.Tables) == 0 || s.broken && !NeedsPerson(cause) {
		return nil
	}
	edit := state.Edit{}
	edit.Trouble(pg.Explain(cause).Error())
	if s.broken {
		// Only a new writer can write. Its first batch clears Inexact, so it must act on that.
		if err := s.writer.Close(ctx); err != nil {
			return err
		}
		writer, err := s.Sink.Acquire(ctx)
		if err != nil {
			return err
		}
		s.writer = writer
		if err := s.load(ctx); err != nil {
			return err
		}
	}
	_, err = s.write(ctx, apply.Batch{Marks: apply.Marks(edit), Flush: true})
	return err
}
