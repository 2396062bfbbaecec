package poll

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for time to pass, so the default of one per core is too few.
	_ = flag.Set("test.parallel", "8") // the command line, parsed later, still wins
	testserver.Main(m)
}

const stampedTable = `
	CREATE TABLE t (id int PRIMARY KEY, v text, updated_at timestamptz DEFAULT now()) WITH (autovacuum_enabled = off);
	CREATE INDEX ON t (updated_at);`

// farBeyondOverlap is well past the margin, which is all the overlap that a rig has.
const farBeyondOverlap = 3 * margin

// rig polls one table as a role that may only SELECT, and keeps what arrives.
type rig struct {
	*testing.T
	db     *testserver.Database
	reader testserver.Role
	// These may be changed before open.
	url     string
	name    capture.Name
	key     []int
	options TableOptions
	limit   capture.Limit

	pool   *pgxpool.Pool
	stream capture.Stream
	last   capture.Batch
	// rows has the second column by the first, and deliveries counts repeats too.
	rows       map[string]string
	deliveries int
	stale      []capture.Stale
}

func newRig(t *testing.T, ddl string) *rig {
	t.Parallel()
	return rigOn(t, testserver.ReplicaPostgres(t), ddl)
}

func rigOn(t *testing.T, server *testserver.Postgres, ddl string) *rig {
	db := server.NewDatabase(t)
	reader := db.NewRole(t)
	db.Exec(t, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO "+reader.Name+
		"; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO "+reader.Name+"; "+ddl)
	r := &rig{T: t, db: db, reader: reader, url: reader.URL, name: capture.Name{Schema: "public", Table: "t"},
		options: TableOptions{Every: 50 * time.Millisecond}, limit: capture.Limit{Changes: 1000, Bytes: 1 << 20}, rows: map[string]string{}}
	t.Cleanup(r.close)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) exec(sql string) { r.Helper(); r.db.Exec(r.T, sql) }

// begin leaves a transaction open, as the owner, and returns a way to go on with it.
func (r *rig) begin(sql string) func(string) {
	conn := r.db.Connect(r.T)
	run := func(sql string) {
		r.Helper()
		_, err := conn.Exec(r.Context(), sql)
		r.must(err)
	}
	run("BEGIN; " + sql)
	return run
}

func (r *rig) source(consumer string) (capture.Source, []*capture.Table) {
	r.Helper()
	var err error
	if r.pool == nil {
		r.pool, err = pg.Open(r.url, 3)
		r.must(err)
	}
	admin, err := pg.Open(r.db.URL, 1)
	r.must(err)
	r.Cleanup(admin.Close)
	tables, err := catalog.Describe(r.Context(), r.pool, r.name)
	r.must(err)
	if r.key != nil {
		tables[0].Key, tables[0].KeyStrict = r.key, false
	}
	return New(Options{Pool: r.pool, Admin: admin, Consumer: consumer, Table: func(capture.Name) TableOptions { return r.options }}), tables
}

func (r *rig) probe() capture.Verdict {
	r.Helper()
	source, tables := r.source("test")
	verdicts, err := source.Probe(r.Context(), tables)
	r.must(err)
	return verdicts[0]
}

// open starts a Stream, on new connections, from the last Position if there is one.
func (r *rig) open() {
	r.Helper()
	r.close()
	source, tables := r.source("test")
	stream, err := source.Open(r.Context(), tables, r.last.Position)
	r.must(err)
	r.stream, r.last = stream, capture.Batch{Position: stream.Start()}
}

func (r *rig) close() {
	if r.stream != nil {
		r.must(r.stream.Close(context.Background()))
	}
	if r.pool != nil {
		r.pool.Close()
	}
	r.stream, r.pool = nil, nil
}

func (r *rig) read() {
	r.Helper()
	batch, err := r.stream.Read(r.Context(), r.limit)
	r.must(err)
	if len(batch.Changes) > 2*r.limit.Changes {
		r.Fatalf("a batch has %d changes under a limit of %d", len(batch.Changes), r.limit.Changes)
	}
	for _, change := range batch.Changes {
		if change.Op != capture.Read || !change.New.Whole() {
			r.Fatalf("got %v of %v, want whole reads only", change.Op, change.New)
		}
		r.rows[string(change.New[0].Text)] = string(change.New[1].Text)
	}
	r.last, r.deliveries, r.stale = batch, r.deliveries+len(batch.Changes), append(r.stale, batch.Stale...)
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(60 * time.Second); !done(); r.read() {
		if time.Now().After(deadline) {
			r.Fatalf("still waiting until %s, with %d rows and the position %s", what, len(r.rows), r.last.Position)
		}
	}
}

// pass reads until the Stream vouches for a moment that is d from now.
func (r *rig) pass(d time.Duration) {
	r.Helper()
	goal := time.Now().Add(d) // the server shares our clock
	r.until("the stream has caught up", func() bool {
		late, isLate := r.last.Late[r.name]
		return r.last.AsOf.After(goal) && (!isLate || late.After(goal))
	})
}

// expect catches up, and then wants exactly these rows, as "1=a 2=b", in so many deliveries.
func (r *rig) expect(want string, deliveries int) {
	r.Helper()
	r.pass(0)
	var got []string
	for _, key := range slices.Sorted(maps.Keys(r.rows)) {
		got = append(got, key+"="+r.rows[key])
	}
	if text := strings.Join(got, " "); text != want || r.deliveries != deliveries {
		r.Fatalf("got %q in %d deliveries, want %q in %d", text, r.deliveries, want, deliveries)
	}
}

// expectTable catches up, and then wants all that the table holds.
func (r *rig) expectTable() {
	r.Helper()
	r.pass(0)
	var id, v string
	want := map[string]string{}
	rows, _ := r.db.Connect(r.T).Query(r.Context(), "SELECT id::text, v::text FROM "+pg.Qualified(r.name))
	_, err := pgx.ForEachRow(rows, []any{&id, &v}, func() error { want[id] = v; return nil })
	r.must(err)
	if len(want) == 0 || !maps.Equal(r.rows, want) {
		r.Fatalf("the %d rows delivered differ from the table's %d", len(r.rows), len(want))
	}
}

func (r *rig) expectStale(cause capture.Cause) {
	r.Helper()
	r.until("the table is reported stale", func() bool { return len(r.stale) > 0 })
	if got := r.stale[0]; got.Cause != cause || got.Table != r.name || got.Reason == "" {
		r.Fatalf("got %+v, want cause %d", got, cause)
	}
	r.stale = nil
}

// disconnect closes the Stream and waits for the database's sessions to end, which reports their counters.
func (r *rig) disconnect() {
	major := r.db.Major(r.T) // asked first, since asking opens a session
	r.close()
	conn := testserver.Connect(r.T, r.db.Server.SuperURL("postgres"))
	testserver.Eventually(r.T, "all sessions end", func() error {
		var left int
		r.must(conn.QueryRow(r.Context(), "SELECT count(*) FROM pg_stat_activity WHERE datname = $1", r.db.Name).Scan(&left))
		if left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
	if major >= 15 {
		return
	}
	// PostgreSQL 14 serves counters from a file that may be half a second old.
	ended := time.Now()
	testserver.Eventually(r.T, "the counters are current", func() error {
		var current bool
		r.must(conn.QueryRow(r.Context(), `SELECT now() > $1::timestamptz + interval '1 second'`, ended).Scan(&current))
		if !current {
			return errors.New("they may predate the last session's end")
		}
		return nil
	})
}
