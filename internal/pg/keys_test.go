package pg_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/capture/catalog"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

// lookup shows the row, or "gone", for each value of a one-column key.
func (f *fixture) lookup(table *capture.Table, texts ...string) string {
	f.Helper()
	var (
		keys  []capture.Row
		shown []string
	)
	for _, text := range texts {
		keys = append(keys, pg.KeyRow(table, []string{text}))
	}
	f.must(f.read(table, func(tx *pg.Tx) error {
		answer, err := tx.Lookup(f.Context(), table, keys, 1<<20)
		for _, found := range answer.Rows {
			if shown = append(shown, show(found.Row)); found.Row == nil {
				shown[len(shown)-1] = "gone"
			}
		}
		return err
	}))
	return strings.Join(shown, " ")
}

func TestKeysOfAnyType(t *testing.T) {
	f := newFixture(t, `CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE EXTENSION ltree SCHEMA ext; CREATE EXTENSION hstore SCHEMA ext;
		CREATE TYPE mood AS ENUM ('z', 'm', 'a'); CREATE DOMAIN feeling AS mood; CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE TYPE pair AS (a int, b text); CREATE DOMAIN list AS int[]`)
	icu := testserver.Scalar[bool](t, f.db, "SELECT EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')")
	if icu {
		f.db.Exec(t, "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
	}
	const texts = `'a' 'B' 'c' 'D' '' 'NULL' 'x,y' '"\{' 'é'`
	n, owner := 0, f.db.Connect(t)
	for typeName, values := range map[string]string{
		"text": texts, `text COLLATE "en-x-icu"`: texts, "text COLLATE caseless": texts, "varchar(5)": texts, "char(5)": texts,
		"name": texts, "ext.citext": texts, `"char"`: "'a' 'B' 'c'", "ext.ltree": "'a.b' 'a' 'B'", "ext.hstore": "'a=>1' 'b=>NULL' ''",
		"bigint": "-9223372036854775808 0 9007199254740993", "numeric": "'NaN' 1.50 '-Infinity' 1e50", "numeric(6,2)": "1 2.5 3",
		"real": "1.1 'NaN' '-0' 'Infinity'", "float8": "0.1 0.30000000000000004 0.3", "money": "-1.5 1000 0", "bool": "true false",
		"timestamptz": "'-infinity' '2024-01-01T00:00:00.000001Z' '2024-01-01T00:00:00.000002Z' '0044-03-15BC'",
		"date":        "'infinity' '20000-01-01' '2024-02-03'", "interval": "'-1day' '1month' '1.5s'", "timetz": "'01:00+02' '01:00+03' '02:00+00'",
		"uuid": "gen_random_uuid() gen_random_uuid() gen_random_uuid()", "bytea": `'\x00' '' '\x5c22'`, "bit(3)": "'001' '010' '100'",
		"inet": "'10.0.0.1' '10.0.0.1/8' '::1'", "cidr": "'10/8' '10.0.0.1' '::1'", "mood": "'a' 'm' 'z'", "feeling": "'a' 'm' 'z'", "positive": "1 10 2",
		"int[]": "'{}' '{1,NULL}' '{{1},{2}}' '[5:5]={1}'", "list": "'{}' '{1}' '{1,2}'", "varchar[]": "'{a}' '{B}' '{}'", "ext.citext[]": "'{a}' '{B}' '{c}'",
		"pair": "'(1,a)' '(1,)' '(,)' '(2,b)'", "int4range": "'empty' '[1,)' '[1,5)'", "int4multirange": "'{}' '{[1,2),[4,5)}' '{[1,3)}'",
		"jsonb": `'{"a":1}' 'null' '[1]' '"x"'`, "json": `'{"a":1}' 'null' '[1]'`, "point": "'(1,2)' '(1,3)' '(0,9)'",
		"box": "'(1,1),(0,0)' '(2,2),(1,1)' '(3,3),(0,0)'", "regclass": "'pg_class' 'pair' 'pg_type'",
	} {
		if !icu && strings.Contains(typeName, "COLLATE") {
			t.Logf("not tried, as this server was built without ICU: %s", typeName)
			continue
		}
		n++
		name, list := fmt.Sprint("t", n), strings.Fields(values)
		_, err := owner.Exec(t.Context(), fmt.Sprintf("CREATE TABLE %[1]s (k %[2]s, n int DEFAULT 1); INSERT INTO %[1]s VALUES (%[3]s)",
			name, typeName, strings.Join(list, "), (")))
		f.must(err)
		table := f.table(name)
		for _, key := range [][]int{{0}, {1, 0}, {0, 1}} {
			table.Key = key
			rows, err := f.walk(table, capture.Limit{Changes: 1, Bytes: 1000})
			seen := map[string]bool{}
			for _, row := range rows {
				seen[show(row)] = true
			}
			if err != nil || len(rows) != len(list) || len(seen) != len(list) {
				t.Errorf("%s, key %v: walked %s, %v; want %s", typeName, key, show(rows...), err, values)
				continue
			}
			changes, _, err := pg.Refresh(t.Context(), f.pool, table, rows, 1<<20)
			if !slices.EqualFunc(changes, rows, func(c capture.Change, row capture.Row) bool { return show(c.New) == show(row) }) {
				t.Errorf("%s, key %v: looking up %s gave %d other changes, %v", typeName, key, show(rows...), len(changes), err)
			}
		}
	}
}

func TestKeysThatAreGoneOrRespelled(t *testing.T) {
	f := newFixture(t, threeRows+"CREATE TABLE n (id numeric PRIMARY KEY); INSERT INTO n VALUES (1.00)")
	if got := f.lookup(f.table("t"), "2", "x", "99999999999", "4", "2", "1); DROP TABLE t", "\x00"); got != "2|2 gone gone gone 2|2 gone gone" {
		t.Errorf("got %s", got)
	}
	table := f.table("n")
	changes, _, err := pg.Refresh(t.Context(), f.pool, table, []capture.Row{pg.KeyRow(table, []string{"1.0"})}, 100)
	if f.must(err); len(changes) != 2 || show(changes[0].Old) != "1.0" || show(changes[1].New) != "1.00" {
		t.Errorf("got %+v, want 1.0 deleted and then 1.00 read", changes)
	}
}

func TestConfiguredKeyMustBeAKey(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id numeric, v int)")
	for values, want := range map[string]string{
		"(1), (2), (2), (3)": "several rows", "(1), (2.0), (2.00), (3)": "several rows", "(1), (NULL)": "never NULL",
	} {
		f.db.Exec(t, "TRUNCATE t; INSERT INTO t VALUES "+values)
		for _, size := range []int{1, 2, 100} {
			rows, err := f.walk(f.table("t", 0), capture.Limit{Changes: size, Bytes: 1000})
			if !fault.IsPermanent(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s in pages of %d: got %s and %v, want %q", values, size, show(rows...), err, want)
			}
		}
	}
}

