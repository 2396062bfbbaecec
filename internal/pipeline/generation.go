package pipeline

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

// generation is a session while one plan holds.
type generation struct {
	*session
	plan *plan
	// mirror is nil for a sink that cannot be read back.
	mirror apply.Mirror
	feeds  []*feed
	tables []*table
	// byInput and byOutput find a table by its shape before and after shaping.
	byInput, byOutput map[*capture.Table]*table

	// mu guards the session's state, the queue, and the changing parts of tables and feeds.
	mu      sync.Mutex
	changed *sync.Cond
	queue   queue
	// writeNow and dispatchNow wake the goroutines that write and that start tasks.
	writeNow, dispatchNow chan struct{}
}

// table is a table that a feed carries.
type table struct {
	*source.Table
	feed  *feed
	state *state.Table
	// seen is state.Seen, parsed.
	seen *pg.Snapshot

	windows []*window
	hold    *hold
	// busy reports that a task is running, and rested when the last one ended.
	busy   bool
	rested time.Time
	// settled reports that the stream has passed the cause of all work that is pending.
	settled bool
	// awaited counts the requests that wait for the table.
	awaited int
	// compared is when the last task that included an Audit began, and found is what it found.
	compared time.Time
	found    state.Drift
}

func (t *table) keyless() bool { return len(t.Table.Table.Key) == 0 }

var errFinished = errors.New("the generation's work is done")

// withGeneration follows the tables of the given modes until fn returns or
// something fails, and then stores what is queued.
func (s *session) withGeneration(ctx context.Context, plan *plan, modes source.Modes, fn func(context.Context, *generation) error) error {
	g := &generation{
		session: s, plan: plan, byInput: map[*capture.Table]*table{}, byOutput: map[*capture.Table]*table{},
		writeNow: make(chan struct{}, 1), dispatchNow: make(chan struct{}, 1),
	}
	g.changed = sync.NewCond(&g.mu)
	g.mirror, _ = s.Sink.(apply.Mirror)
	defer func() {
		for _, f := range g.feeds {
			s.closeStream(ctx, f.stream)
		}
	}()
	for _, mode := range modes {
		if err := g.addFeed(ctx, mode); err != nil {
			return err
		}
	}

	// A write that is under way gets time to finish, since one that is cut short
	// leaves the sink in doubt.
	writing, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopTimeout, abandon) })()

	group, running := errgroup.WithContext(ctx)
	var writeErr error
	group.Go(func() error {
		writeErr = g.keepWriting(writing, running.Done())
		return writeErr
	})
	for _, f := range g.feeds {
		group.Go(func() error { return g.follow(running, f) })
	}
	group.Go(func() error {
		if err := fn(running, g); err != nil {
			return err
		}
		return errFinished
	})
	err := group.Wait()
	if writeErr == nil {
		g.queue.flush = true
		writeErr = g.writeQueued(writing)
	}
	switch {
	case writeErr != nil:
		return writeErr
	case errors.Is(err, errFinished):
		return nil
	}
	return err
}

func (g *generation) addFeed(ctx context.Context, mode capture.Source) (err error) {
	f := &feed{Traits: mode.Traits(), tables: map[capture.Name]*table{}}
	var shapes []*capture.Table
	for _, c := range g.plan.carried() {
		t := &table{Table: c.Table, feed: f, state: g.state.Tables[c.Name()]}
		if t.state.Mode != f.Name {
			continue
		}
		if t.state.Seen != "" && t.keyless() {
			seen, err := pg.ParseSnapshot(t.state.Seen)
			if err != nil {
				return err
			}
			t.seen = &seen
		}
		shapes, g.tables = append(shapes, c.Table.Table), append(g.tables, t)
		f.tables[c.Name()], g.byInput[c.Table.Table], g.byOutput[c.Shaper.Table()] = t, t, t
		f.shaping = f.shaping || !c.Shaper.Identity()
	}
	if len(shapes) == 0 {
		return nil
	}
	if f.stream, f.state, err = g.open(ctx, mode, shapes); err != nil {
		return err
	}
	f.limit, f.state.Position, f.moved = source.LimitFor(g.BatchBytes, shapes...), f.stream.Start(), true
	g.feeds = append(g.feeds, f)
	return nil
}

// work keeps the tables right. It returns only for a failure or a served Goal.
func (g *generation) work(ctx context.Context) (outcome *Outcome, err error) {
	// Before any task begins, so that a first copy counts towards the Goal.
	began, err := pg.Now(ctx, g.source.Pool)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.dispatch(ctx, group) })
	group.Go(func() error { return g.admitJoining(ctx) })
	group.Go(func() error { return g.watch(ctx) })
	if g.Desk != nil {
		group.Go(func() error { return g.attend(ctx, group) })
	}
	if g.Goal != nil {
		group.Go(func() (err error) {
			if outcome, err = g.serve(ctx, *g.Goal, began); err != nil {
				return err
			}
			return errFinished
		})
	}
	if err := group.Wait(); !errors.Is(err, errFinished) {
		return nil, err
	}
	return outcome, nil
}

// when waits until ready reports true, then calls act. Both run under the lock,
// and act may be nil.
func (g *generation) when(ctx context.Context, ready func() bool, act func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !ready() {
		defer context.AfterFunc(ctx, func() { g.locked(func() {}) })()
		for ctx.Err() == nil && !ready() {
			g.changed.Wait()
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if act != nil {
		act()
		g.changed.Broadcast()
	}
	return nil
}

// locked calls act under the lock, and has those who wait look again.
func (g *generation) locked(act func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	act()
	g.changed.Broadcast()
}

func wake(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}
