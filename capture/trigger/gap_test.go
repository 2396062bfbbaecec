package trigger_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/testserver"
)

// always is a schedule that is due at any time.
type always struct{}

func (always) Next(t time.Time) time.Time { return t }

func (r *rig) entries() int { return r.count("SELECT count(*) FROM rowtide.changelog") }

func (r *rig) readUntil(what, condition string) {
	r.Helper()
	testserver.Eventually(r.T, what, func() error {
		if r.read(); !testserver.Scalar[bool](r.T, r.db, "SELECT "+condition) {
			return fmt.Errorf("the changelog has %d entries", r.entries())
		}
		return nil
	})
}

const emptied = "NOT EXISTS (SELECT FROM rowtide.changelog)"

func TestBrokenCaptureIsAGap(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		sql     string
		install bool
	}{
		"disabled for a while": {"ALTER TABLE t DISABLE TRIGGER USER; INSERT INTO t VALUES (1); ALTER TABLE t ENABLE TRIGGER USER", false},
		"still disabled":       {"ALTER TABLE t DISABLE TRIGGER USER", true},
		"table made again":     {"DROP TABLE t; " + plainTable, true},
		"schema dropped":       {"DROP SCHEMA rowtide CASCADE", true},
		"function edited": {`DO $$ BEGIN EXECUTE format('CREATE OR REPLACE FUNCTION rowtide.%I() RETURNS trigger LANGUAGE plpgsql AS ''BEGIN RETURN NULL; END''',
			(SELECT function FROM rowtide.tracked)); END $$`, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plainTable, "t").install().open()
			r.exec(test.sql)
			if v := r.verdict(); (v.Readiness == capture.Installable) != test.install {
				t.Fatalf("the verdict is %+v", v)
			}
			if test.install {
				// A gap that was not read yet survives another restart.
				r.install().open().open()
			}
			r.expectStale(capture.Gap)
			r.exec("INSERT INTO t VALUES (2, 'b')")
			if r.open().expect("insert (2|b)"); len(r.stale) > 0 {
				t.Errorf("reported again: %v", r.stale)
			}
		})
	}
}

func TestPruningWaitsForTheSlowest(t *testing.T) {
	fast := newRig(t, plainTable, "t")
	fast.options.Prune = always{}
	slow := rigOn(t, fast.db, "slow", "t")
	fast.install().open()
	slow.install().open()
	snapshot, late := fast.db.Connect(t), fast.db.Connect(t)
	run(t, snapshot, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
	run(t, late, "BEGIN; SELECT pg_current_xact_id()")
	fast.exec("INSERT INTO t VALUES (1, 'a')")
	fast.readUntil("the segments turn", "segment = 1 FROM rowtide.counters")
	fast.expectEqual()
	fast.exec("SELECT rowtide.prune('main', true)")
	if n := fast.entries(); n != 1 {
		t.Fatalf("%d entries are left for the slow consumer", n)
	}
	slow.expect("insert (1|a)")
	slow.open()
	fast.readUntil("all is pruned", emptied)
	run(t, late, "INSERT INTO t VALUES (2, 'b'); COMMIT")
	slow.open().expectEqual()

	// A consumer that has let go holds nothing back, and learns what it missed.
	check(t, slow.stream.Close(t.Context()))
	check(t, slow.source().Release(t.Context()))
	if v := slow.verdict(); v.Readiness != capture.Ready {
		t.Errorf("after Release the verdict is %+v", v)
	}
	fast.exec("INSERT INTO t VALUES (3, 'c')")
	fast.readUntil("all is pruned", emptied)
	fast.expectEqual()
	slow.open().expectStale(capture.Gap)
}

func TestRetentionOutlastsReading(t *testing.T) {
	r := newRig(t, plainTable, "t").recordRows()
	r.options.Prune, r.options.Keep = always{}, time.Hour
	r.install().open().exec("INSERT INTO t VALUES (1)")
	r.readUntil("the entry rests, read", "segment = 1 AND pg_visible_in_snapshot(xid, position) FROM rowtide.counters, rowtide.consumers, rowtide.changelog")
	if r.exec("SELECT rowtide.prune('main', true)"); r.entries() != 1 {
		t.Fatal("the entry was pruned within its retention")
	}
	r.exec("UPDATE rowtide.changelog_0 SET logged_at = now() - interval '61 minutes'")
	r.readUntil("it is pruned", emptied)
}

func TestFullChangelogStopsLoggingAndHeals(t *testing.T) {
	r := newRig(t, plainTable, "t")
	absent := rigOn(t, r.db, "absent", "t")
	r.options.MaxEntries, absent.options.MaxEntries = 50, 50
	r.install().open()
	absent.install().open()
	if r.exec("INSERT INTO t SELECT generate_series(1, 80)"); r.entries() != 50 {
		t.Fatalf("%d entries were logged, want 50", r.entries())
	}
	health, err := r.source().Inspect(t.Context(), r.tables())
	if check(t, err); len(health.Findings) != 3 {
		t.Errorf("want the cap and two backlogs, got %+v", health.Findings)
	}
	r.expectStale(capture.Gap)
	r.readUntil("logging resumes", "ceiling - entry = 50 FROM rowtide.counters")
	r.exec("INSERT INTO t VALUES (100, 'z')")
	r.expect("insert (100|z)")
	absent.expectStale(capture.Gap)
}

func (r *rig) dump(args ...string) []byte {
	r.Helper()
	out, err := exec.Command(r.db.Server.Program("pg_dump"), append(args, r.db.URL)...).Output()
	check(r, err)
	var kept []byte
	for line := range bytes.Lines(out) {
		if !bytes.HasPrefix(line, []byte(`\restrict`)) && !bytes.HasPrefix(line, []byte(`\unrestrict`)) { // random keys
			kept = append(kept, line...)
		}
	}
	return kept
}

func psql(t *testing.T, db *testserver.Database, script []byte) {
	t.Helper()
	cmd := exec.Command(db.Server.Program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", db.URL)
	cmd.Stdin = bytes.NewReader(script)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("psql: %v\n%s", err, out)
	}
}

func TestRestoreIntoAnotherCluster(t *testing.T) {
	r := newRig(t, "CREATE TABLE bag (n int)", "bag").install().open()
	server := testserver.NewPostgres(t, testserver.PostgresOptions{WALLevel: "replica", Settings: map[string]string{"max_prepared_transactions": "2"}})
	const burn = "DO $$ BEGIN FOR i IN 1..%d LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"
	r.exec(fmt.Sprintf(burn, 500))
	r.exec("INSERT INTO bag VALUES (1)")
	r.expect("insert (1)")
	logged := r.count("SELECT xid::text::int FROM rowtide.changelog")

	restored := rigOn(t, server.NewDatabase(t), "main", "bag")
	psql(t, restored.db, r.dump("--no-owner"))
	restored.position, restored.options.Prune = r.position, always{}
	restored.open().expectStale(capture.Gap)
	// The old entry must not come back when the new cluster reaches its transaction id.
	restored.exec(fmt.Sprintf(burn, logged))
	restored.exec("BEGIN; INSERT INTO bag VALUES (2); PREPARE TRANSACTION 'p'")
	restored.expect()
	restored.exec("COMMIT PREPARED 'p'")
	restored.expect("insert (2)")
	restored.readUntil("all is pruned", emptied)

	bare := rigOn(t, server.NewDatabase(t), "main", "bag")
	psql(t, bare.db, r.dump("--no-owner", "--schema-only"))
	bare.exec("INSERT INTO bag VALUES (3)")
	bare.open().exec("INSERT INTO bag VALUES (4)")
	bare.expect("insert (4)")
}
