package reconcile

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/internal/testserver"
)

// Tables with no key hold their connection while they are read, which makes it easy to count.
func TestLimitsHoldForCopyVerifyAndResync(t *testing.T) {
	t.Parallel()
	r := newRig(t, "logical")
	for _, name := range []string{"a", "b", "c"} {
		r.Exec(`CREATE TABLE ` + name + ` AS SELECT generate_series(1, 400) AS n`)
	}
	r.Expect(0, "migrate", "up")
	r.SourceYAML = "limits: {connections: 2, rows_per_second: 400}"
	readers := gauge(r, `SELECT count(DISTINCT pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE datname = current_database() AND relation IN ('a'::regclass, 'b'::regclass, 'c'::regclass) AND state = 'idle in transaction'`)
	for _, command := range [][]string{{"run", "--once"}, {"verify"}, {"resync"}} {
		began, process, most := time.Now(), r.Start(command...), 0
		for tick := time.Tick(20 * time.Millisecond); process.Running(); <-tick {
			most = max(most, readers())
		}
		r.Exits(process, 0)
		// A quarter of a second's rows are allowed at once.
		if took := time.Since(began); most < 1 || most > 2 || took < 2750*time.Millisecond {
			t.Errorf("%s read 1,200 rows in %s on %d connections", command[0], took, most)
		}
	}
	r.Equal("a", "b", "c")
}

func TestAKeyedTableIsReadInShortTransactions(t *testing.T) {
	t.Parallel()
	r := newRig(t, "poll")
	r.CreateTables(5000)
	r.SourceYAML = "include: [items]\nlimits: {rows_per_second: 20}"
	// At this rate the work takes minutes, so the lock is had in the middle of it.
	lockable := func(process *testserver.Process) {
		scans := gauge(r, `SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'items_pkey'`)
		before, conn := scans(), r.DB.Connect(t)
		testserver.Eventually(t, "the table is read, and free between steps", func() error {
			if scans() < before+8 {
				return errors.New("hardly read")
			}
			_, err := conn.Exec(t.Context(), `SELECT 1; LOCK items NOWAIT`)
			return err
		})
		if !process.Running() {
			t.Error("the work had ended")
		}
		must(process.Stop(t.Context()))
	}
	lockable(r.Run())
	if n := count(r, "items", bson.M{}); n == 0 {
		t.Error("nothing was copied")
	}
	lockable(r.Start("verify"))
}

// The figures are logged for the docs; only the outcome is checked.
func TestLargeTables(t *testing.T) {
	sizes := []int{1000}
	if testserver.Long() {
		sizes = []int{100_000, 1_000_000}
	}
	t.Parallel()
	for _, rows := range sizes {
		t.Run(fmt.Sprint(rows), func(t *testing.T) {
			r := newRig(t, "poll")
			r.SourceYAML = "include: [items]\nreconcile: off"
			r.CreateTables(rows)
			r.Exec(`UPDATE items SET updated_at = now() - interval '1 hour'`)
			r.Exec(`VACUUM ANALYZE items`)
			for _, command := range [][]string{{"run", "--once"}, {"verify"}, {"resync"}} {
				began := time.Now()
				usage := r.Expect(0, command...).Usage()
				t.Logf("%s: %s, %s of processor, peak %d MiB", command[0], time.Since(began), usage.CPU, usage.PeakRSS>>20)
			}
			if rows > 100_000 {
				return
			}
			streaming(r)
			for _, step := range []struct {
				sql  string
				gone bson.M
			}{{`DELETE FROM items WHERE id = (SELECT max(id) FROM items)`, bson.M{"_id": rows}}, {`TRUNCATE items`, bson.M{"_id": bson.M{"$gte": rows - 100}}}} {
				began := time.Now()
				r.Exec(step.sql)
				holds(r, "items", step.gone, 0)
				t.Logf("%s: arrived after %s", step.sql, time.Since(began))
			}
			r.Converges("items")
		})
	}
}
