package logical

import (
	"slices"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/testserver"
)

func (c *consumer) expectFinding(phrase string) {
	c.Helper()
	health, err := c.source.Inspect(c.Context(), c.tables)
	must(c, err)
	if !slices.ContainsFunc(health.Findings, func(f capture.Finding) bool { return strings.Contains(f.Problem, phrase) && f.Fix != "" }) {
		c.Fatalf("got %+v, want %q", health.Findings, phrase)
	}
}

func TestRefusedTables(t *testing.T) {
	t.Parallel()
	const stored = `g int GENERATED ALWAYS AS (id) STORED`
	for name, test := range map[string]struct {
		from, to    int // server versions
		ddl, reason string
		// runnable reports that the fix is a statement.
		runnable bool
	}{
		"view":          {14, 99, `CREATE VIEW t AS SELECT 1 AS id`, "is a view", false},
		"unlogged":      {14, 99, `CREATE UNLOGGED TABLE t (id int PRIMARY KEY)`, "is unlogged", true},
		"generated key": {14, 17, `CREATE TABLE t (id int, ` + stored + ` PRIMARY KEY)`, `generated column "g"`, false},
		"virtual":       {18, 99, `CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, g int GENERATED ALWAYS AS (id) VIRTUAL)`, "could not be updated", false},
		"another's column list": {15, 99, `CREATE TABLE t (id int, v text); CREATE PUBLICATION theirs FOR TABLE t (id)`,
			"theirs has a column list", false},
		"another's generated columns": {18, 99, `CREATE TABLE t (id int, ` + stored + `); CREATE PUBLICATION theirs FOR TABLE t`,
			"theirs leaves out generated columns", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newConsumer(t, plain+`DROP TABLE t`)
			if version := c.db.Major(c.T); version < test.from || version > test.to {
				t.Skipf("PostgreSQL %d has no such case", version)
			}
			c.exec(test.ddl)
			c.describe("t")
			verdict := c.expectVerdict(capture.Refused, test.reason)
			equal(t, "Install fails for good", fault.IsPermanent(c.source.Install(t.Context(), c.tables)), true)
			equal(t, "publications of ours", c.text(`SELECT count(*) FROM pg_publication WHERE pubname <> 'theirs'`), "0")
			if test.runnable {
				c.exec(verdict.Fix)
				c.install()
				c.expectVerdict(capture.Ready)
				c.exec(`INSERT INTO t VALUES (1); UPDATE t SET id = 2`)
			}
		})
	}
}

func TestRightsAreGrantedFixByFix(t *testing.T) {
	t.Parallel()
	db := testserver.LogicalPostgres(t).NewDatabase(t)
	db.Exec(t, plain)
	role := db.NewRole(t)
	c := consumerOf(t, db, role.URL, Options{}, "t")
	for _, reason := range []string{"lacks the replication right", "does not own public.t", "may not create a publication"} {
		fix := c.expectVerdict(capture.Refused, reason).Fix
		db.SuperExec(t, strings.TrimPrefix(fix, "set admin_url to the table's owner, or "))
	}
	c.expectVerdict(capture.Installable)
	c.follow().expect()

	db.SuperExec(t, `ALTER ROLE `+role.Name+` NOREPLICATION`)
	c.expectChanged()
	c.expectVerdict(capture.Refused, "lacks the replication right")
	if err := c.source.Release(t.Context()); !fault.IsPermanent(err) || !strings.Contains(err.Error(), "pg_drop_replication_slot") {
		t.Fatalf("got %v", err)
	}
}

func TestOwnerInstallsForReader(t *testing.T) {
	t.Parallel()
	db := testserver.LogicalPostgres(t).NewDatabase(t)
	reader := db.NewRole(t)
	db.Exec(t, `CREATE TABLE t (n int); GRANT SELECT ON t TO `+reader.Name)
	db.SuperExec(t, `ALTER ROLE `+reader.Name+` REPLICATION`)
	c := consumerOf(t, db, reader.URL, Options{Admin: newPool(t, db.URL)}, "t")
	c.expectVerdict(capture.Installable)
	c.follow().exec(`INSERT INTO t VALUES (1)`)
	c.expect("insert t (1)")
	c.remove()
	c.expectNothingInstalled()
}

