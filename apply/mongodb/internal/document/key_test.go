package document_test

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/testserver"
)

func either(g *rapid.Generator[string], edges ...string) *rapid.Generator[string] {
	return rapid.OneOf(g, g, rapid.SampledFrom(edges))
}

func integers(least, most int64) *rapid.Generator[string] {
	return rapid.Map(rapid.Int64Range(least, most), func(n int64) string { return strconv.FormatInt(n, 10) })
}

// floats has short decimals, which can lie halfway between two floats, and
// powers of two, whose neighbours are not equally far.
func floats(bits, maxPower int, short string) *rapid.Generator[string] {
	format := func(f float64) string { return strconv.FormatFloat(f, 'e', -1, bits) }
	all := rapid.Map(rapid.Float64(), format)
	if bits == 32 {
		all = rapid.Map(rapid.Float32(), func(f float32) string { return format(float64(f)) })
	}
	powers := rapid.Map(rapid.IntRange(-maxPower, maxPower), func(n int) string { return format(math.Ldexp(1, n)) })
	return either(rapid.OneOf(all, powers, rapid.StringMatching(short)), "NaN", "Infinity", "-Infinity", "-0", "1e23", "1e15", "1e6", "1e-4")
}

func keyInputs() map[string]*rapid.Generator[string] {
	match := rapid.StringMatching
	const day, clock = `[1-3]\d{3,4}-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])`, ` [01]\d:[0-5]\d:[0-5]\d(\.\d{1,6})?`
	const dayBC = `0[0-9][1-9]{2}-0[1-9]-1\d`
	timestamps := either(match(day+clock+`|`+dayBC+clock+` BC`), "infinity", "-infinity",
		"4714-11-24 00:00:00+00 BC", "294276-12-31 23:59:59.999999+00", "2026-01-02 03:04:05.000006", "2026-01-02 03:04:05.000007")
	return map[string]*rapid.Generator[string]{
		"boolean":  match(`t|f`),
		"smallint": integers(math.MinInt16, math.MaxInt16),
		"integer":  integers(math.MinInt32, math.MaxInt32),
		"bigint":   integers(math.MinInt64, math.MaxInt64),
		"oid":      integers(0, math.MaxUint32),
		"real":     floats(32, 127, `-?[1-9]\.\d{1,6}e(-?\d|1[0-4])`),
		"float8":   floats(64, 1023, `-?[1-9]\.\d{1,15}e(-?\d|1[5-9]|2[0-4])`),
		"numeric": either(match(`-?\d{1,20}0{0,30}(\.\d{0,20}0{0,30})?`),
			"NaN", "Infinity", "-Infinity", "1e7000", "1e6144", "1e-6176", "1e-6177", "0e-7000", fiftyDigits),
		"money":       either(match(`-?\d{1,16}\.\d\d`), "-92233720368547758.08", "92233720368547758.07"),
		"text":        either(match(`[^\x00]{0,12}`), "$c", `{"$gt":""}`, "/.*/"),
		"char(5)":     match(`[a-c ]{0,5}`),
		"citext":      match(`[a-cA-C]{0,3}`),
		"mood":        match(`sad|\$ok`),
		"bytea":       match(`\\x([0-9a-f]{2}){0,20}`),
		"uuid":        match(`[0-9a-f]{32}`),
		"date":        either(match(day+`|`+dayBC+` BC`), "infinity", "-infinity", "4714-11-24 BC", "5874897-12-31"),
		"timestamp":   timestamps,
		"timestamptz": timestamps,
		"interval":    match(`-?\d{1,3} days -?\d{1,4}\.\d{1,6} seconds`),
		"jsonb":       match(`\{"\$gt": \d\}|\[\d\]|\d\.0?0|null|"null"`),
		"int[]":       match(`(\[[0]:1\]=)?\{\d,(\d|NULL)\}`),
		"item":        match(`\(\d?,(\{a?\})?\)`),
		"hstore":      match(`\$(gt|ne)=>(\d|NULL)`),
		"numrange":    match(`empty|[\[(][0-4]?,[5-9]?[\])]`),
		"vector":      match(`\[\d,\d\.\d\]`),
	}
}

