package logical

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

// ownServer is newConsumer of table t, on a server that the test may stop or reconfigure.
func ownServer(t *testing.T, settings map[string]string) *consumer {
	t.Helper()
	db := testserver.NewPostgres(t, testserver.PostgresOptions{Settings: settings}).NewDatabase(t, testserver.Replication)
	db.Exec(t, plain)
	return consumerOf(t, db, db.URL, Options{}, "t")
}

// kill drops the connection without a last status.
func (c *consumer) kill() {
	must(c, c.stream.(*stream).wire.conn.Conn().Close())
	c.close()
}

func (c *consumer) setForRole(setting string) {
	c.exec("ALTER ROLE " + pg.Ident(c.db.Owner) + " SET " + setting)
	c.pool.Reset()
}

// begin leaves a transaction open, and returns what commits it.
func (c *consumer) begin(sql string) (commit func()) {
	conn := c.db.Connect(c.T)
	_, err := conn.Exec(c.Context(), "BEGIN; "+sql)
	must(c, err)
	return func() {
		_, err := conn.Exec(c.Context(), "COMMIT")
		must(c, err)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// COPY puts many rows under one LSN, and a table with no key bears no repeat.
// The test runs alone, because it measures the heap.
func TestLargeTransactionKilledHalfway(t *testing.T) {
	rows := 100_000
	if testserver.Long() {
		rows = 2_000_000
	}
	c := following(t, `CREATE TABLE t (n int, v text)`, "t")
	c.db.SuperExec(t, fmt.Sprintf(`COPY t FROM PROGRAM 'seq -f "%%.0f,%0200d" %d' (FORMAT csv)`, 0, rows))
	c.limit.Changes = 777
	before, killed := liveHeap(), false
	var last capture.ID
	for next := 1; next <= rows; {
		batch := c.read()
		for _, change := range batch.Changes {
			equal(t, "row", string(change.New[0].Text), strconv.Itoa(next))
			equal(t, "id is new", change.ID.Minor > last.Minor, true)
			next, last = next+1, change.ID
		}
		equal(t, "Partial", batch.Partial, next > 1 && next <= rows)
		equal(t, "within the limit", len(batch.Changes) <= c.limit.Changes, true)
		if !killed && next > rows/2 {
			if grown := liveHeap() - before; grown > 4<<20 {
				t.Fatalf("the heap grew by %d bytes", grown)
			}
			killed = true
			c.kill()
			c.open()
		}
	}
	c.expect()
}

func TestLateCommitAcrossRestart(t *testing.T) {
	t.Parallel()
	c := following(t, plain, "t")
	commit := c.begin(`INSERT INTO t VALUES (1, 'a')`)
	c.exec(`INSERT INTO t VALUES (2, 'b')`)
	c.expect("insert t (2|b)")
	c.open()
	commit()
	c.expect("insert t (1|a)")
}

func TestChangeNamesItsTransaction(t *testing.T) {
	t.Parallel()
	c := following(t, plain, "t")
	start := c.position
	c.exec(`BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1, pg_current_xact_id()); COMMIT`)
	var ids [2]capture.ID
	for i := range ids {
		c.position = start
		c.open()
		change := c.peek().Changes[0]
		equal(t, "XID", fmt.Sprint(change.XID), c.text(`SELECT v FROM t`))
		equal(t, "Time is recent", time.Since(change.Time).Abs() < time.Hour, true)
		ids[i] = change.ID
	}
	equal(t, "ID of a repeat", ids[1], ids[0])
}

// peek reads until there are changes, and acknowledges nothing.
func (c *consumer) peek() (batch capture.Batch) {
	c.Helper()
	testserver.Eventually(c.T, "a change arrives", func() (err error) {
		batch, err = c.stream.Read(c.Context(), c.limit)
		if must(c, err); len(batch.Changes) == 0 {
			return errors.New("none yet")
		}
		return nil
	})
	return batch
}

func TestIdleTablesHoldNoWAL(t *testing.T) {
	t.Parallel()
	c := ownServer(t, nil).follow()
	c.db.Server.NewDatabase(t).Exec(t, `CREATE TABLE busy AS SELECT generate_series(1, 100000)`)
	retained := func() int64 {
		health, err := c.source.Inspect(t.Context(), c.tables)
		must(t, err)
		return health.RetainedBytes
	}
	equal(t, "WAL is kept while nothing is acknowledged", retained() > 4<<20, true)
	testserver.Eventually(t, "the slot lets go", func() error {
		c.db.SuperExec(t, `CHECKPOINT`)
		if c.expect(); retained() > 1<<20 {
			return fmt.Errorf("%d bytes are retained", retained())
		}
		return nil
	})
	c.kill()
	c.open()
	c.expect() // and no gap
}

func TestBlockedSinkThenKill(t *testing.T) {
	t.Parallel()
	c := newConsumer(t, plain, "t")
	c.setForRole("wal_sender_timeout = '1s'")
	c.follow().exec(`INSERT INTO t VALUES (1, 'a')`)
	c.peek()
	sender, since := c.text("SELECT active_pid"+ourSlots), c.text("SELECT now()")
	c.exec(`INSERT INTO t VALUES (2, 'b')`)
	c.await(fmt.Sprintf(`SELECT now() > '%s'::timestamptz + '5s'`, since), "true")
	equal(t, "the sender after five timeouts", c.text("SELECT active_pid"+ourSlots), sender)
	c.kill()
	c.open()
	c.expect("insert t (1|a)", "insert t (2|b)")
}

func TestBlockedSinkLetsServerRestart(t *testing.T) {
	t.Parallel()
	c := ownServer(t, nil).follow()
	c.exec(`INSERT INTO t VALUES (1, 'a')`)
	c.peek()
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	must(t, c.db.Server.Restart(ctx))
	if err := c.readError(); !errors.Is(err, errShutdown) {
		t.Fatalf("got %v", err)
	}
	c.open()
	c.expect("insert t (1|a)")
}

// A crash sets the slot back to where it was last saved.
func TestServerCrashRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := ownServer(t, nil).follow()
	c.exec(`INSERT INTO t VALUES (1, 'a')`)
	c.expect("insert t (1|a)")
	c.exec(`INSERT INTO t VALUES (2, 'b')`)
	c.db.Server.Crash()
	must(t, c.db.Server.Start(t.Context()))
	c.pool = newPool(t, c.db.URL)
	c.source = New(Options{Pool: c.pool, Consumer: "default/shop"})
	c.open()
	c.expect("insert t (2|b)")
}

func TestRoleTimeouts(t *testing.T) {
	t.Parallel()
	c := newConsumer(t, plain, "t")
	commit := c.begin(`SELECT pg_current_xact_id()`)
	c.setForRole("statement_timeout = '1s'")
	c.setForRole("idle_in_transaction_session_timeout = '1s'")
	installed := make(chan error, 1)
	go func() { installed <- c.source.Install(t.Context(), c.tables) }()
	c.await(`SELECT count(*) FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'walsender' AND query_start < now() - interval '2s'`, "1")
	commit()
	must(t, <-installed)
	c.open()
	c.exec(`INSERT INTO t VALUES (1, 'a')`)
	c.expect("insert t (1|a)")
}

func TestCommitHiddenByStandbyWaits(t *testing.T) {
	t.Parallel()
	c := ownServer(t, map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}).follow()
	writer, done := c.db.Connect(t), make(chan error, 1)
	go func() {
		_, err := writer.Exec(t.Context(), `SET synchronous_commit = on; INSERT INTO t VALUES (1, 'a')`)
		done <- err
	}()
	for c.stream.(*stream).held == nil {
		equal(t, "changes before the commit is visible", len(c.read().Changes), 0)
	}
	c.exec(fmt.Sprintf(`SELECT pg_cancel_backend(%d)`, writer.PgConn().PID()))
	must(t, <-done)
	c.expect("insert t (1|a)")
}

func TestFormerSelfIsEnded(t *testing.T) {
	t.Parallel()
	former := following(t, plain, "t")
	c := consumerOf(t, former.db, former.db.URL, Options{}, "t")
	c.position = former.position
	c.open()
	equal(t, "the former's SQLSTATE", pg.Code(former.readError()), "57P01")
	c.exec(`INSERT INTO t VALUES (1, 'a')`)
	c.expect("insert t (1|a)")
}

func TestSilentConnection(t *testing.T) {
	t.Parallel()
	c := following(t, plain, "t")
	st := c.stream.(*stream)
	c.await(`SELECT lower(wait_event) FROM pg_stat_activity WHERE pid IN (SELECT active_pid`+ourSlots+`)`, "walsenderwaitforwal")
	testserver.Eventually(t, "silence from an idle sender is an error", func() error {
		if st.silence.observe(false, longestSilence); st.checkSilence(t.Context()) == nil {
			return errors.New("it was excused")
		}
		return nil
	})
}
