package poll

import (
	"context"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

const (
	// longestRound keeps the bounds of transactions tight when no table is due.
	longestRound = 5 * time.Second
	// Counters are read every countEvery for as long as a commit may be
	// unreported, which is lateCounts; after that, and the catalog, every checkEvery.
	countEvery = 900 * time.Millisecond
	lateCounts = 12 * time.Second
	checkEvery = 10 * time.Second
)

// rounds is the part of a Stream that looks at the source as a whole.
type rounds struct {
	observer
	nextRound time.Time
	// counted reports that the server counts writes.
	counted bool
	// committedAt is when a commit was last noticed.
	committedAt, countedAt, checkedAt time.Time
}

// round takes a mark, and asks for the passes and hints of the tables that are due.
func (s *stream) round(ctx context.Context, now time.Time) error {
	err := s.look(ctx, now)
	if code := pg.Code(err); code == "40001" || code == "40P01" { // cancelled by a standby's recovery
		s.nextRound = now.Add(patience)
		return nil
	}
	if err != nil {
		return err
	}
	s.nextRound = now.Add(longestRound)
	for _, t := range s.subjects {
		if !now.Before(t.due) {
			t.due = now.Add(t.Every)
			t.hint(now, s.last, s.counted)
			for _, f := range t.followers {
				f.request(now, s.last, s.counted)
			}
		}
		s.nextRound = earlier(s.nextRound, t.due)
	}
	// However short Every is, the tables get their turn.
	if soonest := time.Now().Add(max(time.Since(now), time.Millisecond)); s.nextRound.Before(soonest) {
		s.nextRound = soonest
	}
	return nil
}

// look reads the counters first, so that the mark covers all writes that they show.
func (s *stream) look(ctx context.Context, now time.Time) error {
	if now.Sub(s.checkedAt) >= checkEvery && s.committedAt.After(s.checkedAt) {
		if err := s.check(ctx); err != nil {
			return err
		}
		s.checkedAt = now
	}
	conn, err := s.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	if rest := now.Sub(s.countedAt); rest >= checkEvery || rest >= countEvery && now.Sub(s.committedAt) < lateCounts {
		if s.counted, err = readCounters(ctx, conn, s.subjects); err != nil {
			return fmt.Errorf("read the tables' statistics: %w", err)
		}
		s.countedAt = now
	}
	previous := s.last
	if err := s.observe(ctx, conn); err != nil {
		return fmt.Errorf("read the open transactions: %w", err)
	}
	if s.counted = s.counted && !s.standby; previous == nil || previous.clock.IsZero() || !previous.quietUntil(s.last) {
		s.committedAt = time.Now()
	}
	return nil
}

// check notices an index, a trigger or a partition that came or went.
func (s *stream) check(ctx context.Context) error {
	methods := make([]*method, len(s.subjects))
	for i, t := range s.subjects {
		methods[i] = t.method
	}
	methods = withDeletions(methods)
	found, err := readFacts(ctx, s.Pool, methods)
	if err != nil {
		return err
	}
	for i, m := range methods {
		if !m.pollsAlike(found[i]) {
			return fmt.Errorf("table %s has other indexes, triggers, partitions or grants than before: %w", m.table.Name, capture.ErrChanged)
		}
	}
	return nil
}
