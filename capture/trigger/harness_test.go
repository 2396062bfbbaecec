package trigger_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/capture/trigger"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// rig is one consumer of a database, which keeps a copy of its tables as a sink would.
type rig struct {
	*testing.T
	db      *testserver.Database
	options trigger.Options
	names   []capture.Name
	limit   capture.Limit

	stream   capture.Stream
	position capture.Position
	copies   map[capture.Name]map[string][]string
	stale    []capture.Stale
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openPool(t testing.TB, url string) *pgxpool.Pool {
	pool, err := pg.Open(url, 3)
	check(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func run(t testing.TB, conn *pgx.Conn, sql string) {
	t.Helper()
	check(t, conn.PgConn().Exec(t.Context(), sql).Close())
}

// newRig runs ddl in a new database, and is set to follow the named tables of schema public.
func newRig(t *testing.T, ddl string, tables ...string) *rig {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	db.Exec(t, ddl)
	return rigOn(t, db, "main", tables...)
}

func rigOn(t *testing.T, db *testserver.Database, consumer string, tables ...string) *rig {
	r := &rig{
		T: t, db: db, options: trigger.Options{Pool: openPool(t, db.URL), Consumer: consumer},
		limit: capture.Limit{Changes: 5000, Bytes: 4 << 20}, copies: map[capture.Name]map[string][]string{},
	}
	for _, table := range tables {
		r.names = append(r.names, capture.Name{Schema: "public", Table: table})
	}
	return r
}

func (r *rig) recordRows() *rig {
	r.options.RecordRows = func(capture.Name) bool { return true }
	return r
}

// eachRecord runs a test with keys logged, and with rows.
func eachRecord(t *testing.T, ddl string, tables []string, test func(*rig)) {
	t.Parallel()
	t.Run("keys", func(t *testing.T) { test(newRig(t, ddl, tables...)) })
	t.Run("rows", func(t *testing.T) { test(newRig(t, ddl, tables...).recordRows()) })
}

func (r *rig) source() capture.Source { return trigger.New(r.options) }

func (r *rig) exec(sql string) { r.Helper(); r.db.Exec(r.T, sql) }

func (r *rig) count(sql string) int { r.Helper(); return testserver.Scalar[int](r.T, r.db, sql) }

func (r *rig) tables() []*capture.Table {
	r.Helper()
	tables, err := catalog.Describe(r.Context(), r.options.Pool, r.names...)
	check(r, err)
	return tables
}

func (r *rig) install() *rig {
	r.Helper()
	check(r, r.source().Install(r.Context(), r.tables()))
	return r
}

func (r *rig) verdict() capture.Verdict {
	r.Helper()
	verdicts, err := r.source().Probe(r.Context(), r.tables())
	check(r, err)
	return verdicts[0]
}

// open starts or resumes the stream.
func (r *rig) open() *rig {
	r.Helper()
	if r.stream != nil {
		check(r, r.stream.Close(r.Context()))
	}
	var err error
	r.stream, err = r.source().Open(r.Context(), r.tables(), r.position)
	check(r, err)
	r.position = r.stream.Start()
	return r
}

// read applies and acknowledges one batch, and resumes after a change to the catalog.
func (r *rig) read() capture.Batch {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	batch, err := r.stream.Read(ctx, r.limit)
	if errors.Is(err, capture.ErrChanged) {
		r.open()
		return capture.Batch{Partial: true}
	}
	check(r, err)
	for _, c := range batch.Changes {
		r.apply(c)
	}
	r.position, r.stale = batch.Position, append(r.stale, batch.Stale...)
	r.stream.Acknowledge(batch.Position)
	return batch
}

// drain returns all that is committed, one line for each change.
func (r *rig) drain() (lines []string) {
	r.Helper()
	now, err := pg.Now(r.Context(), r.options.Pool)
	check(r, err)
	for deadline := time.Now().Add(90 * time.Second); time.Now().Before(deadline); {
		batch := r.read()
		for _, c := range batch.Changes {
			lines = append(lines, strings.Join(strings.Fields(fmt.Sprint(c.Op, " ", show(c.Old), " ", show(c.New))), " "))
		}
		if batch.AsOf.After(now) && !batch.Partial {
			return lines
		}
	}
	r.Fatal("the stream did not catch up")
	return nil
}

func (r *rig) expect(want ...string) {
	r.Helper()
	if got := r.drain(); !slices.Equal(got, want) {
		r.Fatalf("got changes\n%q, want\n%q", got, want)
	}
}

// expectStale waits for a report with this cause, and forgets all reports.
func (r *rig) expectStale(cause capture.Cause) {
	r.Helper()
	testserver.Eventually(r.T, "the table is reported stale", func() error {
		if r.read(); !slices.ContainsFunc(r.stale, func(s capture.Stale) bool { return s.Cause == cause }) {
			return fmt.Errorf("reports are %v, want cause %d", r.stale, cause)
		}
		return nil
	})
	r.stale = nil
}

func show(row capture.Row) string {
	if row == nil {
		return ""
	}
	parts := make([]string, len(row))
	for i, v := range row {
		parts[i] = [...]string{capture.Unchanged: "?", capture.Null: "NULL", capture.Present: string(v.Text)}[v.State]
	}
	return "(" + strings.Join(parts, "|") + ")"
}

func (r *rig) apply(c capture.Change) {
	if r.copies[c.Table.Name] == nil || c.Op == capture.Truncate {
		r.copies[c.Table.Name] = map[string][]string{}
	}
	rows := r.copies[c.Table.Name]
	if len(c.Table.Key) > 0 {
		if c.Old != nil {
			delete(rows, c.Table.DescribeKey(c.Old))
		}
		if c.New != nil {
			rows[c.Table.DescribeKey(c.New)] = []string{show(c.New)}
		}
		return
	}
	if old := show(c.Old); c.Old != nil {
		if len(rows[old]) == 0 {
			r.Fatalf("%s removes %s, which the copy lacks", c.Op, old)
		}
		rows[old] = rows[old][1:]
	}
	if row := show(c.New); c.New != nil {
		rows[row] = append(rows[row], row)
	}
}

// expectEqual drains the stream, and compares the copy with a plain read of each table.
func (r *rig) expectEqual() {
	r.Helper()
	if r.drain(); len(r.stale) > 0 {
		r.Fatalf("tables were reported stale: %v", r.stale)
	}
	for _, table := range r.tables() {
		var got, want []string
		check(r, pg.Read(r.Context(), r.options.Pool, []*capture.Table{table}, func(tx *pg.Tx) error {
			result, err := tx.Select(r.Context(), table, pg.Query{})
			for _, found := range result.Rows {
				want = append(want, show(found.Row))
			}
			return err
		}))
		for _, rows := range r.copies[table.Name] {
			got = append(got, rows...)
		}
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			r.Fatalf("the copy of %s has %d rows %.600q, want %d rows %.600q", table.Name, len(got), fmt.Sprint(got), len(want), fmt.Sprint(want))
		}
	}
}

const plainTable = "CREATE TABLE t (id int PRIMARY KEY, v text)"
