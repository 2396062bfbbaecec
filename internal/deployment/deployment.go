// Package deployment joins a configuration's sources to their destinations, and
// carries out the commands that concern them all.
package deployment

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/archive"
	"github.com/rowtide/rowtide/apply/mongodb"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/names"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

const (
	// batchBudget is shared by the batches of all pipelines, each of which has a few in memory.
	batchBudget        = 4 << 20
	leastBatchBytes    = 128 << 10
	archiveBudget      = 32 << 20
	leastArchiveBuffer = 1 << 20
	// glanceTimeout is how long a command that can do without the checkpoint waits for it.
	glanceTimeout = 3 * time.Second
	// parallelSources is how many sources a command visits at once.
	parallelSources = 8
)

// Deployment is a configuration, ready to connect.
type Deployment struct {
	Config  *config.Config
	Logger  *slog.Logger
	Sources []*Source
	mongo   *mongodb.Client
}

// Source is one configured database with its destinations.
type Source struct {
	Config *config.Source
	Logger *slog.Logger
	// Target is nil without target.url.
	Target *mongodb.Sink
	// Destinations has the target first. Each is followed by a pipeline of its own.
	Destinations []Destination

	all      *config.Config
	throttle *source.Throttle
}

// Destination is a place that a source is written to.
type Destination struct {
	// Name is "target" or "archive".
	Name     string
	Consumer source.Consumer
	Sink     apply.Sink
}

const (
	targetName  = "target"
	archiveName = "archive"
)

// Open connects to nothing yet.
func Open(ctx context.Context, cfg *config.Config, logger *slog.Logger) (_ *Deployment, err error) {
	d := &Deployment{Config: cfg, Logger: logger}
	var store *archive.Store
	if a := cfg.Archive; a.URL != "" {
		store, err = archive.Open(ctx, archive.Options{
			URL: a.URL, Endpoint: a.Endpoint, Deployment: cfg.Deployment, Flush: a.Flush, Lease: cfg.Target.Lease, Logger: logger,
		})
		if err != nil {
			return nil, err
		}
	}
	if t := cfg.Target; t.URL != "" {
		d.mongo, err = mongodb.Connect(mongodb.Options{
			URL: t.URL, Deployment: cfg.Deployment, StateDatabase: t.StateDatabase, Lease: t.Lease, Park: t.Park, Logger: logger,
		})
		if err != nil {
			return nil, err
		}
	}
	for i := range cfg.Sources {
		own := &cfg.Sources[i]
		s := &Source{Config: own, Logger: logger.With("source", own.Name), all: cfg, throttle: source.NewThrottle(own.Limits)}
		if d.mongo != nil {
			s.Target = d.mongo.Sink(mongodb.SinkOptions{Source: own.Name, Database: own.Database, Merge: own.Merge})
			s.Destinations = append(s.Destinations, Destination{targetName, source.TargetConsumer(own), s.Target})
		}
		if store != nil {
			sink := store.Sink(own.Name, max(leastArchiveBuffer, archiveBudget/len(cfg.Sources)))
			s.Destinations = append(s.Destinations, Destination{archiveName, source.ArchiveConsumer(cfg, own), sink})
		}
		d.Sources = append(d.Sources, s)
	}
	return d, nil
}

// Close disconnects.
func (d *Deployment) Close(ctx context.Context) {
	if d.mongo != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = d.mongo.Close(ctx) // the process is about to end
	}
}

// Connect reaches the source's database. The caller closes it.
func (s *Source) Connect(ctx context.Context) (*source.Source, error) {
	return source.Connect(ctx, s.all, s.Config, s.throttle)
}

// State reads the destination's checkpoint.
func (d Destination) State(ctx context.Context) (*state.State, apply.Checkpoint, error) {
	checkpoint, err := d.Sink.Load(ctx)
	if err != nil {
		return nil, checkpoint, err
	}
	known, err := state.Parse(checkpoint.Marks)
	return known, checkpoint, err
}

// glance is State for a command that can do without: with an error, the State is empty.
func (d Destination) glance(ctx context.Context) (*state.State, error) {
	if d.Sink == nil {
		return new(state.State), nil
	}
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	known, _, err := d.State(ctx)
	if err != nil {
		return new(state.State), err
	}
	return known, nil
}

// readers returns the source's Destinations or, if it has none, the one that a target would be.
func (s *Source) readers() []Destination {
	if len(s.Destinations) == 0 {
		return []Destination{{Name: targetName, Consumer: source.TargetConsumer(s.Config)}}
	}
	return s.Destinations
}

func (s *Source) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("source %s: %w", s.Config.Name, err)
}

// Selected is a source, or some of its tables.
type Selected struct {
	*Source
	// Tables are patterns. None means all.
	Tables []string
}

// Select resolves the selectors of a command line. None selects everything.
func (d *Deployment) Select(selectors []string) ([]Selected, error) {
	all := make([]Selected, len(d.Sources))
	have := make([]string, len(d.Sources))
	for i, s := range d.Sources {
		all[i].Source, have[i] = s, s.Config.Name
	}
	named, whole := map[*Source]bool{}, map[*Source]bool{}
	for _, text := range selectors {
		selector, err := names.ParseSelector(text)
		if err != nil {
			return nil, fault.Usagef("%w", err)
		}
		i, err := names.Match(selector.Source, have)
		if err != nil {
			return nil, fault.Usagef("selector %q: source %w; write SOURCE or SOURCE:TABLE, as in %s:public.orders", text, err, have[0])
		}
		s := &all[i]
		named[s.Source] = true
		if whole[s.Source] = whole[s.Source] || selector.Table == nil; whole[s.Source] {
			s.Tables = nil
		} else {
			s.Tables = append(s.Tables, selector.Table.String())
		}
	}
	return slices.DeleteFunc(all, func(s Selected) bool { return len(selectors) > 0 && !named[s.Source] }), nil
}

// visit connects to each source and calls fn, for several at a time. One
// source's failure does not keep the others from being visited.
func visit(ctx context.Context, selected []Selected, parallel int, fn func(i int, s Selected, db *source.Source) error) error {
	errs := make([]error, len(selected))
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, s := range selected {
		group.Go(func() error {
			db, err := s.Connect(ctx)
			if err == nil {
				defer db.Close()
				err = fn(i, s, db)
			}
			errs[i] = s.blame(err)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errors.Join(errs...)
}

// batchBytes is the size of a batch when so many pipelines share the budget.
func batchBytes(pipelines int) int { return max(leastBatchBytes, batchBudget/max(1, pipelines)) }
