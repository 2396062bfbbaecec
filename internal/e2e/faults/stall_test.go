package faults

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

// One connection may stall while all others work, which no proxy in front of the binary can aim at.
func TestStalledQueryFailsAndSlowQueryDoesNot(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	link := testserver.NewProxy(t, db.Server.Addr)
	pool, err := pg.Open(link.URL(db.URL), 2)
	must(t, err)
	defer pool.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	stranded, err := pool.Acquire(ctx)
	must(t, err)
	defer stranded.Release()
	link.Strand()

	slow := make(chan error, 1)
	go func() {
		_, err := pool.Exec(ctx, "SELECT pg_sleep(18)") // longer than noticing takes
		slow <- err
	}()
	if _, err := stranded.Exec(ctx, "SELECT 1"); err == nil || !strings.Contains(err.Error(), "has stalled") {
		t.Errorf("the stalled query ended with %v", err)
	}
	must(t, <-slow)
}
