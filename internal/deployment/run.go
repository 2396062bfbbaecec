package deployment

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/pipeline"
)

// checkTimeout is how long a source that is down may hold up the start of the others.
const checkTimeout = 3 * time.Second

// rebuildFlushes is how many times archive.flush passes between two routine full reads of a table.
const rebuildFlushes = 10

// RunOptions say how pipelines run.
type RunOptions struct {
	Install, AcceptNewSource bool
	// Impatient gives up on servers that cannot be reached at the start.
	Impatient bool
	// Goal, if set, ends each pipeline once it is served for the selected tables.
	Goal *pipeline.Request
	// Progress, if set, follows each copy.
	Progress func(label string, rows, estimate int64, finished bool)
}

// Worker is the pipeline from one source to one destination.
type Worker struct {
	*pipeline.Pipeline
	Source      *Source
	Destination Destination
	// Outcome is set once Run has returned, if the Goal was served.
	Outcome *pipeline.Outcome

	errand *errand
}

// Workers returns pipelines that have not started.
func (d *Deployment) Workers(selected []Selected, options RunOptions) ([]*Worker, error) {
	if err := d.Config.RequireDestination(); err != nil {
		return nil, err
	}
	var workers []*Worker
	for _, s := range selected {
		for _, to := range s.Destinations {
			// An archive that stands beside a target is rebuilt only if its source is another.
			repairs := options.Goal != nil && (options.Goal.Resync || options.Goal.RetryParked)
			if to.Name == archiveName && s.Target != nil && repairs && !options.AcceptNewSource {
				continue
			}
			workers = append(workers, d.worker(s, to, options, batchBytes(len(selected)*len(s.Destinations))))
		}
	}
	return workers, nil
}

func (d *Deployment) worker(s Selected, to Destination, run RunOptions, batchBytes int) *Worker {
	w := &Worker{Source: s.Source, Destination: to}
	options := pipeline.Options{
		Config: d.Config, Source: s.Config, Throttle: s.throttle, Consumer: to.Consumer, Sink: to.Sink, BatchBytes: batchBytes,
		Install: run.Install, AcceptNewSource: run.AcceptNewSource, Impatient: run.Impatient, Logger: s.Logger,
	}
	label := s.Config.Name + ":"
	if to.Name == targetName {
		options.Desk, options.Atomic = desk{s.Target}, d.Config.Target.Atomic
		if options.Atomic {
			options.Validate = s.requireTransactions
		}
	} else {
		label = "archive of " + label
		options.Logger, options.RebuildEvery = s.Logger.With("destination", to.Name), rebuildFlushes*d.Config.Archive.Flush
	}
	if run.Progress != nil {
		options.Progress = func(table capture.Name, rows, estimate int64, finished bool) {
			run.Progress(label+table.String(), rows, estimate, finished)
		}
	}
	if run.Goal != nil {
		options.Goal = new(*run.Goal)
		options.Goal.Tables = s.Tables
		w.errand = &errand{source: s.Source, to: to, request: *options.Goal, acceptsNewSource: run.AcceptNewSource}
		options.Delegate = w.errand.follow
	}
	w.Pipeline = pipeline.New(options)
	return w
}

func (s *Source) requireTransactions(ctx context.Context) error {
	report, err := s.Target.Inspect(ctx, nil)
	if err == nil && !report.Transactions {
		return fault.Usagef("target.atomic needs transactions, which a standalone MongoDB lacks; run it as a replica set, or set atomic: false")
	}
	return err
}

// Run returns when ctx ends or every Worker has. A Worker that needs a person
// stops alone, unless that shows before anything has been changed.
func (d *Deployment) Run(ctx context.Context, workers []*Worker) error {
	if err := check(ctx, workers); err != nil {
		return err
	}
	sharing, stopSharing := context.WithCancel(ctx)
	var sharer sync.WaitGroup
	if d.mongo != nil && workers[0].Goal == nil {
		// Sharing writes to the target, which a refused start must not.
		share := sync.OnceFunc(func() { sharer.Go(func() { d.mongo.Share(sharing, len(d.Sources)) }) })
		for _, w := range workers {
			w.Checked = share
		}
	}
	err := each(workers, func(w *Worker) (err error) {
		if w.Outcome, err = w.Run(ctx); w.errand != nil {
			w.errand.withdraw(ctx)
			if err == nil {
				return w.shortfall()
			}
		}
		if err != nil && len(workers) > 1 {
			w.Logger.Error("stopped; the others go on", "error", pg.Explain(err))
		}
		return err
	})
	stopSharing()
	sharer.Wait()
	return err
}

// check returns the faults that a start would meet.
func check(ctx context.Context, workers []*Worker) error {
	if len(workers) == 1 {
		return nil // its Run begins with the check
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return each(workers, func(w *Worker) error {
		if err := w.Check(ctx); pipeline.NeedsPerson(err) {
			return err
		}
		return nil
	})
}

// each calls fn for all workers at once. It reports an error that several share once.
func each(workers []*Worker, fn func(*Worker) error) error {
	errs := make([]error, len(workers))
	var group sync.WaitGroup
	for i, w := range workers {
		group.Go(func() { errs[i] = w.Source.blame(pg.Explain(fn(w))) })
	}
	group.Wait()
	return joinDistinct(errs)
}

func joinDistinct(errs []error) error {
	var distinct []error
	seen := map[string]bool{}
	for _, err := range errs {
		if err != nil && !seen[err.Error()] {
			seen[err.Error()], distinct = true, append(distinct, err)
		}
	}
	return errors.Join(distinct...)
}

// shortfall says how a Worker has missed its Goal, if it has.
func (w *Worker) shortfall() error {
	switch {
	case w.Outcome == nil:
		return fmt.Errorf("interrupted before the %s had caught up", w.Destination.Name)
	case w.Outcome.Refused != "":
		return fault.Usagef("%s", w.Outcome.Refused)
	}
	var stopped []error
	for _, t := range w.Outcome.Tables {
		if t.Usage {
			stopped = append(stopped, fault.Usagef("%s", t.Stopped))
		} else if t.Stopped != "" {
			stopped = append(stopped, errors.New(t.Stopped))
		}
	}
	return fault.Summarize(stopped)
}
