package status

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/internal/deployment"
)

const (
	checkpointEvery = time.Second
	// checkpointsPerSecond spaces the reads further when there are many sources.
	checkpointsPerSecond = 10
	sourceEvery          = 15 * time.Second
	// parallelSources is how many sources Refresh connects to at once.
	parallelSources = 16
)

// Monitor remembers the status of sources, so that showing it costs no server anything.
type Monitor struct{ watches []*watch }

// NewMonitor returns a Monitor that has read nothing yet.
func NewMonitor(sources []*deployment.Source) *Monitor {
	m := new(Monitor)
	for _, s := range sources {
		m.watches = append(m.watches, &watch{source: s, readings: make([]reading, len(s.Destinations))})
	}
	return m
}

// Refresh reads everything once.
func (m *Monitor) Refresh(ctx context.Context) {
	var group errgroup.Group
	group.SetLimit(parallelSources)
	for _, w := range m.watches {
		group.Go(func() error {
			for i := range w.source.Destinations {
				w.readCheckpoint(ctx, i)
			}
			w.examineSource(ctx)
			return nil
		})
	}
	_ = group.Wait() // failures are part of the report
}

// Run keeps reading until ctx ends. A server that hangs delays no news of the others.
func (m *Monitor) Run(ctx context.Context) {
	pause := max(checkpointEvery, time.Duration(len(m.watches))*time.Second/checkpointsPerSecond)
	var group sync.WaitGroup
	for _, w := range m.watches {
		for i := range w.source.Destinations {
			group.Go(func() { repeat(ctx, pause, func() { w.readCheckpoint(ctx, i) }) })
		}
		group.Go(func() { repeat(ctx, sourceEvery, func() { w.examineSource(ctx) }) })
	}
	group.Wait()
}

func repeat(ctx context.Context, pause time.Duration, fn func()) {
	for ctx.Err() == nil {
		fn()
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// Report returns what was last read.
func (m *Monitor) Report() []Source {
	sources := make([]Source, len(m.watches))
	for i, w := range m.watches {
		sources[i] = w.report()
	}
	return sources
}

// watch is the latest news of one source. Each part has a single writer.
type watch struct {
	source *deployment.Source

	mu sync.Mutex
	// readings has one for each destination.
	readings []reading
	seen     sighting
}

func (w *watch) latest() ([]reading, sighting) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.readings), w.seen
}

func (w *watch) readCheckpoint(ctx context.Context, destination int) {
	readings, _ := w.latest()
	next := readCheckpoint(ctx, w.source, w.source.Destinations[destination], readings[destination])
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readings[destination] = next
}

func (w *watch) examineSource(ctx context.Context) {
	readings, last := w.latest()
	next := examine(ctx, w.source, readings, last)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = next
}

func (w *watch) report() Source {
	readings, seen := w.latest()
	to := w.source.Destinations
	s := Source{Name: w.source.Config.Name, Pipeline: readings[0].pipeline(to[0].Name, seen), Warnings: seen.warnings}
	if len(to) > 1 {
		s.Archive = new(readings[1].pipeline(to[1].Name, seen))
	}
	if seen.err != nil {
		s.SourceError = seen.err.Error()
	}
	return s
}
