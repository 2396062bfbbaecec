package trigger

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/robfig/cron/v3"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// keepEvery spaces a stream's writes to the source.
const keepEvery = 500 * time.Millisecond

// keeper is the state of acknowledging and pruning, which happen between reads.
type keeper struct {
	origin       string
	acknowledged atomic.Pointer[capture.Position]
	// stored is the count of windows in the position that the source has.
	stored int64
	// due is zero for never.
	last, due time.Time
	// waiting reports that the resting segment is yet to be emptied.
	waiting bool
}

func (k *keeper) schedule(prune cron.Schedule) {
	if prune != nil {
		k.due = prune.Next(time.Now())
	}
}

func (st *stream) Acknowledge(p capture.Position) { st.keeper.acknowledged.Store(&p) }

func (st *stream) Close(ctx context.Context) error { return st.storeAcknowledged(ctx) }

func (st *stream) keepHouse(ctx context.Context) error {
	k := &st.keeper
	if st.Transient || time.Since(k.last) < keepEvery {
		return nil
	}
	k.last = time.Now()
	if err := st.storeAcknowledged(ctx); err != nil {
		return err
	}
	crowded := st.gauge.ceiling > 0 && st.gauge.ceiling-st.gauge.entry <= st.MaxEntries/2
	turn := crowded || !k.due.IsZero() && k.last.After(k.due)
	if !turn && !k.waiting {
		return nil
	}
	if turn {
		k.schedule(st.Prune)
	}
	return st.maintain(ctx, "prune the changelog", func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, "SELECT rowtide.prune($1, $2)", st.Consumer, turn).Scan(&k.waiting)
	})
}

func (st *stream) storeAcknowledged(ctx context.Context) error {
	k := &st.keeper
	text := k.acknowledged.Swap(nil)
	if text == nil || st.Transient {
		return nil
	}
	p, err := parsePosition(*text)
	if err != nil || p.Origin != k.origin || p.Windows == k.stored {
		return err
	}
	k.stored = p.Windows
	return st.maintain(ctx, "store the changelog position", func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "SELECT rowtide.acknowledge($1, $2)", st.Consumer, p.From.String())
		return err
	})
}

func (st *stream) maintain(ctx context.Context, what string, fn func(pgx.Tx) error) error {
	err := st.write(ctx, fn)
	switch pg.Code(err) {
	case "3F000", "42883", "42P01", "42501": // dropped or revoked
		return fmt.Errorf("%s: %w: %w", what, capture.ErrChanged, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}