func TestWideRowsKeepToTheLimit(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, repeat('x', 10000) FROM generate_series(1, 50) n")
	table, limit := f.table("t"), capture.Limit{Changes: 1000, Bytes: 25_000}
	rows, err := f.walk(table, limit)
	if f.must(err); len(rows) != 50 {
		t.Fatalf("walked %d rows, want 50", len(rows))
	}
	if _, n, err := pg.Refresh(t.Context(), f.pool, table, rows, limit.Bytes); err != nil || n < 1 || n > 6 {
		t.Errorf("looked up %d rows of 10 kB under a limit of 25 kB: %v", n, err)
	}
	scanned := 0
	f.must(f.read(table, func(tx *pg.Tx) error {
		return tx.Scan(t.Context(), table, limit, func(part []pg.Found) error { scanned += len(part); return nil })
	}))
	if scanned != 50 {
		t.Errorf("scanned %d rows, want 50", scanned)
	}
}

func TestOddNamesAndHeirs(t *testing.T) {
	f := newFixture(t, `CREATE SCHEMA "My S"; CREATE TABLE "My S"."Or""der.s" ("select" int, "Id" int, t text, "$1" int, PRIMARY KEY ("Id", "select"));
		INSERT INTO "My S"."Or""der.s" VALUES (1, 2, 'b'), (2, 1, 'a');
		CREATE TABLE heir () INHERITS ("My S"."Or""der.s"); INSERT INTO heir VALUES (3, 3)`)
	tables, err := catalog.Describe(t.Context(), f.pool, capture.Name{Schema: "My S", Table: `Or"der.s`})
	f.must(err)
	rows, err := f.walk(tables[0], capture.Limit{Changes: 1, Bytes: 100})
	if f.must(err); show(rows...) != "2|1|a|NULL 1|2|b|NULL" {
		t.Errorf("got %s", show(rows...))
	}
}
