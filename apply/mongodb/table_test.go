package mongodb_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
)

// same stands for a value that an update leaves unchanged and does not send.
const same = "\x00"

// table is the model of a source's table (id int, a text, b text). Its methods
// change the rows and log what a capture mode would deliver.
type table struct {
	apply.Target
	// rows are under their id. A table with no key has any number under one.
	rows    map[int][]record
	log     []capture.Change
	lookups int
	// source is set if the collection is shared.
	source string
}

type record struct {
	ID int    `bson:"id"`
	A  string `bson:"a"`
	B  string `bson:"b"`
}

func keyless(name string) *table {
	text := &capture.Type{Kind: capture.Text, Name: "text"}
	return &table{rows: map[int][]record{}, Target: apply.Target{Table: &capture.Table{
		Name: capture.Name{Schema: "public", Table: name},
		Columns: []capture.Column{
			{Name: "id", Type: &capture.Type{Kind: capture.Int32, Name: "integer"}}, {Name: "a", Type: text}, {Name: "b", Type: text},
		},
	}}}
}

func keyed(name string) *table {
	t := keyless(name)
	t.Table.Key, t.Table.KeyStrict = []int{0}, true
	return t
}

func row(id int, a, b string) capture.Row {
	var values capture.Row
	for _, text := range []string{strconv.Itoa(id), a, b} {
		value := capture.Value{Text: []byte(text), State: capture.Present}
		if text == same {
			value = capture.Value{}
		}
		values = append(values, value)
	}
	return values
}

func key(id int) capture.Row { return row(id, same, same) }

func (r record) row() capture.Row { return row(r.ID, r.A, r.B) }

func (t *table) emit(op capture.Op, before, after capture.Row) {
	t.log = append(t.log, capture.Change{Table: t.Table, Op: op, Old: before, New: after})
}

func (t *table) insert(id int, a, b string) {
	t.rows[id] = append(t.rows[id], record{id, a, b})
	t.emit(capture.Insert, nil, row(id, a, b))
}

// fill inserts the ids from first to last, each with its own value of a.
func (t *table) fill(first, last int) {
	for id := first; id <= last; id++ {
		t.insert(id, fmt.Sprint("a", id), "b")
	}
}

// take removes a row, and returns it also as an old row is delivered.
func (t *table) take(id int) (record, capture.Row) {
	taken := t.rows[id][0]
	if t.rows[id] = t.rows[id][1:]; len(t.rows[id]) == 0 {
		delete(t.rows, id)
	}
	if t.Table.Key == nil {
		return taken, taken.row()
	}
	return taken, key(id)
}

func (t *table) update(id int, a, b string) { t.move(id, id, a, b) }

func (t *table) move(from, to int, a, b string) {
	now, before := t.take(from)
	now.ID = to
	if a != same {
		now.A = a
	}
	if b != same {
		now.B = b
	}
	t.rows[to] = append(t.rows[to], now)
	switch {
	case t.Table.Key == nil:
		t.emit(capture.Update, before, now.row())
	case from == to:
		t.emit(capture.Update, nil, row(to, a, b))
	default:
		t.emit(capture.Update, before, row(to, a, b))
	}
}

func (t *table) delete(id int) {
	_, before := t.take(id)
	t.emit(capture.Delete, before, nil)
}

func (t *table) truncate() {
	clear(t.rows)
	t.emit(capture.Truncate, nil, nil)
}

func (t *table) lookup(keys []capture.Row) []capture.Change {
	var gone, found []capture.Change
	for _, k := range keys {
		t.lookups++
		id, _ := strconv.Atoi(string(k[0].Text))
		if rows := t.rows[id]; rows != nil {
			found = append(found, capture.Change{Table: t.Table, Op: capture.Read, New: rows[0].row()})
		} else {
			gone = append(gone, capture.Change{Table: t.Table, Op: capture.Delete, Old: key(id)})
		}
	}
	return append(gone, found...)
}

func targets(tables ...*table) (all []apply.Target) {
	for _, t := range tables {
		all = append(all, t.Target)
	}
	return all
}

// drain takes the tables' logs as a Batch with the mark "at".
func drain(at string, tables ...*table) apply.Batch {
	batch := apply.Batch{Marks: apply.Marks{"at": []byte(at)}}
	for _, t := range tables {
		batch.Changes, t.log = append(batch.Changes, t.log...), nil
	}
	batch.Lookup = func(_ context.Context, of *capture.Table, keys []capture.Row) ([]capture.Change, error) {
		return tables[slices.IndexFunc(tables, func(t *table) bool { return t.Table == of })].lookup(keys), nil
	}
	return batch
}

// stored reads a table's documents.
func (s *site) stored(t *table) (records []record) {
	s.Helper()
	filter := bson.M{}
	if t.source != "" {
		filter["_id.source"] = t.source
	}
	cursor, err := s.db.Collection(t.Table.Name.Table).Find(s.Context(), filter)
	ok(s, err)
	ok(s, cursor.All(s.Context(), &records))
	return records
}

// equal checks that the documents are the tables' rows.
func (s *site) equal(tables ...*table) {
	s.Helper()
	for _, t := range tables {
		surplus := map[record]int{}
		for _, r := range s.stored(t) {
			surplus[r]++
		}
		for _, rows := range t.rows {
			for _, r := range rows {
				surplus[r]--
			}
		}
		for r, n := range surplus {
			if n != 0 {
				s.Errorf("%s has %+d of the row (%d, %.20q, %.20q)", t.Table.Name, n, r.ID, r.A, r.B)
			}
		}
	}
	if s.Failed() {
		s.FailNow()
	}
}
