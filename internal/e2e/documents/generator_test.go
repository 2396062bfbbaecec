package documents_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// generator makes SQL whose outcome depends on no server's state or order of rows.
type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

type randomType struct {
	name string
	// value returns an SQL expression.
	value func(generator) string
}

func oneOf(name string, texts ...string) randomType {
	return randomType{name, func(g generator) string { return quote(pick(g, texts...)) }}
}

func (g generator) text() string {
	var text strings.Builder
	for range g.IntN(5) {
		text.WriteString(pick(g, "a", "Z", " ", ",", `"`, "'", `\`, "(", ")", "{", "}", "\n", "\t", "$x", ".", "NULL", "é", "🌊"))
	}
	return quote(text.String())
}

func (g generator) moment() string {
	return quote(fmt.Sprintf("%04d-%02d-%02d 23:59:59.%06d+00%s", 1+g.IntN(4000), 1+g.IntN(12), 1+g.IntN(28), g.IntN(1e6), pick(g, "", "", " BC")))
}

func (g generator) json(depth int) string {
	if depth == 0 {
		return pick(g, "null", "true", "1.0", "-0", "1e400", "0.1", "3000000000", "9007199254740993", `"$x"`, `"\u00e9\n"`, "[]", "{}")
	}
	a, b := g.json(g.IntN(depth)), g.json(g.IntN(depth))
	return pick(g, "["+a+", "+b+"]", `{"b": `+a+`, `+pick(g, `"$date"`, `"a.b"`, `""`, `"b"`)+`: `+b+`}`, a)
}

var randomTypes = []randomType{
	{"text", generator.text}, {"citext", generator.text}, {"char(24)", generator.text},
	{"text", func(g generator) string { return g.text() + " || " + big }},
	{"bytea", func(g generator) string { return "convert_to(" + g.text() + ", 'UTF8')" }},
	{"bigint", func(g generator) string { return quote(strconv.FormatInt(int64(g.Uint64())>>g.IntN(64), 10)) }},
	{"float8", func(g generator) string { return quote(fmt.Sprint(math.Float64frombits(g.Uint64()))) }},
	{"real", func(g generator) string { return quote(fmt.Sprint(math.Float32frombits(g.Uint32()))) }},
	{"numeric", func(g generator) string {
		return quote(fmt.Sprintf("%d.%de%d", g.Int64()>>g.IntN(64), g.Int64()>>g.IntN(64), g.IntN(40)-20))
	}},
	{"timestamptz", generator.moment}, {"timestamp", generator.moment}, {"date", generator.moment},
	{"tstzrange", func(g generator) string { return "tstzrange(" + g.moment() + ", NULL)" }},
	{"json", func(g generator) string { return quote(g.json(3)) }},
	{"jsonb", func(g generator) string { return quote(g.json(3)) }},
	{"uuid", func(g generator) string { return "md5(" + g.text() + ")" }},
	{"hstore", func(g generator) string { return "hstore(" + g.text() + ", " + g.text() + ")" }},
	{"checked", func(g generator) string { return "ROW(" + g.text() + ", '{1,NULL}', " + g.moment() + ")::parcel" }},
	oneOf("boolean", "t", "f"), oneOf("smallint", "-32768", "0"), oneOf("oid", "4294967295"), oneOf("positive", "1", "2147483647"),
	oneOf("money", "-0.01", "1234567.89"), oneOf("mood", "sad", "so, so", "NULL"), oneOf("vector(2)", "[1.1,-0]", "[1e-30,3.1415927]"),
	oneOf("interval", "P-1Y2M-3DT4.000005S", "PT0S"), oneOf("timetz", "24:00+05:30"), oneOf("int4multirange", "{}", "{[1,3),[5,)}"),
	oneOf("box", "(0.30000000000000004,1),(0,0)"), oneOf("inet", "192.0.2.1", "::1/64"), oneOf("varbit", "", "101"), oneOf("tsvector", "a:1 'b c'"),
}

// column returns a type, or an array of it, whose values may be NULL.
func (g generator) column() randomType {
	base := pick(g, randomTypes...)
	element := func(g generator) string {
		if g.IntN(6) == 0 {
			return "NULL::" + base.name
		}
		return "(" + base.value(g) + ")::" + base.name
	}
	if g.IntN(3) > 0 {
		return randomType{base.name, element}
	}
	return randomType{base.name + "[]", func(g generator) string {
		a, b := element(g), element(g)
		return pick(g, "NULL", "'{}'", "ARRAY["+a+", "+b+"]", "ARRAY[["+a+"], ["+b+"]]") + "::" + base.name + "[]"
	}}
}

// randomTable has the columns k, tag, and c0 onwards. If it has a key, k is unique.
type randomTable struct {
	name, create string
	columns      []randomType
	keyed        bool
}

const randomKeys = 12

func (g generator) table(i int) randomTable {
	keys := []string{", PRIMARY KEY (k)", ", PRIMARY KEY (tag, k)", ", PRIMARY KEY (k) DEFERRABLE", ", UNIQUE (k)", ""}
	key := keys[i%len(keys)]
	t := randomTable{name: fmt.Sprint("t", i), keyed: key != ""}
	t.create = "CREATE TABLE " + t.name + " (k int NOT NULL, tag text NOT NULL"
	for c := range 2 + g.IntN(8) {
		t.columns = append(t.columns, g.column())
		t.create += fmt.Sprintf(", c%d %s", c, t.columns[c].name)
	}
	t.create += key + ")"
	if g.IntN(4) == 0 {
		t.create += fmt.Sprintf(` PARTITION BY RANGE (k);
			CREATE TABLE %s_low PARTITION OF %[1]s FOR VALUES FROM (0) TO (5); CREATE TABLE %[1]s_rest PARTITION OF %[1]s DEFAULT`, t.name)
	}
	return t
}

func (g generator) insert(t randomTable) string {
	k := g.IntN(randomKeys)
	row := []string{strconv.Itoa(k), g.text()}
	for _, column := range t.columns {
		row = append(row, column.value(g))
	}
	sql := fmt.Sprintf("INSERT INTO %s SELECT %s", t.name, strings.Join(row, ", "))
	if t.keyed {
		return sql + fmt.Sprintf(" WHERE NOT EXISTS (SELECT FROM %s WHERE k = %d)", t.name, k)
	}
	return sql + fmt.Sprintf(" FROM generate_series(0, %d)", g.IntN(3))
}

func (g generator) statement(t randomTable) string {
	k, c := g.IntN(randomKeys), g.IntN(len(t.columns))
	switch n := g.IntN(60); {
	case n == 0:
		return "TRUNCATE " + t.name
	case n < 25:
		return g.insert(t)
	case n < 42:
		return fmt.Sprintf("UPDATE %s SET c%d = %s WHERE k %% 3 = %d", t.name, c, t.columns[c].value(g), k%3)
	case n < 46:
		return fmt.Sprintf("UPDATE %s SET tag = %s WHERE k = %d", t.name, g.text(), k)
	case n < 54:
		return fmt.Sprintf("UPDATE %s SET k = %d WHERE k = %d AND NOT EXISTS (SELECT FROM %[1]s WHERE k = %[2]d)", t.name, g.IntN(randomKeys), k)
	}
	return fmt.Sprintf("DELETE FROM %s WHERE k = %d", t.name, k)
}

func (g generator) transaction(tables []randomTable) string {
	sql := "BEGIN; "
	for range 1 + g.IntN(6) {
		statement := g.statement(pick(g, tables...)) + "; "
		if g.IntN(10) == 0 {
			statement = "SAVEPOINT s; " + statement + "ROLLBACK TO s; "
		}
		sql += statement
	}
	return sql + pick(g, "COMMIT", "COMMIT", "COMMIT", "COMMIT", "ROLLBACK")
}
