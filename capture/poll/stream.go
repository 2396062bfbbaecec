package poll

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
)

const (
	// patience is how long a step may keep the other tables waiting. Then it goes
	// on beside them, as one of at most mostSteps.
	patience  = 100 * time.Millisecond
	mostSteps = 3
	// gathering is how long rows wait for those of other tables.
	gathering = 50 * time.Millisecond
	// heartbeat is the longest that Read waits, and nap how often it asks the Pacer again.
	heartbeat = 800 * time.Millisecond
	nap       = 20 * time.Millisecond
	// idlePosition is how often the Position moves while nothing is delivered.
	idlePosition = 10 * time.Second
)

type stream struct {
	*source
	rounds
	subjects  []*subject
	followers []*follower
	// turns counts the steps begun, and remembered the rows in all memories.
	turns      int
	remembered int

	start, position capture.Position
	positionedAt    time.Time
	// moved reports that position no longer covers all that was delivered.
	moved bool

	// steps are under way, on a context that Close ends.
	steps    []*step
	finished chan *step
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
}

func (s *source) Open(ctx context.Context, tables []*capture.Table, from capture.Position) (capture.Stream, error) {
	saved, err := decodePosition(from)
	if err != nil {
		return nil, err
	}
	methods, err := s.methods(ctx, tables)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	st := &stream{source: s, finished: make(chan *step, mostSteps), positionedAt: now}
	for _, m := range methods {
		if m.refusal != nil {
			return nil, fault.Permanentf("table %s cannot be polled: %s; %s", m.table.Name, m.refusal.Reason, m.refusal.Fix)
		}
		st.subjects = append(st.subjects, &subject{method: m, opened: now})
	}
	st.last, st.checkedAt = saved.lastKnown(), now
	if err := st.look(ctx, now); err != nil {
		return nil, err
	}
	for _, t := range st.subjects {
		for _, route := range t.routes() {
			t.followers = append(t.followers, st.newFollower(t, t.method, route))
		}
		if t.walkable() && t.deletion.walkable() {
			t.followers = append(t.followers, st.newFollower(t, t.deletion, byStamp))
		}
		st.followers = append(st.followers, t.followers...)
		t.cover(time.Time{}, st.last)
		saved.resume(t, st.last)
	}
	if st.start, err = encodePosition(st.subjects); err != nil {
		return nil, err
	}
	st.position = st.start
	st.life, st.end = context.WithCancel(context.WithoutCancel(ctx))
	return st, nil
}

func (s *stream) newFollower(t *subject, m *method, route route) *follower {
	return &follower{subject: t, method: m, route: route, since: s.last, memory: memory{total: &s.remembered}}
}

func (s *stream) Start() capture.Position { return s.start }

func (s *stream) Acknowledge(capture.Position) {}

func (s *stream) Hurry(table capture.Name, moment time.Time) {
	for _, f := range s.followers {
		if f.subject.table.Name == table {
			f.awaited.Store(&moment)
		}
	}
}

func (s *stream) Close(context.Context) error {
	s.end()
	s.running.Wait()
	return nil
}

// gathered is a Batch in the making.
type gathered struct {
	changes []capture.Change
	bytes   int
	// leave is when to return, whatever there is left to do.
	leave time.Time
	// news reports that the Batch has something to say once there is nothing left to do.
	news bool
}

func (s *stream) Read(ctx context.Context, limit capture.Limit) (capture.Batch, error) {
	limit = capture.Limit{Changes: max(1, limit.Changes), Bytes: max(1, limit.Bytes)}
	g := &gathered{leave: time.Now().Add(heartbeat)}
	for 2*len(g.changes) < limit.Changes && 2*g.bytes < limit.Bytes && time.Now().Before(g.leave) {
		if err := ctx.Err(); err != nil {
			return capture.Batch{}, err
		}
		idle, err := s.work(ctx, g, limit)
		if err != nil {
			return capture.Batch{}, err
		}
		if idle {
			break
		}
	}
	return s.batch(g)
}

// work does the next thing that there is to do, or waits for one. It reports
// idle instead of waiting if the Batch has news.
func (s *stream) work(ctx context.Context, g *gathered, limit capture.Limit) (idle bool, err error) {
	now := time.Now()
	if len(s.finished) > 0 {
		if len(g.changes) > 0 {
			return true, nil // the step may fill a Batch by itself
		}
		return false, s.take(<-s.finished, g)
	}
	if !now.Before(s.nextRound) {
		g.news = true
		return false, s.round(ctx, now)
	}
	if group := s.beginPasses(now); len(group) > 0 {
		g.news = true
		return false, glance(ctx, s.Pool, group)
	}
	f, waiting := s.choose(now)
	pause := min(s.nextRound.Sub(now), g.leave.Sub(now))
	switch {
	case f != nil:
		s.launch(newStep(f, capture.Limit{Changes: limit.Changes - len(g.changes), Bytes: limit.Bytes - g.bytes}))
		if pause = patience; f.slow {
			return false, nil
		}
	case g.news:
		return true, nil
	case waiting:
		pause = min(pause, nap)
	}
	select {
	case done := <-s.finished:
		if len(g.changes) > 0 && done.follower != f {
			s.finished <- done
			return true, nil
		}
		return false, s.take(done, g)
	case <-time.After(pause):
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (s *stream) batch(g *gathered) (capture.Batch, error) {
	batch := capture.Batch{Changes: g.changes, Partial: len(g.changes) > 0, AsOf: s.last.clock, Behind: s.behind}
	for _, t := range s.subjects {
		// A step under way may have read a row before its delete, which the sweep must follow.
		if t.owed != nil && !t.stepping {
			batch.Stale = append(batch.Stale, capture.Stale{Table: t.table.Name, Cause: t.owed.Cause, Reason: t.owed.Reason})
			t.owed, s.moved = nil, true
		}
		if asOf := t.caughtUp(); asOf.Before(batch.AsOf) {
			if batch.Late == nil {
				batch.Late = map[capture.Name]time.Time{}
			}
			batch.Late[t.table.Name] = asOf
		}
	}
	if s.moved || time.Since(s.positionedAt) >= idlePosition {
		position, err := encodePosition(s.subjects)
		if err != nil {
			return capture.Batch{}, fmt.Errorf("encode the polling position: %w", err)
		}
		s.position, s.positionedAt, s.moved = position, time.Now(), false
	}
	batch.Position = s.position
	return batch, nil
}
