package document

import (
	"bytes"
	"encoding/binary"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// The classes of value, in MongoDB's order. Zero ends a document.
const (
	classNull = iota + 1
	classNumber
	classString
	classDocument
	classArray
	classBinary
	classObjectID
	classBool
	classDate
	classOther
)

// A number takes the first of these forms that holds it exactly.
const (
	formInteger = iota
	formDouble
	formDecimal
)

// AppendCanonical appends bytes that are equal exactly when MongoDB holds two
// documents {_id: ...} equal, under the simple collation. They sort as MongoDB
// does, except for numbers that are not 64-bit integers and types that no key gives.
func AppendCanonical(dst, idDocument []byte) []byte {
	for element := range elements(idDocument) {
		value := element.Value()
		return appendCanonicalValue(append(dst, classOf(value.Type)), value)
	}
	return dst
}

func classOf(t bsoncore.Type) byte {
	switch t {
	case bsoncore.TypeNull:
		return classNull
	case bsoncore.TypeInt32, bsoncore.TypeInt64, bsoncore.TypeDouble, bsoncore.TypeDecimal128:
		return classNumber
	case bsoncore.TypeString, bsoncore.TypeSymbol:
		return classString
	case bsoncore.TypeEmbeddedDocument:
		return classDocument
	case bsoncore.TypeArray:
		return classArray
	case bsoncore.TypeBinary:
		return classBinary
	case bsoncore.TypeObjectID:
		return classObjectID
	case bsoncore.TypeBoolean:
		return classBool
	case bsoncore.TypeDateTime:
		return classDate
	}
	return classOther
}

func appendCanonicalValue(dst []byte, v bsoncore.Value) []byte {
	switch v.Type {
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		return appendOrdered(append(dst, formInteger), v.AsInt64())
	case bsoncore.TypeDouble:
		return appendCanonicalDouble(dst, v.Double())
	case bsoncore.TypeDecimal128:
		return appendCanonicalDecimal(dst, bson.NewDecimal128(v.Decimal128()))
	case bsoncore.TypeDateTime:
		return appendOrdered(dst, v.DateTime())
	case bsoncore.TypeString, bsoncore.TypeSymbol:
		// Each NUL, the final one too, is followed by a byte that says whether text remains.
		for rest := v.Data[4:]; len(rest) > 0; {
			var part []byte
			part, rest, _ = bytes.Cut(rest, []byte{0})
			dst = append(append(dst, part...), 0, byte(min(len(rest), 1)))
		}
		return dst
	case bsoncore.TypeBinary: // by length, then subtype, then bytes
		return append(binary.BigEndian.AppendUint32(dst, uint32(len(v.Data))), v.Data[4:]...)
	case bsoncore.TypeEmbeddedDocument, bsoncore.TypeArray:
		for element := range elements(v.Data) {
			value := element.Value()
			dst = append(append(dst, classOf(value.Type)), element.KeyBytes()...)
			dst = appendCanonicalValue(append(dst, 0), value)
		}
		return append(dst, 0)
	}
	return append(append(dst, byte(v.Type)), v.Data...)
}

func appendOrdered(dst []byte, n int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(n)^signBit)
}

func appendCanonicalDouble(dst []byte, f float64) []byte {
	switch {
	case f == math.Trunc(f) && f >= math.MinInt64 && f < -math.MinInt64:
		return appendOrdered(append(dst, formInteger), int64(f))
	case math.IsNaN(f):
		f = math.Float64frombits(quietNaN)
	}
	return binary.BigEndian.AppendUint64(append(dst, formDouble), math.Float64bits(f))
}

func appendCanonicalDecimal(dst []byte, d bson.Decimal128) []byte {
	switch {
	case d.IsNaN():
		return appendCanonicalDouble(dst, math.NaN())
	case d.IsInf() != 0:
		return appendCanonicalDouble(dst, math.Inf(d.IsInf()))
	}
	n, _ := parseNumber([]byte(d.String()))
	if whole, ok := n.int64(); ok {
		return appendOrdered(append(dst, formInteger), whole)
	}
	coefficient, exponent, _ := d.BigInt()
	if f, exact := exactValue(coefficient, exponent).Float64(); exact {
		return appendCanonicalDouble(dst, f)
	}
	if n.negative {
		n.high |= signBit
	}
	dst = appendOrdered(append(dst, formDecimal), int64(n.exponent))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, n.high), n.low)
}
