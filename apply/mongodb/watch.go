package mongodb

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const watchEvery = 2 * time.Second

// watchlist is the collections as one call of Prepare left them.
type watchlist struct {
	candidates []*candidate
	// changed says which of them is no longer so.
	changed atomic.Pointer[error]
}

func (l *watchlist) check() error {
	if l == nil || l.changed.Load() == nil {
		return nil
	}
	return *l.changed.Load()
}

// watch notices that a collection was sharded, or dropped while it gets no
// writes. Writes notice a drop for themselves, as they name the UUID.
func (w *writer) watch() {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-w.lease.held.Done():
			return
		case <-ticker.C:
		}
		if watched := w.watched.Load(); watched != nil {
			_ = w.look(w.lease.held, watched) // an outage shows in the lease and in the writes
		}
	}
}

func (w *writer) look(ctx context.Context, watched *watchlist) error {
	shapes := make([]*shape, len(watched.candidates))
	for i, c := range watched.candidates {
		shapes[i] = c.shape
	}
	infos, err := w.sink.describe(ctx, shapes...)
	if err != nil {
		return err
	}
	shardKeys, err := w.sink.shardKeys(ctx, w.topology, shapes)
	if err != nil {
		return err
	}
	for _, c := range watched.candidates {
		name := namespace(c.collection)
		if info := infos[c.collection.Name()]; info == nil || !info.Info.UUID.Equal(c.info.Info.UUID) {
			watched.changed.Store(new(c.errDropped()))
		} else if routing, err := c.shape.routing(shardKeys[name]); err != nil || !slices.Equal(routing, c.routing) {
			watched.changed.Store(new(fmt.Errorf("table %s: the collection %s has a new shard key", c.Table.Name, name)))
		}
	}
	return nil
}

func (s *shape) errDropped() error {
	return fmt.Errorf("table %s: the collection %s was dropped or replaced", s.Table.Name, namespace(s.collection))
}
