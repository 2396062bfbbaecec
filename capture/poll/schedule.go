package poll

import (
	"errors"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// beginPasses starts the passes that are wanted, and returns some to glance at.
func (s *stream) beginPasses(now time.Time) (group []*follower) {
	for _, f := range s.followers {
		if !f.available(now, s.locked) {
			continue
		}
		// A pass that has read nothing yet may as well reach the latest mark.
		if f.wanted && (f.pass == nil || !f.pass.stepped()) {
			f.begin(now, s.last)
		}
		if f.glanceable() && len(group) < followersPerGlance {
			group = append(group, f)
		}
	}
	return group
}

// choose returns the follower that has waited longest for a step and may take
// one, or reports whether any is waiting.
func (s *stream) choose(now time.Time) (chosen *follower, waiting bool) {
	// One place is kept for tables that are not slow.
	crowded := len(s.steps) >= mostSteps-1
	pacing := slices.ContainsFunc(s.steps, func(st *step) bool { return st.paced })
	var poll, scan *follower
	for _, f := range s.followers {
		if f.pass == nil {
			continue
		}
		waiting = true
		switch {
		case len(s.steps) == mostSteps || crowded && f.slow || !f.available(now, s.locked):
		case !f.paced():
			poll = longerWaiting(poll, f)
		case !pacing && !crowded:
			scan = longerWaiting(scan, f)
		}
	}
	if scan != nil && longerWaiting(poll, scan) == scan && s.Scans.Ready() {
		return scan, true
	}
	return poll, waiting
}

func longerWaiting(a, b *follower) *follower {
	if a == nil || b.turn < a.turn {
		return b
	}
	return a
}

func (s *stream) launch(st *step) {
	s.turns++
	st.follower.stepping, st.follower.turn = true, s.turns
	s.steps = append(s.steps, st)
	s.running.Go(func() {
		if st.run(s.life, s.Pool); st.paced || st.tuning.heavy {
			s.Scans.Spend(st.took)
		}
		s.finished <- st
	})
}

// take moves a follower on by a step that has finished.
func (s *stream) take(st *step, g *gathered) error {
	f, now := st.follower, time.Now()
	s.steps = slices.DeleteFunc(s.steps, func(other *step) bool { return other == st })
	if f.stepping = false; errors.Is(st.err, pg.ErrContended) {
		f.resting, f.slow = now.Add(500*time.Millisecond), true
		return nil
	}
	if st.err != nil {
		return st.err
	}
	f.pass, f.tuning, f.cost = &st.pass, st.tuning, f.cost+st.took
	f.slow = st.took > patience && len(st.rows) < st.size()
	if len(f.table.Key) > 0 {
		g.changes, g.bytes = f.deliver(g.changes, st.rows, st.read), g.bytes+st.bytes
	} else if len(st.rows) > 0 {
		f.owe(capture.RowsChanged, "rows were written to a table with no key")
	}
	if len(g.changes) > 0 {
		g.leave = earlier(g.leave, now.Add(gathering))
	}
	s.moved = s.moved || f.pass.found > 0
	if g.news = g.news || st.last || len(st.rows) > 0; st.last {
		f.finish()
	}
	return nil
}
