// Package pipeline keeps one destination equal to one source.
//
// A Pipeline takes the destination's lease and opens a session. The session plans
// which mode carries each table, and runs a generation: one stream per mode and
// tasks that copy or reconcile tables, all feeding a single ordered queue whose contents are
// stored, then checkpointed, then acknowledged. Any change in the catalog ends the
// generation and plans another. Any failure ends the session, and the next one
// resumes from the checkpoint.
package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

const (
	acquireEvery = 200 * time.Millisecond
	// stopTimeout is how long a stop waits for what is queued to be stored.
	stopTimeout = 10 * time.Second
	// stallTimeout ends a step that takes a moment on a healthy connection.
	stallTimeout = 20 * time.Second
	// oncePatience is how long a pipeline with a Goal retries without getting anywhere.
	oncePatience = time.Minute
)

// Options configure a Pipeline.
type Options struct {
	Config   *config.Config
	Source   *config.Source
	Throttle *source.Throttle
	Consumer source.Consumer
	Sink     apply.Sink
	// Desk, if set, brings requests from other processes.
	Desk Desk
	// BatchBytes is the text in one batch. A few batches are in memory at a time.
	BatchBytes int
	// RebuildEvery spaces the routine full reads of a Sink that is no Mirror.
	RebuildEvery time.Duration
	Atomic       bool
	// Install allows changing the source's schema.
	Install         bool
	AcceptNewSource bool
	// Impatient gives up if the servers cannot be reached at the start.
	Impatient bool
	// Goal, if set, ends the Pipeline once it is served.
	Goal *Request
	// Delegate is called while another process holds the lease. It returns the
	// Goal's Outcome once that process has served it, and nil until then.
	Delegate func(context.Context) (*Outcome, error)
	// Validate, if set, can refuse the destination before anything is changed.
	Validate func(context.Context) error
	// Checked, if set, is called before each try for the lease, once Check has passed.
	Checked func()
	// Progress, if set, follows each table's copy.
	Progress func(table capture.Name, rows, estimate int64, finished bool)
	Logger   *slog.Logger
}

// Role is what a Pipeline is doing in this process.
type Role string

// The roles.
const (
	Starting Role = "starting"
	Owner    Role = "owner"
	Standby  Role = "standby"
	Retrying Role = "retrying"
	Stopped  Role = "stopped"
)

// Condition is a Pipeline's health in this process.
type Condition struct {
	Role Role
	// Err is why it is Retrying or Stopped.
	Err error
	// Retries and Changes count since the process started.
	Retries, Changes int64
}

// Pipeline follows one source into one sink.
type Pipeline struct {
	Options
	// checked, connected and started tell how far this process has ever come.
	checked, connected, started bool
	// announced is the mode that was last logged for each table.
	announced map[capture.Name]string

	mu        sync.Mutex
	condition Condition
}

// New returns a Pipeline that has not connected yet.
func New(options Options) *Pipeline {
	return &Pipeline{Options: options, announced: map[capture.Name]string{}, condition: Condition{Role: Starting}}
}

// Condition is safe to call at any time.
func (p *Pipeline) Condition() Condition {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.condition
}

func (p *Pipeline) become(role Role, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.condition.Role, p.condition.Err = role, err
	if role == Retrying {
		p.condition.Retries++
	}
}

func (p *Pipeline) countStored(changes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.condition.Changes += int64(changes)
}

// Check finds what would refuse the very first start, and changes nothing. Run
// calls it if nobody has.
func (p *Pipeline) Check(ctx context.Context) error {
	if p.checked {
		return nil
	}
	checkpoint, err := p.Sink.Load(ctx)
	if err == nil && p.Validate != nil {
		err = p.Validate(ctx)
	}
	if err != nil {
		return err
	}
	known, err := state.Parse(checkpoint.Marks)
	if err != nil {
		return err
	}
	if known.Source.Version == 0 {
		src, err := source.Connect(ctx, p.Config, p.Source, p.Throttle)
		if err != nil {
			return err
		}
		defer src.Close()
		if _, err := p.plan(ctx, src, known); err != nil {
			return err
		}
	}
	p.checked = true
	return nil
}

