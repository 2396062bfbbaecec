package logical

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for the server. A flag on the command line still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	testserver.Main(m)
}

// big is 12,800 characters that do not compress, so they are stored out of line.
const big = `(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 400) g)`

// consumer uses a Source as a pipeline does.
type consumer struct {
	*testing.T
	db       *testserver.Database
	pool     *pgxpool.Pool
	source   capture.Source
	tables   []*capture.Table
	stream   capture.Stream
	position capture.Position
	limit    capture.Limit
}

// newConsumer makes a database on the shared server and describes the named tables.
func newConsumer(t *testing.T, ddl string, names ...string) *consumer {
	t.Helper()
	db := testserver.LogicalPostgres(t).NewDatabase(t, testserver.Replication)
	db.Exec(t, ddl)
	return consumerOf(t, db, db.URL, Options{}, names...)
}

func consumerOf(t *testing.T, db *testserver.Database, url string, options Options, names ...string) *consumer {
	t.Helper()
	c := &consumer{T: t, db: db, pool: newPool(t, url), limit: capture.Limit{Changes: 1000, Bytes: 1 << 20}}
	if options.Pool = c.pool; options.Consumer == "" {
		options.Consumer = "default/shop"
	}
	c.source = New(options)
	c.describe(names...)
	t.Cleanup(c.close)
	return c
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pg.Open(url, 3)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// following is newConsumer, installed and opened.
func following(t *testing.T, ddl string, names ...string) *consumer {
	t.Helper()
	return newConsumer(t, ddl, names...).follow()
}

func (c *consumer) follow() *consumer {
	c.Helper()
	c.install()
	c.open()
	return c
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (c *consumer) exec(sql string) { c.Helper(); c.db.Exec(c.T, sql) }

func (c *consumer) text(sql string) string {
	c.Helper()
	return testserver.Scalar[string](c.T, c.db, "SELECT coalesce(("+sql+")::text, 'NULL')")
}

func (c *consumer) await(sql, want string) {
	c.Helper()
	testserver.Eventually(c.T, sql, func() error {
		if got := c.text(sql); got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	})
}

const ourSlots = " FROM pg_replication_slots WHERE database = current_database()"

func (c *consumer) publication() string { return pg.Ident(c.source.(*source).publicationName()) }

// describe takes names in schema public, or as schema/table.
func (c *consumer) describe(names ...string) {
	c.Helper()
	var qualified []capture.Name
	for _, name := range names {
		schema, table, found := strings.Cut(name, "/")
		if !found {
			schema, table = "public", name
		}
		qualified = append(qualified, capture.Name{Schema: schema, Table: table})
	}
	var err error
	c.tables, err = catalog.Describe(c.Context(), c.pool, qualified...)
	must(c, err)
}

// configureKey gives the first table another key than the catalog's.
func (c *consumer) configureKey(column string) {
	c.tables[0].Key, c.tables[0].KeyStrict = []int{c.tables[0].Column(column)}, false
}

// expectVerdict checks the first table's Verdict, whose reason and fix must hold the phrases.
func (c *consumer) expectVerdict(want capture.Readiness, phrases ...string) capture.Verdict {
	c.Helper()
	verdicts, err := c.source.Probe(c.Context(), c.tables)
	must(c, err)
	v := verdicts[0]
	if v.Readiness != want || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(v.Reason+"\n"+v.Fix, p) }) {
		c.Fatalf("got %+v, want readiness %d and %q", v, want, phrases)
	}
	return v
}

func (c *consumer) install() { c.Helper(); must(c, c.source.Install(c.Context(), c.tables)) }

func (c *consumer) open() {
	c.Helper()
	c.close()
	stream, err := c.source.Open(c.Context(), c.tables, c.position)
	must(c, err)
	c.stream, c.position = stream, stream.Start()
}

func (c *consumer) close() {
	if c.stream != nil {
		must(c, c.stream.Close(context.Background()))
		c.stream = nil
	}
}

func (c *consumer) read() capture.Batch {
	c.Helper()
	batch, err := c.stream.Read(c.Context(), c.limit)
	must(c, err)
	c.position = batch.Position
	c.stream.Acknowledge(batch.Position)
	return batch
}

// drain reads until AsOf has passed the present.
func (c *consumer) drain() (batches []capture.Batch) {
	c.Helper()
	now, err := pg.Now(c.Context(), c.pool)
	must(c, err)
	for deadline := time.Now().Add(90 * time.Second); time.Now().Before(deadline); {
		batch := c.read()
		if batches = append(batches, batch); batch.AsOf.After(now) {
			return batches
		}
	}
	c.Fatal("AsOf did not reach the present")
	return nil
}

// expect drains the stream and compares what it delivers.
func (c *consumer) expect(want ...string) {
	c.Helper()
	if got := render(c.drain()...); !slices.Equal(got, want) {
		c.Fatalf("got\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

// readError reads until the stream fails, and wants no change before that.
func (c *consumer) readError() error {
	c.Helper()
	for deadline := time.Now().Add(90 * time.Second); time.Now().Before(deadline); {
		batch, err := c.stream.Read(c.Context(), c.limit)
		if err != nil {
			return err
		}
		if c.position = batch.Position; len(batch.Changes) > 0 {
			c.Fatalf("got %q, want an error", render(batch))
		}
	}
	c.Fatal("the stream did not fail")
	return nil
}

func (c *consumer) expectChanged() {
	c.Helper()
	if err := c.readError(); !errors.Is(err, capture.ErrChanged) {
		c.Fatalf("got %v, want ErrChanged", err)
	}
	c.close()
}

func render(batches ...capture.Batch) (lines []string) {
	for _, batch := range batches {
		for _, change := range batch.Changes {
			lines = append(lines, change.Op.String()+" "+change.Table.Name.Table+renderRow(change.Old)+renderRow(change.New))
		}
		for _, stale := range batch.Stale {
			lines = append(lines, [...]string{"", "removed ", "changed ", "gap "}[stale.Cause]+stale.Table.Table)
		}
	}
	return lines
}

// renderRow shows an Unchanged value as ?, and a long one as its length.
func renderRow(row capture.Row) string {
	if row == nil {
		return ""
	}
	values := make([]string, len(row))
	for i, value := range row {
		values[i] = [...]string{"?", "NULL", string(value.Text)}[value.State]
		if len(value.Text) > 100 {
			values[i] = fmt.Sprintf("#%d", len(value.Text))
		}
	}
	return " (" + strings.Join(values, "|") + ")"
}
