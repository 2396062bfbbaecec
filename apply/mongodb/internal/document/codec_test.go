package document_test

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
)

var timestampType = &capture.Type{Kind: capture.Timestamp, Name: "timestamp"}

func TestCollectionName(t *testing.T) {
	for name, want := range map[capture.Name]string{
		{Schema: "public", Table: "orders"}: "orders",
		{Schema: "My S", Table: `Or"der.s`}: `My S.Or"der.s`,
	} {
		if got := document.CollectionName(name); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDocuments(t *testing.T) {
	const moment = "2026-01-02 03:04:05.000006"
	item := &capture.Type{Kind: capture.Composite, Fields: tableOf(nil, intType, intType).Columns}
	for _, c := range []struct {
		table   *capture.Table
		options document.Options
		row     capture.Row
		want    string
	}{
		{table: textTable([]int{0}, "id", "_id", "$a.b.c", "x$"), row: rowOf("k", "1", null, ""),
			want: `{"_id": "k", "id": "k", "_id_": "1", "_a_b_c": null, "x$": ""}`},
		{table: textTable([]int{1}, "a", "_id"), row: rowOf("1", "k"), want: `{"_id": "k", "a": "1"}`},
		{table: textTable([]int{1, 0}, "_id", "$gt"), row: rowOf("1", "2"),
			want: `{"_id": {"_gt": "2", "_id_": "1"}, "_id_": "1", "_gt": "2"}`},
		{table: tableOf([]int{1, 0}, intType, intType), options: document.Options{MergeSource: "shop"}, row: rowOf("1", "2"),
			want: `{"_id": {"source": "shop", "key": {"b": 2, "a": 1}}, "a": 1, "b": 2}`},
		{table: tableOf([]int{0}, timestampType), row: rowOf(moment),
			want: `{"_id": "2026-01-02T03:04:05.000006Z", "a": {"$date": "2026-01-02T03:04:05Z"}}`},
		{table: tableOf([]int{0}, &capture.Type{Kind: capture.Date}, &capture.Type{Kind: capture.Array, Elem: timestampType}),
			options: document.Options{TimestampStrings: true}, row: rowOf("2026-01-02", `{"`+moment+`"}`),
			want: `{"_id": {"$date": "2026-01-02T00:00:00Z"}, "a": {"$date": "2026-01-02T00:00:00Z"}, "b": ["2026-01-02T03:04:05.000006Z"]}`},
		{table: tableOf([]int{0}, &capture.Type{Kind: capture.Money}, &capture.Type{Kind: capture.Money, Scale: 3}), row: rowOf("$12.34", "$12.34"),
			want: `{"_id": {"$numberDecimal": "1234"}, "a": {"$numberDecimal": "1234"}, "b": {"$numberDecimal": "1.234"}}`},
		{table: tableOf([]int{0}, item, item, item, item), row: rowOf("(1,2)", "(1)", "(1,2,3)", "(x,2)"),
			want: `{"_id": "(1,2)", "a": {"a": 1, "b": 2}, "b": {"a": 1, "b": null}, "c": "(1,2,3)", "d": "(x,2)"}`},
	} {
		got, err := compile(t, c.table, c.options).AppendDocument([]byte("kept"), c.row)
		if ok(t, err); string(got) != "kept"+string(parse(t, c.want)) {
			t.Errorf("got %s, want %s", bson.Raw(got[4:]), c.want)
		}
	}
}

func TestFieldsLeaveOutIDAndUnchanged(t *testing.T) {
	got, err := compile(t, textTable([]int{0}, "_id", "a", "b", "c"), document.Options{}).AppendFields(nil, rowOf("k", unchanged, null, "$c"))
	if ok(t, err); !bytes.Equal(got, parse(t, `{"b": null, "c": "$c"}`)) {
		t.Errorf("got %s", bson.Raw(got))
	}
}

func TestCollidingNamesAreRefused(t *testing.T) {
	for _, names := range [][]string{{"k", "a.b", "a_b"}, {"k", "$a", "_a"}, {"k", "_id", "_id_"}, {"k", "$id"}, {".id"}, {"k", "a\x00"}, {""}} {
		_, err := document.Compile(textTable([]int{0}, names...), document.Options{})
		if !fault.IsUsage(err) || !strings.Contains(err.Error(), "rename") {
			t.Errorf("%q: %v", names, err)
		}
	}
}

func TestErrorsNameTheColumnAndHideItsValue(t *testing.T) {
	codec := compile(t, tableOf([]int{0}, intType, intType, textType), document.Options{})
	for want, row := range map[string]capture.Row{
		`key column "a" is NULL`:                     rowOf(null, "1", ""),
		`key column "a": found "x"`:                  rowOf("x", "1", ""),
		`column "b" was not sent`:                    rowOf("1", unchanged, ""),
		`column "b": found 6 bytes`:                  rowOf("1", "secret", ""),
		`bytes that cannot be read as text (not UTF`: rowOf("1", "1", "secret\xff"),
	} {
		got, err := codec.AppendDocument([]byte("kept"), row)
		if !fault.IsPermanent(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") || string(got) != "kept" {
			t.Errorf("got %q, %v; want %s", got, err, want)
		}
	}
}

func depthOf(v bson.RawValue) (depth int) {
	if v.Type != bson.TypeArray && v.Type != bson.TypeEmbeddedDocument {
		return 0
	}
	values, _ := bson.Raw(v.Value).Values()
	for _, inner := range values {
		depth = max(depth, depthOf(inner))
	}
	return depth + 1
}

func TestNestingCountsFromTheRoot(t *testing.T) {
	inner := &capture.Type{Kind: capture.Array, Elem: &capture.Type{Kind: capture.JSON}}
	for json, want := range map[int]int{87: 99, 88: 12} {
		got, err := convert(&capture.Type{Kind: capture.Array, Elem: inner}, `{{{{{{"{{{{{{`+nestedText(json)+`}}}}}}"}}}}}}`)
		if ok(t, err); depthOf(got) != want {
			t.Errorf("JSON of %d levels in 12 of arrays gave %d, want %d", json, depthOf(got), want)
		}
	}
}

func TestDiff(t *testing.T) {
	codec := compile(t, textTable(nil), document.Options{})
	want := parse(t, `{"_id": 1, "a": 1, "b": null, "c": {"x": 1, "y": 2}}`)
	for got, names := range map[string][]string{
		`{"_id": 1, "a": 1, "b": null, "c": {"x": 1, "y": 2}}`: nil,
		`{"_id": 1, "c": {"x": 1, "y": 2}, "z": null, "a": 1}`: nil,
		`{"_id": 1, "a": 1.0, "c": {"y": 2, "x": 1}}`:          {"a", "c"},
		`{"_id": 1, "z": 0, "a": null, "b": 0}`:                {"a", "b", "c", "z"},
		`{"_id": 1, "a": 2, "a": 1, "c": {"x": 1, "y": 2}}`:    {"a"},
	} {
		if found := codec.Diff(want, parse(t, got)); !slices.Equal(found, names) {
			t.Errorf("%s: got %v, want %v", got, found, names)
		}
	}
}

func TestKeyless(t *testing.T) {
	sum := sha256.Sum256([]byte("\x10a\x00\x07\x00\x00\x00"))
	want, binary := apply.Digest(sum[:]), append(sum[:16:16], 0, 0, 1, 2)
	other := compile(t, tableOf(nil, intType), document.Options{MergeSource: "mall"})
	for source, id := range map[string]any{"": binary, "shop": object("source", "shop", "key", binary)} {
		marshal := func(pairs ...any) bson.Raw {
			doc, err := bson.Marshal(object(append([]any{"_id", id}, pairs...)...))
			ok(t, err)
			return doc
		}
		codec := compile(t, tableOf(nil, intType, textType), document.Options{MergeSource: source})
		doc, digest, err := codec.AppendKeyless([]byte("kept"), rowOf("7", null))
		ok(t, err)
		doc = doc[4:]
		if d, n, found := codec.ParseKeylessID(bson.Raw(doc).Lookup("_id")); digest != want || d != want || n != 0 || !found {
			t.Errorf("digest %x; its _id has %x, %d, %v", digest, d, n, found)
		}
		if codec.SetOrdinal(doc, 258); !bytes.Equal(doc, marshal("a", 7, "b", nil)) {
			t.Errorf("got %s", bson.Raw(doc))
		}
		if got := codec.AppendKeylessID(nil, want, 258); !bytes.Equal(got, marshal()) {
			t.Errorf("got %s", bson.Raw(got))
		}
		if codec.StoredDigest(doc) != want || codec.StoredDigest(marshal("a", 7)) != want {
			t.Error("a sound document has the wrong digest")
		}
		for _, wrong := range []bson.Raw{marshal("a", 8), marshal("a", 7, "z", 1), parse(t, `{"_id": 1, "a": 7}`), parse(t, `{"a": 7}`)} {
			if codec.StoredDigest(wrong) != (apply.Digest{}) {
				t.Errorf("%s has a digest", wrong)
			}
		}
		if other.StoredDigest(doc) != (apply.Digest{}) {
			t.Error("another source's document has a digest")
		}
	}
}
