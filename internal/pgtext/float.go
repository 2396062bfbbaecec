package pgtext

import (
	"math"
	"math/big"
	"strconv"
	"strings"
)

// AppendFloatText appends PostgreSQL's text for a real (32 bits) or a double
// precision (64 bits).
func AppendFloatText(dst []byte, f float64, bits int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	}
	// From large on there is an exponent; below dense, floats are at most 1 apart.
	large, dense := 15, float64(1<<53)
	if bits == 32 {
		large, dense = 6, 1<<24
	}
	text := strconv.FormatFloat(f, 'e', -1, bits)
	if exponent, _ := strconv.Atoi(text[strings.IndexByte(text, 'e')+1:]); exponent >= -4 && exponent < large {
		return strconv.AppendFloat(dst, f, 'f', -1, bits)
	}
	// Go takes digits that lie halfway to the next float, as they round to this
	// one. PostgreSQL prints more: 9.999999999999999e+22 for 1e+23.
	for precision := 0; math.Abs(f) >= dense && !isNearest(text, f, bits); precision++ {
		text = strconv.FormatFloat(f, 'e', precision, bits)
	}
	return append(dst, text...)
}

// isNearest reports whether text is strictly closer to f than to any other float.
func isNearest(text string, f float64, bits int) bool {
	value, _ := new(big.Rat).SetString(text)
	for _, nudge := range []int64{-1, 1} {
		moved := new(big.Rat).Add(value, big.NewRat(nudge, 1<<40))
		rounded, _ := moved.Float64()
		if bits == 32 {
			single, _ := moved.Float32()
			rounded = float64(single)
		}
		if rounded != f {
			return false
		}
	}
	return true
}
