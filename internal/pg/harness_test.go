package pg_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

var roomy = capture.Limit{Changes: 1000, Bytes: 1 << 20}

// fixture reads a database as a role that may only SELECT.
type fixture struct {
	*testing.T
	db     *testserver.Database
	reader testserver.Role
	pool   *pgxpool.Pool
}

func newFixture(t *testing.T, ddl string, options ...testserver.DatabaseOption) *fixture {
	t.Parallel()
	db := testserver.ReplicaPostgres(t).NewDatabase(t, options...)
	f := &fixture{T: t, db: db, reader: db.NewRole(t)}
	db.Exec(t, "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO "+f.reader.Name+
		"; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO "+f.reader.Name+"; "+ddl)
	f.connect(f.reader.URL)
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) connect(url string) {
	pool, err := pg.Open(url, 2)
	f.must(err)
	f.pool = pool
	f.Cleanup(pool.Close)
}

// table describes a table of the public schema, with the given key if there is one.
func (f *fixture) table(name string, key ...int) *capture.Table {
	f.Helper()
	tables, err := catalog.Describe(f.Context(), f.pool, capture.Name{Schema: "public", Table: name})
	f.must(err)
	if key != nil {
		tables[0].Key, tables[0].KeyStrict = key, false
	}
	return tables[0]
}

func (f *fixture) read(table *capture.Table, fn func(*pg.Tx) error) error {
	return pg.Read(f.Context(), f.pool, []*capture.Table{table}, fn)
}

// walk reads a table with a transaction for each page.
func (f *fixture) walk(table *capture.Table, limit capture.Limit) (rows []capture.Row, err error) {
	for walk := (pg.Walk{}); !walk.Done && err == nil; {
		err = f.read(table, func(tx *pg.Tx) error {
			page, next, err := tx.Page(f.Context(), table, walk, limit)
			for _, found := range page {
				rows = append(rows, found.Row)
			}
			walk = next
			return err
		})
		if len(rows) > 100_000 {
			f.Fatal("the walk goes round in circles")
		}
	}
	return rows, err
}

// expect wants a table's rows, in key order, as "1|a 2|b".
func (f *fixture) expect(table *capture.Table, want string) {
	f.Helper()
	rows, err := f.walk(table, roomy)
	if f.must(err); show(rows...) != want {
		f.Errorf("got  %s\nwant %s", show(rows...), want)
	}
}

func show(rows ...capture.Row) string {
	lines := make([]string, len(rows))
	for i, row := range rows {
		texts := make([]string, len(row))
		for n, value := range row {
			texts[n] = [...]string{capture.Unchanged: "?", capture.Null: "NULL", capture.Present: string(value.Text)}[value.State]
		}
		lines[i] = strings.Join(texts, "|")
	}
	return strings.Join(lines, " ")
}
