package document_test

import (
	"bytes"
	"math"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/apply/mongodb/internal/document"
	"github.com/rowtide/rowtide/internal/testserver"
)

// againstMongo calls check with MongoDB's comparison, and ours, of every pair of values.
func againstMongo(t *testing.T) func(f failer, values bson.A, check func(a, b any, theirs, ours int)) {
	db := testserver.StandaloneMongo(t).NewDatabase(t)
	each := func(name string, in any) bson.D { return object("$map", object("input", "$v", "as", name, "in", in)) }
	return func(f failer, values bson.A, check func(a, b any, theirs, ours int)) {
		cursor, err := db.Aggregate(t.Context(), bson.A{
			object("$documents", bson.A{object("v", object("$literal", values))}),
			object("$project", object("order", each("a", each("b", object("$cmp", bson.A{"$$a", "$$b"}))))),
		})
		ok(f, err)
		var results []struct{ Order [][]int }
		ok(f, cursor.All(t.Context(), &results))
		var forms [][]byte
		for _, v := range values {
			id, err := bson.Marshal(object("_id", v))
			ok(f, err)
			forms = append(forms, document.AppendCanonical(nil, id))
		}
		for i := range values {
			for j := range values {
				check(values[i], values[j], results[0].Order[i][j], bytes.Compare(forms[i], forms[j]))
			}
		}
	}
}

func TestCanonicalEquality(t *testing.T) {
	t.Parallel()
	values := bson.A{
		0, 0.0, math.Copysign(0, -1), decimal("-0.00"), decimal("0E+9"), 1, int64(1), 1.0, decimal("1.0"), decimal("1.00"),
		1000, decimal("1E+3"), 0.5, decimal("0.50"), decimal("-0.5"), 0.1, decimal("0.1"), decimal("0.10"), decimal("-0.1"),
		int64(1<<53 + 1), float64(1 << 53), int64(math.MinInt64), float64(math.MinInt64), decimal("-9223372036854775808"),
		int64(math.MaxInt64), float64(1 << 63), decimal("9223372036854775808"), 1e22, decimal("1E+22"), 1e23, decimal("1E+23"),
		decimal("1E+6000"), decimal("10E+5999"), decimal("1E-6000"),
		nan, math.NaN(), decimal("NaN"), math.Inf(1), decimal("Infinity"), math.Inf(-1), decimal("-Infinity"),
		"", "1", "\x00", "a", bson.Symbol("a"), nil, true, false, bson.DateTime(1), bson.NewObjectID(), bson.MinKey{}, bson.MaxKey{},
		[]byte("a"), bson.Binary{Subtype: 5, Data: []byte("a")}, object(), bson.A{}, bson.A{1}, object("0", 1),
		object("a", 1, "b", 2), object("a", 1.0, "b", decimal("2.0")), object("b", 2, "a", 1), object("a", object("b", 2)), object("a", object(), "b", 2),
	}
	againstMongo(t)(t, values, func(a, b any, theirs, ours int) {
		if (theirs == 0) != (ours == 0) {
			t.Errorf("%T %[1]v against %T %[2]v: MongoDB says %d, the canonical form %d", a, b, theirs, ours)
		}
	})
}

func TestCanonicalOrder(t *testing.T) {
	t.Parallel()
	compare := againstMongo(t)
	binaries := rapid.Custom(func(t *rapid.T) any {
		return bson.Binary{Subtype: rapid.SampledFrom([]byte{0, 4}).Draw(t, "subtype"), Data: rapid.SliceOfN(rapid.Byte(), 15, 16).Draw(t, "data")}
	})
	scalars := rapid.OneOf(rapid.Int32().AsAny(), rapid.Int64().AsAny(), rapid.StringMatching(`[\x00\x01aé]{0,3}`).AsAny(), binaries)
	documents := rapid.Custom(func(t *rapid.T) any {
		doc := object()
		for _, name := range rapid.SliceOfNDistinct(rapid.StringMatching(`ab?`), 0, 2, rapid.ID).Draw(t, "names") {
			doc = append(doc, bson.E{Key: name, Value: scalars.Draw(t, name)})
		}
		return doc
	})
	rapid.Check(t, func(t *rapid.T) {
		compare(t, rapid.SliceOfN(rapid.OneOf(scalars, documents), 10, 30).Draw(t, "values"), func(a, b any, theirs, ours int) {
			if theirs != ours {
				t.Fatalf("%#v against %#v: MongoDB says %d, the canonical form %d", a, b, theirs, ours)
			}
		})
	})
}
