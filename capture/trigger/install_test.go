package trigger_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	_ "github.com/golang-migrate/migrate/v4/source/file"
	"golang.org/x/sync/errgroup"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
	"github.com/rowtide/rowtide/migrations"
)

func (r *rig) plan() []capture.Step {
	r.Helper()
	steps, err := r.source().Plan(r.Context(), r.tables())
	check(r, err)
	return steps
}

func (r *rig) expectSchema(want []byte) {
	r.Helper()
	if got := r.dump("--schema-only"); !bytes.Equal(got, want) {
		r.Fatalf("the schema is now\n%s\nwant\n%s", got, want)
	}
}

func TestConsumersShareAndRemoveOnlyTheirOwn(t *testing.T) {
	a := newRig(t, partitioned+"; CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE gone (); CREATE TABLE schema_migrations (version int)", "t", "u", "gone")
	a.db.SuperExec(t, "CREATE PUBLICATION everything FOR ALL TABLES")
	b, audit := rigOn(t, a.db, "b", "t"), rigOn(t, a.db, "audit", "t").recordRows()
	var group errgroup.Group
	for _, r := range []*rig{a, b} {
		tables := r.tables()
		group.Go(func() error { return r.source().Install(t.Context(), tables) })
	}
	check(t, group.Wait())
	if i := slices.IndexFunc(a.plan(), func(s capture.Step) bool { return !s.Done }); i >= 0 {
		t.Errorf("%s is not done", a.plan()[i].ID)
	}
	b.open().exec("INSERT INTO t VALUES (1, 'a'); DROP TABLE gone")
	if n := a.entries(); n != 1 {
		t.Errorf("one change made %d entries for two consumers", n)
	}
	audit.install().open().exec("UPDATE t SET v = 'b'")
	audit.expect("update (1|a) (1|b)")
	check(t, a.source().Install(t.Context(), nil))
	check(t, audit.source().Install(t.Context(), nil))
	if n := a.count("SELECT count(*) FROM pg_trigger WHERE tgrelid IN ('t'::regclass, 'u'::regclass)"); n != 2 {
		t.Errorf("%d triggers remain, want those of t", n)
	}
	b.exec("INSERT INTO t VALUES (2, 'c')")
	b.open().expectEqual()
	check(t, b.source().Install(t.Context(), nil))
	if n := a.count("SELECT count(*) FROM pg_namespace WHERE nspname = 'rowtide'"); n != 0 {
		t.Error("the schema outlived its last consumer")
	}
}

func TestRemovalRestoresTheSchema(t *testing.T) {
	r := newRig(t, partitioned+"; CREATE TABLE bag (n int)", "t", "bag")
	before := r.dump("--schema-only")
	r.install().open().exec("INSERT INTO t VALUES (1); SELECT rowtide.track('bag'); SELECT rowtide.untrack('bag')")
	r.expectEqual()
	check(t, r.source().Install(t.Context(), nil))
	r.expectSchema(before)
}

func TestRunTimeRoleThroughPgBouncer(t *testing.T) {
	r := newRig(t, plainTable, "t")
	reader, app, bouncer := r.db.NewRole(t), r.db.NewRole(t), r.db.Server.NewPgBouncer(t)
	r.exec("GRANT SELECT ON t TO " + reader.Name + "; GRANT ALL ON t TO " + app.Name +
		"; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO " + app.Name + "; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO " + app.Name)
	r.options.Pool, r.options.Prune = openPool(t, bouncer.URL(reader.URL)), always{}
	if v := r.verdict(); v.Readiness != capture.Refused || !strings.Contains(v.Fix, "admin_url") {
		t.Errorf("for a role that owns nothing the verdict is %+v", v)
	}
	check(t, r.source().Install(t.Context(), nil))
	check(t, r.source().Release(t.Context()))
	r.options.Admin = openPool(t, bouncer.URL(r.db.URL))
	r.install().options.Admin = nil

	writer := testserver.Connect(t, app.URL)
	r.open()
	run(t, writer, "INSERT INTO t VALUES (1, 'a')")
	r.expect("insert (1|a)")
	r.readUntil("all is pruned", emptied)
	check(t, r.source().Release(t.Context()))
	for url, statements := range map[string][]string{
		app.URL:    {"TABLE rowtide.changelog", "INSERT INTO rowtide.changelog_0 (id) VALUES (1)", "SELECT rowtide.prune('x', true)"},
		reader.URL: {"DELETE FROM rowtide.changelog_0", "SELECT rowtide.untrack('t', 'main')", "SELECT rowtide.append(1, 'I', 1, '', '', NULL, '')"},
	} {
		conn := testserver.Connect(t, url)
		for _, sql := range statements {
			if _, err := conn.Exec(t.Context(), sql); pg.Code(err) != "42501" {
				t.Errorf("%s as %s: %v", sql, conn.Config().User, err)
			}
		}
	}
}

