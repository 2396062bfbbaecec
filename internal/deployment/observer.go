package deployment

import (
	"context"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
	"github.com/rowtide/rowtide/internal/state"
)

const (
	observeEvery = 100 * time.Millisecond
	// hintDelay is how long a polled delete may take to cause a sweep.
	hintDelay = 15 * time.Second
	// stuckAfter is how long a checkpoint may stand still while its lease is held.
	stuckAfter = 30 * time.Second
)

// observer follows another process's progress with one table through its checkpoint.
type observer struct {
	Destination
	reader source.Reader
}

// settle serves reconcile.Comparison.Settle. With nobody writing there is nothing to wait for.
func (o observer) settle(ctx context.Context, removals bool) error {
	moment, err := pg.Now(ctx, o.reader.Source.Pool)
	if err != nil {
		return err
	}
	var stored, moved time.Time
	for began := time.Now(); ; {
		known, checkpoint, err := o.State(ctx)
		if err != nil {
			return err
		}
		t := known.Tables[o.reader.Name()]
		if checkpoint.Owner == "" || t == nil || t.Mode == "" {
			return nil
		}
		if !known.Streams[t.Mode].TableAsOf(t.Name()).Before(moment) && o.swept(t, removals, moment, time.Since(began)) {
			return nil
		}
		if !checkpoint.Stored.Equal(stored) {
			stored, moved = checkpoint.Stored, time.Now()
		} else if time.Since(moved) > stuckAfter {
			return fmt.Errorf("table %s: %s holds the lease but has stored nothing for %s, so differences cannot be told from lag; see rowtide status",
				t.Name(), checkpoint.Owner, stuckAfter)
		}
		select {
		case <-time.After(observeEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// swept reports that no sweep is still to come for what happened before moment.
func (o observer) swept(t *state.Table, removals bool, moment time.Time, waited time.Duration) bool {
	switch {
	case !t.Swept.Before(moment):
		return true
	case t.Pending(state.Repair):
		return true // it may take days, and the table does differ
	case o.reader.Source.Modes(o.Consumer, nil).Named(t.Mode).Traits().Logged:
		return true
	case removals:
		return waited > hintDelay && !t.Pending(state.Sweep)
	}
	return !t.Pending(state.Refresh) || t.Pending(state.Audit)
}
