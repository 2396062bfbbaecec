package pipeline

import (
	"bytes"
	"context"
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/source"
)

// window spans the time from before a chunk's snapshot to the chunk's place in
// the queue.
//
// What was queued earlier, the snapshot sees. What is queued later overwrites the
// chunk. But a change queued inside the window may be newer than the chunk and yet
// precede it, so it must win: its key is dropped from the chunk.
type window struct {
	// touched has nil for a key that a change settled, and else the values that
	// changes gave to a part of the row.
	touched   map[string]capture.Row
	truncated bool
	scratch   []byte
}

// key is the same for keys that a sink holds equal, as 1.0 and 1.00.
func (w *window) key(table *capture.Table, row capture.Row) []byte {
	w.scratch = w.scratch[:0]
	for _, i := range table.Key {
		text := row[i].Text
		if table.Columns[i].Type.Kind == capture.Numeric && bytes.IndexByte(text, '.') >= 0 {
			text = bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
		}
		w.scratch = append(append(w.scratch, text...), 0)
	}
	return w.scratch
}

func (w *window) note(c *capture.Change) {
	if c.Op == capture.Truncate {
		w.truncated = true
		return
	}
	if c.KeyChanged() {
		w.touched[string(w.key(c.Table, c.Old))] = nil
	}
	key := string(w.key(c.Table, c.Keyed()))
	switch earlier, ok := w.touched[key]; {
	case c.Op == capture.Delete || c.New.Whole():
		w.touched[key] = nil
	case !ok || earlier != nil:
		w.touched[key] = overlay(source.CloneRow(c.New), earlier)
	}
}

// overlay fills the Unchanged values of top from below, which may be nil.
func overlay(top, below capture.Row) capture.Row {
	for i := range below {
		if top[i].State == capture.Unchanged {
			top[i] = below[i]
		}
	}
	return top
}

// filter returns what is left of a chunk.
func (w *window) filter(chunk []capture.Change) []capture.Change {
	if w.truncated {
		return nil
	}
	if len(w.touched) == 0 {
		return chunk
	}
	kept := chunk[:0]
	for _, c := range chunk {
		if part, ok := w.touched[string(w.key(c.Table, c.Keyed()))]; ok {
			if part == nil || c.Op == capture.Delete {
				continue
			}
			c.New = overlay(part, c.New)
		}
		kept = append(kept, c)
	}
	return kept
}

// chunk reads shaped changes of a keyed table and queues them in their place among
// the stream's. It calls then, which may be nil, under the same lock.
func (g *generation) chunk(ctx context.Context, t *table, read func(context.Context, *pg.Tx) (changes []capture.Change, rows int, err error), then func()) error {
	w := new(window)
	closeWindow := func() { t.windows = slices.DeleteFunc(t.windows, func(other *window) bool { return other == w }) }
	defer g.locked(closeWindow)
	reader := g.reader(t)
	reader.BeforeSnapshot = func(context.Context) error {
		g.locked(func() {
			closeWindow()
			*w = window{touched: map[string]capture.Row{}}
			t.windows = append(t.windows, w)
		})
		return nil
	}
	var changes []capture.Change
	err := reader.Read(ctx, func(ctx context.Context, tx *pg.Tx) (rows int, err error) {
		changes, rows, err = read(ctx, tx)
		return rows, err
	})
	if err != nil {
		return err
	}
	l := loadOf(changes)
	return g.when(ctx, func() bool { return g.hasRoom(g.queue.read) }, func() {
		closeWindow()
		g.enqueue(w.filter(changes), &g.queue.read, l)
		if then != nil {
			then()
		}
	})
}