func TestNarrowPublicationOfDBA(t *testing.T) {
	t.Parallel()
	c := newConsumer(t, `CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t DEFAULT;
		CREATE PUBLICATION theirs FOR TABLE t WITH (publish = 'insert', publish_via_partition_root)`)
	c = consumerOf(t, c.db, c.db.URL, Options{Publication: "theirs"}, "t")
	c.exec(c.expectVerdict(capture.Refused, "leaves out inserts, updates").Fix)
	c.exec(c.expectVerdict(capture.Refused, "as their root").Fix)
	if c.db.Major(c.T) >= 15 {
		c.exec(`ALTER PUBLICATION theirs SET TABLE one WHERE (id > 5)`)
		c.exec(c.expectVerdict(capture.Refused, "row filter").Fix)
	}
	c.follow().exec(`INSERT INTO t VALUES (1)`)
	c.expect("insert t (1)")
}

func TestRefusedWALLevel(t *testing.T) {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t, testserver.Replication)
	db.Exec(t, plain)
	consumerOf(t, db, db.URL, Options{}, "t").expectVerdict(capture.Refused, "wal_level is replica", "SET wal_level = logical")
}

func TestRefusedServers(t *testing.T) {
	t.Parallel()
	c := ownServer(t, map[string]string{"max_replication_slots": "1", "max_wal_senders": "2", "synchronous_commit": "local"})
	standby := c.db.Server.NewStandby(t, testserver.PostgresOptions{})
	consumerOf(t, c.db, c.db.On(standby).URL, Options{}, "t").expectVerdict(capture.Refused, "is a standby", "primary's URL")
	must(t, standby.Close())

	c.install()
	other := consumerOf(t, c.db, c.db.URL, Options{Consumer: "other"}, "t")
	other.expectVerdict(capture.Refused, "no replication slot is free", "raise max_replication_slots")
	other.expectFinding("of another rowtide source")

	for range 2 {
		testserver.Eventually(t, "a sender is taken", func() error {
			w, err := c.source.(*source).connect(t.Context())
			if err == nil {
				t.Cleanup(func() { w.close(t.Context()) })
			}
			return err
		})
	}
	other.expectVerdict(capture.Refused, "no WAL sender is free", "raise max_wal_senders")
	c.expectVerdict(capture.Ready) // one that has its slot does not fall back

	c.db.SuperExec(t, `ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (a, *)'`)
	c.db.SuperExec(t, `SELECT pg_reload_conf()`)
	c.await(`SELECT current_setting('synchronous_standby_names') <> ''`, "true")
	c.pool.Reset()
	c.expectVerdict(capture.Refused, "commits would wait for it", "list the real standbys")
}

func TestOutageIsNoRefusal(t *testing.T) {
	t.Parallel()
	c := newConsumer(t, plain)
	proxy := testserver.NewProxy(t, c.db.Server.Addr)
	c = consumerOf(t, c.db, proxy.URL(c.db.URL), Options{}, "t").follow()
	proxy.Cut()
	c.exec(`INSERT INTO t VALUES (1, 'a')`)
	equal(t, "Read fails for good", fault.IsPermanent(c.readError()), false)
	if verdicts, err := c.source.Probe(t.Context(), c.tables); err == nil || fault.IsPermanent(err) {
		t.Fatalf("got %v, %v", verdicts, err)
	}
	proxy.Resume()
	c.pool.Reset()
	c.open()
	c.expect("insert t (1|a)")
}

// PgBouncer passes on replication connections from version 1.23.
func TestPoolerStreamsOrIsRefused(t *testing.T) {
	t.Parallel()
	c := newConsumer(t, plain)
	c = consumerOf(t, c.db, c.db.Server.NewPgBouncer(t).URL(c.db.URL), Options{}, "t")
	verdicts, err := c.source.Probe(t.Context(), c.tables)
	must(t, err)
	if verdicts[0].Readiness == capture.Refused {
		c.expectVerdict(capture.Refused, "pooler", "direct URL")
		return
	}
	c.follow().exec(`INSERT INTO t VALUES (1, 'a')`)
	c.expect("insert t (1|a)")
}