// Run follows the source until ctx ends, the Goal is served, or something needs
// a person. It retries everything else.
func (p *Pipeline) Run(ctx context.Context) (*Outcome, error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 200 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.25, MaxInterval: 5 * time.Second}
	var failingSince time.Time
	for {
		began, stored := time.Now(), p.Condition().Changes
		outcome, err := p.attempt(ctx)
		if outcome != nil || ctx.Err() != nil {
			p.become(Stopped, nil)
			return outcome, nil
		}
		if failingSince.IsZero() || p.Condition().Changes > stored || time.Since(began) > oncePatience {
			failingSince = time.Now()
			pauses.Reset()
		}
		if errors.Is(err, errLeaseLost) {
			p.Logger.Info("no longer writing this source: its lease was handed over, or could not be renewed in time")
			continue
		}
		if p.hopeless(err, time.Since(failingSince)) {
			p.become(Stopped, err)
			return nil, err
		}
		pause := pauses.NextBackOff()
		p.become(Retrying, err)
		p.Logger.Warn("retrying", "error", pg.Explain(err), "in", pause.Round(time.Millisecond))
		_ = sleep(ctx, pause) // the next attempt sees that ctx has ended
	}
}

func (p *Pipeline) hopeless(err error, failingFor time.Duration) bool {
	return NeedsPerson(err) || p.Impatient && !p.connected || p.Goal != nil && failingFor > oncePatience
}

// NeedsPerson reports whether retrying will not mend err.
func NeedsPerson(err error) bool {
	_, refused := errors.AsType[*apply.TargetError](err)
	return refused || fault.IsPermanent(err)
}

var errLeaseLost = errors.New("the lease was lost")

func (p *Pipeline) attempt(ctx context.Context) (*Outcome, error) {
	if err := p.Check(ctx); err != nil {
		return nil, err
	}
	if p.Checked != nil {
		p.Checked()
	}
	for {
		writer, err := p.Sink.Acquire(ctx)
		if err == nil {
			return p.own(ctx, writer)
		}
		if !errors.Is(err, apply.ErrBusy) {
			return nil, err
		}
		if p.Condition().Role != Standby {
			p.Logger.Info("standing by: another process holds the lease")
			p.become(Standby, nil)
			p.Impatient = false
		}
		if p.Delegate != nil {
			if outcome, err := p.Delegate(ctx); outcome != nil || err != nil {
				return outcome, err
			}
		}
		if err := sleep(ctx, acquireEvery); err != nil {
			return nil, err
		}
	}
}

// own runs a session for as long as the lease lasts.
func (p *Pipeline) own(parent context.Context, writer apply.Writer) (*Outcome, error) {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)
	go func() {
		select {
		case <-writer.Lost():
			cancel(errLeaseLost)
		case <-ctx.Done():
		}
	}()
	s := &session{Pipeline: p, writer: writer}
	outcome, err := s.run(ctx)

	closing, done := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout/2)
	defer done()
	interrupted := context.Cause(ctx)
	if interrupted != nil {
		err = interrupted
	} else if err != nil {
		if err := s.leaveWord(closing, err); err != nil {
			p.Logger.Debug("the cause was not stored for status", "error", err)
		}
	}
	if err := s.writer.Close(closing); err != nil {
		p.Logger.Debug("the lease was not released and will run out", "error", err)
	}
	if s.source != nil {
		s.source.Close()
	}
	return outcome, err
}

// connect is patient with a login that is refused after it has worked: a
// password or pg_hba.conf may be in the middle of a change.
func (p *Pipeline) connect(ctx context.Context) (*source.Source, error) {
	src, err := source.Connect(ctx, p.Config, p.Source, p.Throttle)
	if p.connected && fault.IsPermanent(err) {
		return nil, errors.New(err.Error())
	}
	p.connected = p.connected || err == nil
	return src, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