func TestInstallDoesNotQueueWriters(t *testing.T) {
	r := newRig(t, plainTable, "t")
	long, tables, done := r.db.Connect(t), r.tables(), make(chan error, 1)
	run(t, long, "BEGIN; INSERT INTO t VALUES (1)")
	go func() { done <- r.source().Install(t.Context(), tables) }()
	testserver.Eventually(t, "the install waits", func() error {
		if r.count("SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted") == 0 {
			return errors.New("no lock is awaited")
		}
		return nil
	})
	r.exec("SET statement_timeout = '30s'; INSERT INTO t VALUES (2)")
	run(t, long, "COMMIT")
	check(t, <-done)
	if v := r.verdict(); v.Readiness != capture.Ready {
		t.Errorf("the verdict is %+v", v)
	}
}

func TestTransientLeavesNothing(t *testing.T) {
	r := newRig(t, plainTable, "t").install()
	before := r.dump()
	r.options.Transient, r.options.Prune = true, always{}
	r.open().expect()
	check(t, r.source().Install(t.Context(), nil))
	if r.open(); !bytes.Equal(r.dump(), before) {
		t.Error("the database changed")
	}
	r.exec("INSERT INTO t VALUES (1, 'a')")
	r.expect("insert (1|a)")
}

func TestViewsAreRefused(t *testing.T) {
	if v := newRig(t, "CREATE VIEW v AS SELECT 1 AS id", "v").verdict(); v.Readiness != capture.Refused {
		t.Errorf("the verdict is %+v", v)
	}
}

func TestGeneratedFiles(t *testing.T) {
	r := newRig(t, plainTable+`; CREATE TABLE "it's $$ odd" ("a'b""c" int PRIMARY KEY)`, "t")
	dir := t.TempDir()
	first, err := migrations.Generate(dir, r.plan())
	check(t, err)
	r.names = append(r.names, capture.Name{Schema: "public", Table: "it's $$ odd"})
	second, err := migrations.Generate(dir, r.plan())
	check(t, err)
	m, err := migrate.New("file://"+dir, strings.Replace(r.db.URL, "postgres", "pgx5", 1))
	check(t, err)
	defer m.Close()
	before := r.dump("--schema-only")

	check(t, m.Up())
	r.open().exec(`INSERT INTO t VALUES (1, 'a'); INSERT INTO "it's $$ odd" VALUES (2)`)
	r.expect("insert (1|a)", "insert (2)")
	if again, err := migrations.Generate(dir, r.plan()); err != nil || again != nil {
		t.Errorf("generating again wrote %q: %v", again, err)
	}
	check(t, m.Down())
	r.expectSchema(before)

	for _, path := range []string{first[0], second[0], first[0], second[1], first[1]} {
		script, err := os.ReadFile(path)
		check(t, err)
		psql(t, r.db, script)
	}
	r.expectSchema(before)
}

func TestGrantsTakeTurns(t *testing.T) {
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY)", "t").install()
	first, second := r.db.Connect(t), r.db.Connect(t)
	grant := "SELECT rowtide.grant_reader('" + r.db.NewRole(t).Name + "')"
	run(t, first, "BEGIN; "+grant)
	blocked := fmt.Sprintf("SELECT cardinality(pg_blocking_pids(%d))", second.PgConn().PID())
	var group errgroup.Group
	group.Go(func() error { return second.PgConn().Exec(t.Context(), grant).Close() })
	testserver.Eventually(t, "the second grant waits", func() error {
		if r.count(blocked) == 0 {
			return errors.New("it is not blocked")
		}
		return nil
	})
	run(t, first, "COMMIT")
	check(t, group.Wait())
}
