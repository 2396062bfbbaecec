package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/state"
)

// A transaction that was open when a table's capture began can be missed by both
// the stream and the copy. The copy waits this long for such transactions; one
// that lasts longer is a straggler, whose end causes a reconcile.
const stragglerWait = 3 * time.Second

// outwait waits for the transactions that are open now, and returns the stragglers.
func (s *session) outwait(ctx context.Context) ([]string, error) {
	open, err := pg.OpenTransactions(ctx, s.source.Pool)
	for deadline := time.Now().Add(stragglerWait); err == nil && len(open) > 0 && time.Now().Before(deadline); {
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
		var now []string
		now, err = pg.OpenTransactions(ctx, s.source.Pool)
		open = stillOpen(open, now)
	}
	return open, err
}

func stillOpen(earlier, now []string) []string {
	return slices.DeleteFunc(slices.Clone(earlier), func(name string) bool { return !slices.Contains(now, name) })
}

func addStragglers(t *state.Table, stragglers []string) {
	t.Stragglers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.Stragglers, stragglers))))
}

// admitJoining lets the tasks of newly captured tables begin.
func (g *generation) admitJoining(ctx context.Context) error {
	for {
		gaps := map[*table]int64{}
		err := g.when(ctx, func() bool {
			for _, t := range g.tables {
				if t.state.Joining {
					gaps[t] = t.state.Gaps
				}
			}
			return len(gaps) > 0
		}, nil)
		if err != nil {
			return err
		}
		stragglers, err := g.outwait(ctx)
		if err != nil {
			return err
		}
		if len(stragglers) > 0 {
			g.Logger.Info("transactions older than the capture are still open; tables will be reconciled when they end")
		}
		// Once for all, instead of once for each table's task.
		logged := slices.DeleteFunc(slices.Collect(maps.Keys(gaps)), func(t *table) bool { return !t.feed.Logged })
		g.locked(func() {
			for _, t := range logged {
				t.settled = !t.busy
			}
		})
		if err := g.settle(ctx, logged...); err != nil {
			return err
		}
		g.locked(func() {
			for t, before := range gaps {
				t.state.Joining = t.state.Gaps != before // a gap during the wait starts it over
				addStragglers(t.state, stragglers)
				g.edit(t)
			}
		})
		wake(g.dispatchNow)
	}
}

// checkStragglers has a table reconciled when one of its stragglers has ended.
func (g *generation) checkStragglers(ctx context.Context) error {
	watched := map[*table][]string{}
	g.locked(func() {
		for _, t := range g.tables {
			if len(t.state.Stragglers) > 0 {
				watched[t] = t.state.Stragglers
			}
		}
	})
	if len(watched) == 0 {
		return nil
	}
	open, err := pg.OpenTransactions(ctx, g.source.Pool)
	if err != nil {
		return err
	}
	g.locked(func() {
		for t, before := range watched {
			ended := func(name string) bool { return slices.Contains(before, name) && !slices.Contains(open, name) }
			if slices.ContainsFunc(t.state.Stragglers, ended) {
				t.state.Stragglers = slices.DeleteFunc(slices.Clone(t.state.Stragglers), ended)
				t.state.Demand(state.Repair, "a transaction older than the capture has ended")
				t.settled = false
				g.edit(t)
			}
		}
	})
	return nil
}
