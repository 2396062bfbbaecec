package trigger

import (
	"testing"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

// The server's own count of tuples stands in for time.
func TestReadCostIgnoresTheRestOfTheChangelog(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, db := t.Context(), testserver.ReplicaPostgres(t).NewDatabase(t)
	db.Exec(t, "CREATE TABLE t (id int PRIMARY KEY)")
	pool, err := pg.Open(db.URL, 2)
	must(err)
	defer pool.Close()
	tables, err := catalog.Describe(ctx, pool, capture.Name{Schema: "public", Table: "t"})
	must(err)
	must(New(Options{Pool: pool}).Install(ctx, tables))
	old := db.Connect(t)
	_, err = old.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO t VALUES (0)")
	must(err)
	snapshotNow := func() pg.Snapshot {
		s, err := pg.ParseSnapshot(testserver.Scalar[string](t, db, "SELECT pg_current_snapshot()::text"))
		must(err)
		return s
	}
	empty := snapshotNow()
	db.Exec(t, "INSERT INTO t SELECT generate_series(1, 20000)")
	filled := snapshotNow()
	db.Exec(t, "INSERT INTO t VALUES (-1)")
	limit := capture.Limit{Changes: 100, Bytes: 1 << 20}

	expectCheap := func(what string, want int, read func(*pg.Tx) ([]entry, error)) {
		must(pg.Read(ctx, pool, segments, func(tx *pg.Tx) error {
			tuples := func() (n int) {
				must(tx.Conn.QueryRow(ctx, `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class WHERE relname LIKE 'changelog\_%'`).Scan(&n))
				return n
			}
			_, err := readGauge(ctx, tx)
			must(err)
			before := tuples()
			entries, err := read(tx)
			if cost := tuples() - before; len(entries) != want || cost < want || cost > want+50 {
				t.Errorf("%s has %d entries and cost %d tuples, want about %d", what, len(entries), cost, want)
			}
			return err
		}))
	}
	for _, state := range []string{"never analyzed", "analyzed"} {
		expectCheap(state+": a small window", 1, func(tx *pg.Tx) ([]entry, error) {
			_, entries, _, err := openWindow(ctx, tx, entryColumns, filled, limit)
			return entries, err
		})
		expectCheap(state+": a page", 100, func(tx *pg.Tx) ([]entry, error) {
			entries, _, err := window{To: snapshot{filled}, After: 5000, Last: 20001}.page(ctx, tx, entryColumns, empty, limit)
			return entries, err
		})
		db.Exec(t, "ANALYZE rowtide.changelog_0")
	}
}
