package document_test

import (
	"encoding/json"
	"math/big"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"github.com/rowtide/rowtide/capture"
)

var (
	jsonType    = &capture.Type{Kind: capture.JSON}
	numericType = &capture.Type{Kind: capture.Numeric}
)

// decode validates a value at every level, which Raw.Validate does not.
func decode(t *testing.T, v bson.RawValue) (decoded any) {
	ok(t, v.Unmarshal(&decoded))
	if depthOf(v) > 99 {
		t.Fatalf("%d levels", depthOf(v))
	}
	return decoded
}

// sameJSON compares encoding/json's reading with ours.
func sameJSON(want, got any) bool {
	switch want := want.(type) {
	case map[string]any:
		doc, same := got.(bson.D)
		for _, e := range doc {
			value, found := want[e.Key]
			same = same && found && sameJSON(value, e.Value)
		}
		return same && len(doc) == len(want)
	case []any:
		array, same := got.(bson.A)
		same = same && len(array) == len(want)
		for i := range array {
			same = same && sameJSON(want[i], array[i])
		}
		return same
	case json.Number:
		return got == want.String() || sameNumber(want.String(), got)
	}
	return want == got
}

func sameNumber(text string, got any) bool {
	var printed string
	switch got := got.(type) {
	case int32:
		printed = strconv.Itoa(int(got))
	case int64:
		printed = strconv.FormatInt(got, 10)
	case float64:
		printed = strconv.FormatFloat(got, 'e', -1, 64)
	case bson.Decimal128:
		printed = got.String()
	}
	if mantissa, _, _ := strings.Cut(strings.ToLower(text), "e"); strings.Trim(mantissa, "-0.") == "" {
		text = "0" // whatever its exponent, which math/big limits
	}
	a, okA := new(big.Rat).SetString(text)
	b, okB := new(big.Rat).SetString(printed)
	return okA && okB && a.Cmp(b) == 0
}

func FuzzJSON(f *testing.F) {
	for _, c := range typeCases {
		if strings.HasPrefix(c.typ, "json") {
			f.Add(c.input)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := convert(jsonType, text)
		if (err == nil) != utf8.ValidString(text) {
			t.Fatalf("error: %v", err)
		}
		if err != nil {
			return
		}
		got := decode(t, v)
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if got != any(text) && json.Valid([]byte(text)) && decoder.Decode(&want) == nil && !sameJSON(want, got) {
			t.Fatalf("got %s", v)
		}
	})
}

// FuzzValue gives any text to every kind of type, alone and in each container.
func FuzzValue(f *testing.F) {
	var types []*capture.Type
	for kind := capture.Text; kind <= capture.Vector; kind++ {
		typ := &capture.Type{Kind: kind, Scale: 2, Elem: textType, Fields: tableOf(nil, intType, jsonType).Columns}
		if kind == capture.Multirange {
			typ.Elem = &capture.Type{Kind: capture.Range, Elem: numericType}
		}
		types = append(types, typ, &capture.Type{Kind: capture.Array, Elem: typ}, &capture.Type{Kind: capture.Range, Elem: typ})
	}
	for _, c := range typeCases {
		f.Add(c.input[:min(len(c.input), 200)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, typ := range types {
			if v, err := convert(typ, text); err == nil {
				decode(t, v)
			}
		}
	})
}

func TestNumericAgreesWithTheDriver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, text := range rapid.SliceOfN(rapid.StringMatching(`-?(0|[1-9]\d{0,30}0{0,20})(\.0{0,9}\d{1,20}0{0,20})?`), 20, 20).Draw(t, "numbers") {
			got, err := convert(numericType, text)
			ok(t, err)
			var want any = text
			if d, err := bson.ParseDecimal128(text); err == nil {
				want = d
			}
			kind, value, err := bson.MarshalValue(want)
			if ok(t, err); !got.Equal(bson.RawValue{Type: kind, Value: value}) {
				t.Fatalf("%s: got %s, want %v", text, got, want)
			}
		}
	})
}
