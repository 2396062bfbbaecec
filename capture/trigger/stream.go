package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

const (
	// The pause between windows doubles from the one to the other while nothing happens.
	busyPause = 15 * time.Millisecond
	idlePause = 200 * time.Millisecond
	// quietFor is how long Read waits for changes.
	quietFor = 400 * time.Millisecond
	// The catalog is compared so often, but for at most one part in verifyShare of the time.
	verifyEvery = time.Second
	verifyShare = 50
	// fullEvery spaces the gaps that are reported while the changelog stays full.
	fullEvery = 30 * time.Second
	// firstPage is how many entries to ask for while their width is unknown.
	firstPage = 1024
)

type stream struct {
	*source
	rights   access
	tables   []*capture.Table
	subjects []*subject
	members  map[uint32]*member
	// strangers are relations in the changelog that are known not to be ours.
	strangers map[uint32]bool

	start capture.Position
	at    position
	gauge gauge
	// hot are the tables that are locked before the next snapshot.
	hot []*capture.Table
	// pageSize, unless zero, is how many entries are likely to fit a batch.
	pageSize int
	pause    time.Duration
	// torn reports that the last batch was Partial.
	torn bool
	// blind has the next page read without its rows and keys.
	blind bool

	verified, reportedFull time.Time
	verifying              time.Duration
	keeper                 keeper
}

// errCold asks for another try, now that more tables are hot.
var errCold = errors.New("a table was not locked before the snapshot")

func (st *stream) Start() capture.Position { return st.start }

func (st *stream) Read(ctx context.Context, limit capture.Limit) (capture.Batch, error) {
	limit = capture.Limit{Changes: max(limit.Changes, 1), Bytes: max(limit.Bytes, 1)}
	for began := time.Now(); ; {
		if st.pause > 0 {
			select {
			case <-ctx.Done():
				return capture.Batch{}, context.Cause(ctx)
			case <-time.After(st.pause):
			}
		}
		if err := st.keepHouse(ctx); err != nil {
			return capture.Batch{}, err
		}
		batch, err := st.step(ctx, limit)
		switch {
		case errors.Is(err, errCold):
			st.pause = 0
			continue
		case errors.Is(err, errUnconvertible) && !st.blind:
			st.pause, st.blind = 0, true
			continue
		case errors.Is(err, pg.ErrContended):
			batch, st.hot, st.pause = capture.Batch{Partial: st.torn}, nil, busyPause
		case err != nil:
			return capture.Batch{}, err
		}
		batch.Stale, st.at.Owed = append(st.at.Owed, batch.Stale...), nil
		if len(batch.Changes)+len(batch.Stale) > 0 || batch.Partial != st.torn || time.Since(began) >= quietFor {
			batch.Position, st.torn = st.at.encode(), batch.Partial
			return batch, nil
		}
	}
}

// progress is what one transaction read.
type progress struct {
	capture.Batch
	window window
	// whole reports that all of the window was read under its closing snapshot.
	whole, more bool
	entries     int
}

// step reads a window, or one page of it, and moves the position.
func (st *stream) step(ctx context.Context, limit capture.Limit) (capture.Batch, error) {
	var p progress
	err := pg.Read(ctx, st.Pool, slices.Concat(segments, st.hot), func(tx *pg.Tx) (err error) {
		p, err = st.readWindow(ctx, tx, limit)
		return err
	})
	if err != nil {
		return capture.Batch{}, err
	}
	p.Partial, st.blind = !p.whole || p.more, false
	switch {
	case p.Partial:
		st.pause = 0
	case p.entries > 0:
		st.pause = busyPause
	default:
		st.pause = min(max(2*st.pause, busyPause), idlePause)
	}
	if p.more {
		st.at.Window = &p.window
		return p.Batch, nil
	}
	st.at.From, st.at.Window, p.AsOf = p.window.To, nil, p.window.At
	if p.window.Last > 0 {
		st.at.Windows++
	}
	st.reportDropped(&p.Batch)
	return p.Batch, nil
}

func (st *stream) readWindow(ctx context.Context, tx *pg.Tx, limit capture.Limit) (p progress, err error) {
	if time.Since(st.verified) > max(verifyEvery, verifyShare*st.verifying) {
		if err := st.verify(ctx, tx); err != nil {
			return p, err
		}
	}
	if st.gauge, err = readGauge(ctx, tx); err != nil {
		return p, err
	}
	from := st.at.From.Snapshot
	if st.gauge.prunedPast(from) || tx.Snapshot.Xmax < from.Xmax {
		return p, fmt.Errorf("the changelog no longer reaches back to this consumer's position: %w", capture.ErrChanged)
	}

	size := capture.Limit{Changes: min(limit.Changes, max(st.pageSize, 1)), Bytes: limit.Bytes}
	if st.pageSize == 0 {
		size.Changes = min(limit.Changes, firstPage)
	}
	columns := entryColumns
	if st.blind {
		columns = blindColumns
	}
	var entries []entry
	if st.at.Window != nil {
		p.window = *st.at.Window
	} else if p.window, entries, p.whole, err = openWindow(ctx, tx, columns, from, size); err != nil {
		return p, err
	}
	if !p.whole {
		if entries, p.more, err = p.window.page(ctx, tx, columns, from, size); err != nil {
			return p, err
		}
	}
	if len(entries) == 0 {
		st.hot = st.hot[:0]
		return p, nil
	}
	return p, st.deliver(ctx, tx, &p, entries, limit)
}

// reportDropped reports the changes that found the changelog full. It is called
// at a window's end, so that no older entry is delivered after the repair.
func (st *stream) reportDropped(batch *capture.Batch) {
	switch {
	case st.gauge.dropped == st.at.Dropped:
	case batch.Partial || st.gauge.full() && time.Since(st.reportedFull) < fullEvery:
		batch.AsOf = time.Time{}
	default:
		st.at.Dropped, st.reportedFull = st.gauge.dropped, time.Now()
		for _, t := range st.tables {
			batch.Stale = append(batch.Stale, capture.Stale{Table: t.Name, Cause: capture.Gap,
				Reason: "changes were not logged: the changelog had reached max_entries, or a row's text passed 500 MB"})
		}
	}
}
