package logical

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rowtide/rowtide/capture"
)

// status is what the server is told, whether or not Read is being called.
type status struct {
	// confirmed never passes what was acknowledged, so a slot that is ahead of a
	// stored Position has lost changes.
	confirmed, delivered atomic.Uint64
	stop                 context.CancelFunc
	sender               sync.WaitGroup
	closing              sync.Once
}

func (st *stream) Acknowledge(position capture.Position) {
	at, err := parsePlace(position)
	if err != nil || at.lsn > st.status.delivered.Load() {
		return // not a Position of this stream's history
	}
	for confirmed := &st.status.confirmed; ; {
		if old := confirmed.Load(); at.lsn <= old || confirmed.CompareAndSwap(old, at.lsn) {
			return
		}
	}
}

func (st *stream) startStatus() {
	every := 500 * time.Millisecond
	if timeout := st.server.senderTimeout(); timeout > 0 {
		every = min(every, timeout/4)
	}
	ctx, stop := context.WithCancel(context.Background())
	st.status.stop = stop
	st.status.sender.Go(func() {
		for stopped := false; !stopped; {
			stopped = pause(ctx, every) != nil
			lsn := st.status.confirmed.Load()
			if st.source.Transient {
				lsn = st.status.delivered.Load() // nothing will be resumed
			}
			if st.wire.confirm(lsn, st.listening.Load()) != nil {
				return // Read meets the same broken connection
			}
		}
	})
}

func (st *stream) Close(ctx context.Context) error {
	st.status.closing.Do(func() {
		st.wire.hurry()
		st.status.stop()
		st.status.sender.Wait()
		st.wire.close(ctx)
	})
	return nil
}
