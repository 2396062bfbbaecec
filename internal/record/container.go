package record

import (
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pgtext"
)

func appendArray(dst []byte, t *capture.Type, text []byte) (_ []byte, err error) {
	array := pgtext.ScanArray(text, t.Delimiter)
	for begun := false; array.Next(); begun = true {
		if begun && array.Token != pgtext.Close {
			dst = separate(dst)
		}
		switch array.Token {
		case pgtext.Open:
			dst = append(dst, '[')
		case pgtext.Close:
			dst = append(dst, ']')
		case pgtext.Element:
			if dst, err = appendItem(dst, t.Elem, array.Item); err != nil {
				return nil, err
			}
		}
	}
	return dst, array.Err()
}

// appendComposite keeps the text of a value that does not fit its fields, as
// happens when the type was altered after the value was logged. Missing fields
// are ones added since, and so NULL.
func appendComposite(dst []byte, fields []capture.Column, text []byte) (_ []byte, err error) {
	out := append(dst, '{')
	if len(fields) == 0 && string(text) == "()" {
		return append(out, '}'), nil
	}
	values := pgtext.ScanRecord(text)
	for i := range fields {
		item := pgtext.Item{Null: true}
		if values.Next() {
			item = values.Item
		}
		out = append(appendName(separate(out), fields[i].Name), ':')
		if out, err = appendItem(out, fields[i].Type, item); err != nil {
			return appendString(dst, text)
		}
	}
	if values.Next() {
		return appendString(dst, text)
	}
	return append(out, '}'), values.Err()
}

var textType = &capture.Type{Kind: capture.Text}

func appendHstore(dst, text []byte) (_ []byte, err error) {
	dst = append(dst, '{')
	pairs := pgtext.ScanHstore(text)
	for pairs.Next() {
		if dst, err = appendString(separate(dst), pairs.Key); err != nil {
			return nil, err
		}
		if dst, err = appendItem(append(dst, ':'), textType, pairs.Value); err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), pairs.Err()
}

func appendRange(dst []byte, bound *capture.Type, r pgtext.Range) (_ []byte, err error) {
	if r.Empty {
		return append(dst, `{"empty":true}`...), nil
	}
	if dst, err = appendItem(append(dst, `{"lower":`...), bound, r.Lower); err != nil {
		return nil, err
	}
	if dst, err = appendItem(append(dst, `,"upper":`...), bound, r.Upper); err != nil {
		return nil, err
	}
	return append(append(append(dst, `,"bounds":"`...), r.Bounds()...), '"', '}'), nil
}

func appendMultirange(dst []byte, bound *capture.Type, text []byte) (_ []byte, err error) {
	dst = append(dst, '[')
	ranges := pgtext.ScanMultirange(text)
	for ranges.Next() {
		if dst, err = appendRange(separate(dst), bound, ranges.Range); err != nil {
			return nil, err
		}
	}
	return append(dst, ']'), ranges.Err()
}

func appendVector(dst, text []byte) (_ []byte, err error) {
	dst = append(dst, '[')
	numbers := pgtext.ScanVector(text)
	for numbers.Next() {
		if dst, err = appendNumber(separate(dst), numbers.Text); err != nil {
			return nil, err
		}
	}
	return append(dst, ']'), numbers.Err()
}
