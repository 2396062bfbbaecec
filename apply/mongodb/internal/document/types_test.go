package document_test

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/testserver"
)

func decimal(text string) bson.Decimal128 {
	d, err := bson.ParseDecimal128(text)
	if err != nil {
		panic(err)
	}
	return d
}

func object(pairs ...any) bson.D {
	d := bson.D{}
	for i := 0; i < len(pairs); i += 2 {
		d = append(d, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
	}
	return d
}

func span(lower, upper any, bounds string) bson.D {
	return object("lower", lower, "upper", upper, "bounds", bounds)
}

func nestedText(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func nestedArray(depth int) bson.A {
	if depth == 1 {
		return bson.A{}
	}
	return bson.A{nestedArray(depth - 1)}
}

var (
	fiftyDigits = strings.Repeat("1234567891", 5)
	nan         = math.Float64frombits(0x7ff8 << 48)
	newYear2024 = bson.DateTime(1704067200000)
)

// A Go int is an int32 if it fits.
var typeCases = []struct {
	typ, input string
	want       any
}{
	{"boolean", "true", true},
	{"boolean", "false", false},
	{"smallint", "-32768", -32768},
	{"integer", "2147483647", 2147483647},
	{"bigint", "1", int64(1)},
	{"bigint", "-9223372036854775808", int64(math.MinInt64)},
	{"oid", "4294967295", int64(4294967295)},
	{"real", "1.1", 1.1},
	{"real", "NaN", nan},
	{"float8", "0.30000000000000004", 0.30000000000000004},
	{"float8", "-0", math.Copysign(0, -1)},
	{"float8", "Infinity", math.Inf(1)},
	{"float8", "-Infinity", math.Inf(-1)},
	{"numeric", "9.50", decimal("9.50")},
	{"numeric", "0.000", decimal("0.000")},
	{"numeric", "NaN", decimal("NaN")},
	{"numeric", "Infinity", decimal("Infinity")},
	{"numeric", "-Infinity", decimal("-Infinity")},
	{"numeric", "-" + fiftyDigits[:34], decimal("-" + fiftyDigits[:34])},
	{"numeric", fiftyDigits[:35], fiftyDigits[:35]},
	{"numeric", fiftyDigits, fiftyDigits},
	{"numeric(50,40)", "1.5", decimal("1.5" + strings.Repeat("0", 32))},
	{"numeric", "1e6144", decimal("1" + strings.Repeat("0", 33) + "E6111")},
	{"numeric", "1e7000", "1" + strings.Repeat("0", 7000)},
	{"numeric", "1e-6177", "0." + strings.Repeat("0", 6176) + "1"},
	{"money", "-1234.56", decimal("-1234.56")},
	{"money", null, nil},
	{"text", "$c", "$c"},
	{"text", "", ""},
	{"varchar(9)", "é😀", "é😀"},
	{"char(4)", "ab", "ab  "},
	{"citext", "MiXed", "MiXed"},
	{"mood", "$ok", "$ok"},
	{"bytea", `\x00ff5c`, bson.Binary{Data: []byte{0, 0xff, 0x5c}}},
	{"bytea", ``, bson.Binary{}},
	{"uuid", "30313233-3435-3637-3839-616263646566", bson.Binary{Subtype: 4, Data: []byte("0123456789abcdef")}},
	{"timestamptz", "2024-01-01 02:00:00.000999+02", newYear2024},
	{"timestamp", "1969-12-31 23:59:59.999999", bson.DateTime(-1)},
	{"timestamp", "-infinity", "-infinity"},
	{"timestamptz", "0044-03-15 00:00+00 BC", bson.DateTime(-63517824000000)},
	{"timestamp", "20000-01-01", bson.DateTime(568971820800000)},
	{"date", "2024-01-01", newYear2024},
	{"date", "0044-03-15 BC", bson.DateTime(-63517824000000)},
	{"date", "infinity", "infinity"},
	{"interval", "1 year 2 months 3 days 4 hours", "P1Y2M3DT4H"},
	{"jsonb", `{"a":9007199254740993,"b":1e400}`, object("a", int64(9007199254740993), "b", decimal("1"+strings.Repeat("0", 33)+"E367"))},
	{"jsonb", `{"x.y":1,"$set":2,"":3}`, object("", 3, "x.y", 1, "$set", 2)},
	{"jsonb", `{"$date":"2024-01-01T00:00:00Z"}`, object("$date", "2024-01-01T00:00:00Z")},
	{"jsonb", `{"$id":1,"$ref":2}`, object("$id", 1, "$ref", 2)},
	{"jsonb", `null`, nil},
	{"jsonb", `"$c"`, "$c"},
	{"json", ` {"b": [true, false, null], "a": {}} `, object("b", bson.A{true, false, nil}, "a", object())},
	{"json", `[1.0, 1e2, -0, 2147483648, 0.1, 1e19, 9223372036854775808, 0.10000000000000001, 1e7000, 1e99999999999]`,
		bson.A{1, 100, 0, int64(2147483648), 0.1, 1e19, decimal("9223372036854775808"), decimal("0.10000000000000001"), "1e7000", "1e99999999999"}},
	{"json", `{"a":"\u0000\ud83d\ude00\n\/"}`, object("a", "\x00😀\n/")},
	{"json", `{"\u0000":1}`, `{"\u0000":1}`},
	{"json", `[{"a":1,"b":2,"\u0061":3}]`, `[{"a":1,"b":2,"\u0061":3}]`},
	{"json", `["\ud800"]`, `["\ud800"]`},
	{"jsonb", nestedText(90), nestedArray(90)},
	{"jsonb", nestedText(91), nestedText(91)},
	{"text[]", `[5:6]={x,y}`, bson.A{"x", "y"}},
	{"text[]", `{{p,q},{r,NULL}}`, bson.A{bson.A{"p", "q"}, bson.A{"r", nil}}},
	{"text[]", `{"NULL",NULL,"","u,v"}`, bson.A{"NULL", nil, "", "u,v"}},
	{"int[]", `{}`, bson.A{}},
	{"box[]", `{(1,1),(0,0);(3,3),(2,2)}`, bson.A{"(1,1),(0,0)", "(3,3),(2,2)"}},
	{"citext[]", `{A,b}`, bson.A{"A", "b"}},
	{"bytea[]", `{"\\x01"}`, bson.A{[]byte{1}}},
	{"money[]", `{1000}`, bson.A{decimal("1000.00")}},
	{"jsonb[]", `{"{\"a\": 1}"}`, bson.A{object("a", 1)}},
	{"list[]", `{"{1}","{2,3}"}`, bson.A{bson.A{1}, bson.A{2, 3}}},
	{"positive", "7", 7},
	{"item", `(1,"{a,""b c""}")`, object("n", 1, "$a.b", bson.A{"a", "b c"})},
	{"boxed[]", `{"(,)",NULL,"(2,{})"}`, bson.A{object("n", nil, "$a.b", nil), nil, object("n", 2, "$a.b", bson.A{})}},
	{"nothing", `()`, object()},
	{"hstore", `a.b=>NULL, $k=>"v\"", ""=>""`, object("", "", "$k", `v"`, "a.b", nil)},
	{"int4range", "empty", object("empty", true)},
	{"daterange", "[2024-01-01,)", span(newYear2024, nil, "[)")},
	{"tstzrange", "(,infinity]", span(nil, "infinity", "(]")},
	{"textrange", `["","a""b"]`, span("", `a"b`, "[]")},
	{"int4multirange", "{[1,2],[5,)}", bson.A{span(1, 3, "[)"), span(5, nil, "[)")}},
	{"int4multirange", "{}", bson.A{}},
	{"vector(3)", "[1,2.5,-0.125]", bson.A{1.0, 2.5, -0.125}},
	{"inet", "10.0.0.1/8", "10.0.0.1/8"},
	{"time", "01:02:03.5", "01:02:03.5"},
	{"point", "(1,2)", "(1,2)"},
	{"int2vector", "1 2", "1 2"},
}

// Not among typeCases, since pgvector 0.3, the last that is packaged for PostgreSQL 14, prints 1.1 with 16 digits.
func TestVectorKeepsItsText(t *testing.T) {
	got, err := convert(&capture.Type{Kind: capture.Vector}, "[1.1]")
	ok(t, err)
	if number := got.Array().Index(0).Double(); number != 1.1 {
		t.Errorf("got %v, want 1.1", number)
	}
}

// TestTypes takes every case from PostgreSQL to MongoDB, by insert and by $set.
func TestTypes(t *testing.T) {
	t.Parallel()
	var columns, values []string
	for i, c := range typeCases {
		columns, values = append(columns, fmt.Sprintf("c%d %s", i, c.typ)), append(values, "NULL")
		if c.input != null {
			values[i] = pg.Literal(c.input)
		}
	}
	db := newDatabase(t)
	db.Exec(t, fmt.Sprintf(`CREATE TABLE t (id int PRIMARY KEY, %s); INSERT INTO t VALUES (1, %s)`,
		strings.Join(columns, ", "), strings.Join(values, ", ")))
	table, read := open(t, db, "t")
	codec, row := compile(t, table, document.Options{}), read(t)[0]
	doc, err := codec.AppendDocument(nil, row)
	ok(t, err)
	for i, c := range typeCases {
		want, err := bson.Marshal(object("v", c.want))
		ok(t, err)
		if got, want := bson.Raw(doc).Lookup(fmt.Sprint("c", i)), bson.Raw(want).Lookup("v"); !got.Equal(want) {
			t.Errorf("%s %.60s: got %.200s, want %.200s", c.typ, c.input, got, want)
		}
	}

	fields, err := codec.AppendFields(nil, row)
	ok(t, err)
	target := testserver.StandaloneMongo(t).NewDatabase(t)
	inserted, updated := target.Collection("inserted"), target.Collection("updated")
	_, err = inserted.InsertOne(t.Context(), bson.Raw(doc))
	ok(t, err)
	_, err = updated.InsertOne(t.Context(), object("_id", 1))
	ok(t, err)
	_, err = updated.UpdateByID(t.Context(), 1, object("$set", bson.Raw(fields)))
	ok(t, err)
	stored, err := inserted.FindOne(t.Context(), object()).Raw()
	if ok(t, err); !bytes.Equal(stored, doc) {
		t.Errorf("MongoDB altered the document: %v", codec.Diff(doc, stored))
	}
	stored, err = updated.FindOne(t.Context(), object()).Raw()
	if ok(t, err); codec.Diff(doc, stored) != nil {
		t.Errorf("$set altered %v", codec.Diff(doc, stored))
	}
}