// TestKeysComeBack checks that PostgreSQL's keys are distinct in MongoDB, that
// each _id finds its own document, and that it gives the key's text back.
func TestKeysComeBack(t *testing.T) {
	t.Parallel()
	db, target := newDatabase(t), testserver.StandaloneMongo(t).NewDatabase(t)
	conn, ctx := db.Connect(t), t.Context()
	for typ, inputs := range keyInputs() {
		t.Run(typ, func(t *testing.T) {
			name := testserver.UniqueName("t")
			db.Exec(t, fmt.Sprintf(`CREATE TABLE %s (k %s PRIMARY KEY, "$n.o" int DEFAULT 1)`, name, typ))
			table, read := open(t, db, name)
			pair := *table
			pair.Key = []int{1, 0}
			codecs := []*document.Codec{compile(t, table, document.Options{}), compile(t, &pair, document.Options{MergeSource: "$shop"})}

			var texts []string
			for seed := range 600 {
				texts = append(texts, inputs.Example(seed))
			}
			_, err := conn.Exec(ctx, fmt.Sprintf(`INSERT INTO %s SELECT unnest($1::text[])::%s ON CONFLICT DO NOTHING`, name, typ), texts)
			ok(t, err)
			rows := read(t)
			if len(rows) < 2 {
				t.Fatalf("only %d keys", len(rows))
			}
			var ids []bson.Raw
			canonical := map[string]bool{}
			for _, row := range rows {
				for n, codec := range codecs {
					id, err := codec.AppendID(nil, row)
					ok(t, err)
					key, found := codec.Key(bson.Raw(id).Lookup("_id"))
					if !found || string(key[0].Text) != string(row[0].Text) || key.Whole() != (n == 1) {
						t.Fatalf("%.80s became %.200s, which came back as %.80q, %v", row[0].Text, bson.Raw(id), key, found)
					}
					ids, canonical[string(document.AppendCanonical(nil, id))] = append(ids, id), true
				}
			}
			if len(canonical) != len(ids) {
				t.Errorf("%d keys have %d canonical forms", len(ids), len(canonical))
			}
			_, err = target.Collection(name).InsertMany(ctx, ids)
			ok(t, err)
			for _, id := range ids[:min(len(ids), 20)] {
				if n, err := target.Collection(name).CountDocuments(ctx, id); n != 1 {
					t.Errorf("%s matches %d documents: %v", id, n, err)
				}
			}
		})
	}
}

func TestForeignIDsAreNoKeys(t *testing.T) {
	of := func(kind capture.Kind, oid uint32) *capture.Table {
		return tableOf([]int{0}, &capture.Type{Kind: kind, OID: oid, Scale: 2})
	}
	for table, ids := range map[*capture.Table][]any{
		of(capture.Int32, 21):      {int64(1), 1.0, "1", 32768, nil, bson.NewObjectID(), object("a", 1)},
		of(capture.Int64, 26):      {1, int64(-1), int64(1 << 32)},
		of(capture.Float, 700):     {1, 1.10000001, 1e300},
		of(capture.Numeric, 1700):  {1, "1", "NaN", "1e7000", "0" + fiftyDigits, decimal("1E+3"), decimal("-0"), strings.Repeat("1", 131073)},
		of(capture.Money, 790):     {decimal("1.0"), decimal("NaN"), decimal("92233720368547758.08"), "$1.00"},
		of(capture.Text, 25):       {"a\x00", "\xff", 1, bson.Symbol("a")},
		of(capture.Bool, 16):       {"t", 1},
		of(capture.Bytes, 17):      {bson.Binary{Subtype: 4, Data: make([]byte, 16)}, `\x00`},
		of(capture.UUID, 2950):     {make([]byte, 16), bson.Binary{Subtype: 4, Data: make([]byte, 15)}},
		of(capture.Date, 1082):     {bson.DateTime(1), bson.DateTime(-86400000 * 3000000), "2024-01-01T00:00:00.000000Z"},
		of(capture.Timestamp, 114): {newYear2024, "2024-01-01T00:00:00Z", "300000-01-01T00:00:00.000000Z"},
		tableOf([]int{1, 0}, intType, intType): {
			1, object("a", 1, "b", 2), object("b", 2), object("b", 2, "a", nil), object("b", 2, "a", 1, "c", 3)},
		tableOf(nil, intType): {1},
	} {
		for _, id := range ids {
			doc, err := bson.Marshal(object("_id", id))
			ok(t, err)
			if key, found := compile(t, table, document.Options{}).Key(bson.Raw(doc).Lookup("_id")); found {
				t.Errorf("%.80s gave the key %.80q", bson.Raw(doc), key)
			}
		}
	}
	merged := compile(t, tableOf([]int{0}, intType, intType), document.Options{MergeSource: "shop"})
	for id, want := range map[string]capture.Row{
		`{"source": "shop", "key": 1}`: rowOf("1", unchanged),
		`{"source": "mall", "key": 1}`: nil,
		`{"key": 1, "source": "shop"}`: nil,
		`1`:                            nil,
	} {
		if got, _ := merged.Key(parse(t, `{"_id": `+id+`}`).Lookup("_id")); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave the key %q", id, got)
		}
	}
}
