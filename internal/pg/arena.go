package pg

import "github.com/rowtide/rowtide/capture"

// Arena hands out the memory of rows from blocks, so that a row costs no
// allocation of its own. Nothing is reused: a block lives as long as any row in
// it. Blocks start small, because most batches are. The zero Arena is ready.
type Arena struct {
	text   []byte
	values []capture.Value
	// Bytes counts the text copied so far.
	Bytes int
}

const (
	largestTextBlock  = 128 << 10
	largestValueBlock = 2048
)

// Row returns n Unchanged values.
func (a *Arena) Row(n int) capture.Row {
	used := len(a.values)
	if used+n > cap(a.values) {
		a.values, used = make([]capture.Value, 0, max(n, min(2*cap(a.values)+16, largestValueBlock))), 0
	}
	a.values = a.values[:used+n]
	return a.values[used : used+n : used+n]
}

// Value returns a copy of text. Nil is NULL, as on the wire.
func (a *Arena) Value(text []byte) capture.Value {
	if text == nil {
		return capture.Value{State: capture.Null}
	}
	used := len(a.text)
	if a.text == nil || used+len(text) > cap(a.text) {
		a.text, used = make([]byte, 0, max(len(text), min(2*cap(a.text)+256, largestTextBlock))), 0
	}
	a.text = append(a.text, text...)
	a.Bytes += len(text)
	return capture.Value{Text: a.text[used:len(a.text):len(a.text)], State: capture.Present}
}
