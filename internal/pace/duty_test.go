package pace_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rowtide/rowtide/internal/pace"
)

func TestScansShareATenth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const step, span = 20 * time.Millisecond, 10 * time.Minute
		ctx, cancel := context.WithTimeout(t.Context(), span)
		defer cancel()
		var (
			duty  pace.Duty
			work  [3]time.Duration
			group sync.WaitGroup
		)
		scan := func(i int) {
			time.Sleep(step)
			duty.Spend(step)
			work[i] += step
		}
		for i := range 2 {
			group.Go(func() {
				for duty.Wait(ctx) == nil {
					scan(i)
				}
			})
		}
		for ctx.Err() == nil {
			if duty.Ready() {
				scan(2)
			} else {
				time.Sleep(50 * time.Millisecond)
			}
		}
		group.Wait()
		total := work[0] + work[1] + work[2]
		if total < span/11 || total > span/10+time.Second {
			t.Errorf("worked %v of %v", total, span)
		}
		for i, share := range work {
			if share < total/6 {
				t.Errorf("scan %d got %v of %v", i, share, total)
			}
		}
	})
}

func TestBurstThenRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var duty pace.Duty
		duty.Spend(400 * time.Millisecond)
		if !duty.Ready() {
			t.Error("a small scan used up the burst")
		}
		duty.Spend(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := duty.Wait(ctx); duty.Ready() || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("no rest after the burst: %v", err)
		}
	})
}
