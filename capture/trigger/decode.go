package trigger

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/pgtext"
)

// member is a relation whose entries belong to a subject.
type member struct {
	subject  *subject
	relation relation
	layouts  map[string]*layout
	// next is set where a partition is followed by itself as well.
	next *member
}

// layout places the fields of a logged row among the table's present columns.
type layout struct {
	// columns has -1 for a field whose column has since been dropped or retyped.
	columns []int
	// retyped reports a value that cannot be delivered, and short a column with no field.
	retyped, short bool
	keyed          bool
}

// event is an entry of one of the stream's tables.
type event struct {
	*entry
	subject *subject
	// place is the entry's index in its page.
	place int
	// before and after hold at least the key. They are nil where the entry has
	// no such side, or an update kept its key and only keys are logged.
	before, after capture.Row
	// image reports that the rows are whole; doubtful, that they may not be what the table holds.
	image, doubtful bool
	// lost says why the entry tells nothing but that the table is stale.
	lost string
}

// decode picks out the entries of the stream's tables.
func (st *stream) decode(ctx context.Context, tx *pg.Tx, entries []entry) ([]event, error) {
	// An unknown relation may be a new partition, and an unknown layout a new column.
	if slices.ContainsFunc(entries, st.surprises) {
		if err := st.verify(ctx, tx); err != nil {
			return nil, err
		}
	}
	var arena pg.Arena
	events := make([]event, 0, len(entries))
	for i := range entries {
		e := &entries[i]
		m := st.members[e.relid]
		if m == nil {
			st.strangers[e.relid] = true
		}
		for ; m != nil; m = m.next {
			if e.layout != nil && m.layouts[string(e.layout)] == nil {
				m.layouts[string(e.layout)] = m.parseLayout(e.layout)
			}
			if e.id <= m.subject.mark.Floor || e.op != 'T' && e.recipe != m.subject.logger.Recipe.ID {
				continue
			}
			ev := event{entry: e, subject: m.subject, place: i}
			if st.blind && e.op != 'T' {
				ev.lost = "its changes were logged with or beside bytes that cannot be converted to UTF-8"
			} else if err := m.read(&ev, &arena); err != nil {
				return nil, fault.Permanentf("table %s: changelog entry %d cannot be read: %w; delete it from the changelog and run rowtide resync", m.subject.Name, e.id, err)
			}
			events = append(events, ev)
		}
	}
	return events, nil
}

func (st *stream) surprises(e entry) bool {
	m := st.members[e.relid]
	if m == nil {
		return !st.strangers[e.relid]
	}
	return e.layout != nil && m.layouts[string(e.layout)] == nil
}

func (m *member) parseLayout(text []byte) *layout {
	t, l := m.subject.Table, new(layout)
	for array := pgtext.ScanArray(text, 0); array.Next(); {
		if array.Token != pgtext.Element {
			continue
		}
		number, rest, _ := strings.Cut(string(array.Item.Text), " ")
		typeOID, _, _ := strings.Cut(rest, " ")
		column := -1
		for _, a := range m.relation.Columns {
			switch {
			case strconv.Itoa(int(a.Number)) != number:
			case fmt.Sprint(a.Type) == typeOID:
				column = t.Column(a.Name)
			default:
				l.retyped = true
			}
		}
		l.columns = append(l.columns, column)
	}
	for i := range t.Columns {
		l.short = l.short || !slices.Contains(l.columns, i)
	}
	l.keyed = len(t.Key) > 0 && !slices.ContainsFunc(t.Key, func(i int) bool { return !slices.Contains(l.columns, i) })
	return l
}

// read fills in an event's rows.
func (m *member) read(ev *event, arena *pg.Arena) (err error) {
	if ev.op == 'T' {
		return nil
	}
	t := m.subject
	columns := t.Key
	if ev.layout != nil {
		l := m.layouts[string(ev.layout)]
		columns, ev.image, ev.doubtful = l.columns, t.images && !l.retyped, l.short || t.virtual
		if !l.keyed && (len(t.Key) > 0 || l.retyped) {
			ev.lost = "rows were logged before a column changed"
			return nil
		}
	} else if t.images || len(t.logger.Recipe.Key) != len(t.Key) {
		ev.lost = "keys were logged where rows are needed"
		return nil
	}
	var extra [2]bool
	if ev.before, extra[0], err = parseRow(ev.old, columns, len(t.Columns), ev.image, arena); err != nil {
		return err
	}
	if ev.after, extra[1], err = parseRow(ev.new, columns, len(t.Columns), ev.image, arena); err != nil {
		return err
	}
	if len(t.Key) == 0 && len(t.Columns) > 0 && ev.doubtful && (extra[0] || extra[1]) {
		ev.lost = "a transaction older than a column wrote to it"
	}
	return nil
}

// parseRow places the fields of record text, and reports whether there were more
// than columns. With whole, a column that had no field is NULL.
func parseRow(text []byte, columns []int, width int, whole bool, arena *pg.Arena) (row capture.Row, extra bool, err error) {
	if text == nil {
		return nil, false, nil
	}
	row = arena.Row(width)
	if whole {
		for i := range row {
			row[i].State = capture.Null
		}
	}
	record, n := pgtext.ScanRecord(text), 0
	for ; record.Next(); n++ {
		switch {
		case n >= len(columns) || columns[n] < 0:
		case record.Item.Null:
			row[columns[n]] = capture.Value{State: capture.Null}
		default:
			row[columns[n]] = capture.Value{State: capture.Present, Text: record.Item.Text}
		}
	}
	if record.Err() == nil && n < len(columns) {
		return nil, false, fmt.Errorf("it has %d fields instead of %d", n, len(columns))
	}
	return row, n > len(columns), record.Err()
}
