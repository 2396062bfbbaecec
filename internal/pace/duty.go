// Package pace keeps background work from weighing on a source.
package pace

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// period is the time that must pass for each unit of work.
	period = 10
	// burst is the work that may be done at once after a rest.
	burst = 500 * time.Millisecond
	// turn is how long a step that was let in keeps the next one waiting, unless
	// it books its time sooner.
	turn = 50 * time.Millisecond
)

// Duty keeps the scans that share it to a tenth of one connection's time. The
// zero value is ready, and it is safe for concurrent use.
type Duty struct {
	mu sync.Mutex
	// paid is the moment at which rest will have made up for all work so far.
	paid time.Time
	// held is when the turn of the step last let in runs out.
	held time.Time
	// queue has a channel for each waiter, oldest first, to wake it by.
	queue []chan struct{}
	// asked is when Ready last refused, and owed says that its caller goes next.
	asked time.Time
	owed  bool
}

// Wait blocks until the next scan step may start. Waiters go in order of arrival.
func (d *Duty) Wait(ctx context.Context) error {
	wake := make(chan struct{}, 1)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queue = append(d.queue, wake)
	defer d.leave(wake)
	for ctx.Err() == nil {
		var due <-chan time.Time
		if d.queue[0] == wake {
			now := time.Now()
			rest := max(d.rest(now), d.held.Sub(now))
			if rest <= 0 {
				d.held = now.Add(turn)
				d.owed = now.Sub(d.asked) < 2*time.Second
				return nil
			}
			due = time.After(rest)
		}
		d.mu.Unlock()
		select {
		case <-due:
		case <-wake:
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return ctx.Err()
}

// Ready reports whether a scan step may start now, for a caller that cannot
// block. One that keeps asking takes turns with the waiters.
func (d *Duty) Ready() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	if !d.owed && d.rest(now) > 0 {
		d.asked = now
		return false
	}
	d.owed, d.asked = false, time.Time{}
	return true
}

// Spend books the time that a step kept the source busy.
func (d *Duty) Spend(work time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if began := time.Now().Add(-work); d.paid.Before(began) {
		d.paid = began
	}
	d.paid = d.paid.Add(work * period)
	d.held = time.Time{}
	d.wakeFirst()
}

func (d *Duty) rest(now time.Time) time.Duration {
	return d.paid.Add(-burst * period).Sub(now)
}

func (d *Duty) leave(wake chan struct{}) {
	d.queue = slices.DeleteFunc(d.queue, func(c chan struct{}) bool { return c == wake })
	d.wakeFirst()
}

func (d *Duty) wakeFirst() {
	if len(d.queue) > 0 {
		select {
		case d.queue[0] <- struct{}{}:
		default:
		}
	}
}
