package document_test

import (
	"flag"
	"os"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, can name another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		os.Exit(2)
	}
	testserver.Main(m)
}

// newDatabase has the extensions and types that the tests use, and settings
// that would spoil the text if they were not overridden.
func newDatabase(t *testing.T) *testserver.Database {
	db := testserver.ReplicaPostgres(t).NewDatabase(t)
	db.SuperExec(t, `CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION vector`)
	db.Exec(t, `
		CREATE TYPE mood AS ENUM ('sad', '$ok');
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE TYPE item AS (n int, "$a.b" text[]);
		CREATE DOMAIN boxed AS item;
		CREATE DOMAIN list AS int[];
		CREATE TYPE nothing AS ();
		CREATE TYPE textrange AS RANGE (subtype = text);
		ALTER ROLE CURRENT_USER SET bytea_output = escape;
		ALTER ROLE CURRENT_USER SET DateStyle = 'SQL,DMY';
		ALTER ROLE CURRENT_USER SET TimeZone = 'Asia/Kolkata';
		ALTER ROLE CURRENT_USER SET extra_float_digits = -3`)
	return db
}

type failer interface {
	Helper()
	Fatal(...any)
}

func ok(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open describes a table, and returns a function that reads all its rows.
func open(t *testing.T, db *testserver.Database, name string) (*capture.Table, func(failer) []capture.Row) {
	pool, err := pg.Open(db.URL, 1)
	ok(t, err)
	t.Cleanup(pool.Close)
	tables, err := catalog.Describe(t.Context(), pool, capture.Name{Schema: "public", Table: name})
	ok(t, err)
	return tables[0], func(f failer) (rows []capture.Row) {
		ok(f, pg.Read(t.Context(), pool, tables, func(tx *pg.Tx) error {
			result, err := tx.Select(t.Context(), tables[0], pg.Query{})
			for _, found := range result.Rows {
				rows = append(rows, found.Row)
			}
			return err
		}))
		return rows
	}
}

func compile(t failer, table *capture.Table, o document.Options) *document.Codec {
	t.Helper()
	codec, err := document.Compile(table, o)
	ok(t, err)
	return codec
}

// parse reads relaxed Extended JSON.
func parse(t failer, text string) (doc bson.Raw) {
	t.Helper()
	ok(t, bson.UnmarshalExtJSON([]byte(text), false, &doc))
	return doc
}

var (
	intType  = &capture.Type{Kind: capture.Int32, Name: "integer"}
	textType = &capture.Type{Kind: capture.Text, Name: "text"}
)

// textTable has text columns of the given names.
func textTable(key []int, names ...string) *capture.Table {
	table := &capture.Table{Key: key}
	for _, name := range names {
		table.Columns = append(table.Columns, capture.Column{Name: name, Type: textType})
	}
	return table
}

func tableOf(key []int, types ...*capture.Type) *capture.Table {
	table := &capture.Table{Key: key}
	for i, t := range types {
		table.Columns = append(table.Columns, capture.Column{Name: string(rune('a' + i)), Type: t})
	}
	return table
}

const null, unchanged = "\x00null", "\x00unchanged"

func rowOf(texts ...string) capture.Row {
	row := make(capture.Row, len(texts))
	for i, text := range texts {
		if text == null {
			row[i].State = capture.Null
		} else if text != unchanged {
			row[i] = capture.Value{Text: []byte(text), State: capture.Present}
		}
	}
	return row
}

// convert returns the BSON value of one column's text.
func convert(typ *capture.Type, text string) (bson.RawValue, error) {
	codec, err := document.Compile(tableOf(nil, typ), document.Options{})
	if err != nil {
		return bson.RawValue{}, err
	}
	doc, err := codec.AppendFields(nil, capture.Row{{Text: []byte(text), State: capture.Present}})
	if err != nil {
		return bson.RawValue{}, err
	}
	return bson.Raw(doc).LookupErr("a")
}
