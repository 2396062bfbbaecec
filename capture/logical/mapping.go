package logical

import (
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// sentColumn is a column as a Relation message describes it: as it was when
// the changes that follow were written.
type sentColumn struct {
	name     string
	typeOID  uint32
	modifier int32
	identity bool
}

// mapping turns the tuples of one leaf into rows of an opened Table.
type mapping struct {
	table *capture.Table
	sent  []sentColumn
	// target has the Table's column for each one sent, or -1.
	target []int
	// added are the columns that a table with no key has gained since.
	added []int
	// fits reports that the leaf is as the Table describes it.
	fits bool
	// usable reports that new rows can be told apart, and identified that old ones can too.
	usable, identified bool
	// incomplete reports that only a lookup gives a right row: a column is
	// generated and not sent, or was added, renamed or retyped since.
	incomplete bool
}

func newMapping(table *capture.Table, sent []sentColumn) *mapping {
	m := &mapping{table: table, sent: sent, target: make([]int, len(sent)), fits: true, usable: true, identified: true}
	source := slices.Repeat([]int{-1}, len(table.Columns))
	unmatched := false
	for n, column := range sent {
		i := table.Column(column.name)
		if i < 0 || table.Columns[i].TypeOID != column.typeOID {
			m.target[n], m.fits, unmatched = -1, false, true
			continue
		}
		m.target[n], source[i] = i, n
		if table.Columns[i].Modifier != column.modifier {
			m.fits, m.incomplete = false, len(table.Key) > 0
		}
	}
	keyless := len(table.Key) == 0
	for i, column := range table.Columns {
		needed := keyless || slices.Contains(table.Key, i)
		switch {
		case source[i] >= 0:
			m.identified = m.identified && (!needed || sent[source[i]].identity)
		case column.Generated && !needed:
			m.incomplete = true
		case keyless && !unmatched && !column.Generated: // else it may be one renamed or retyped
			m.added, m.fits = append(m.added, i), false
		default:
			m.usable, m.fits, m.incomplete = m.usable && !needed, false, true
		}
	}
	m.fits = m.fits && m.identified
	return m
}

// row reads a tuple. One that holds only the replica identity has NULL in place
// of its other values, which stay Unchanged here.
func (m *mapping) row(c *cursor, arena *pg.Arena, identityOnly bool) capture.Row {
	if int(c.uint16()) != len(m.target) {
		c.broken = true
		return nil
	}
	row := arena.Row(len(m.table.Columns))
	for n, i := range m.target {
		var text []byte
		switch c.byte() {
		case 't':
			text = c.counted()
		case 'n':
		case 'u':
			continue
		default:
			c.broken = true
			return nil
		}
		if i >= 0 && (!identityOnly || m.sent[n].identity) {
			row[i] = arena.Value(text)
		}
	}
	for _, i := range m.added {
		row[i].State = capture.Null
	}
	return row
}

// rows reads the tuples of an Insert, Update or Delete message.
func (m *mapping) rows(c *cursor, arena *pg.Arena, op capture.Op) (before, after capture.Row) {
	kind := c.byte()
	if op != capture.Insert && (kind == 'K' || kind == 'O') {
		before = m.row(c, arena, kind == 'K')
		if op == capture.Delete {
			return before, nil
		}
		kind = c.byte()
	}
	if kind != 'N' || op == capture.Delete || c.broken {
		c.broken = true
		return nil, nil
	}
	after = m.row(c, arena, false)
	if before != nil {
		// The server leaves out large values that did not change, also in the key.
		for i := range after {
			if after[i].State == capture.Unchanged {
				after[i] = before[i]
			}
		}
	}
	return before, after
}

// deliverable reports whether a change says which row it concerns.
func (m *mapping) deliverable(op capture.Op, before, after capture.Row) bool {
	if !m.usable || op != capture.Insert && !m.identified {
		return false
	}
	if len(m.table.Key) == 0 {
		return (op == capture.Insert || before != nil) && before.Whole() && after.Whole()
	}
	for _, i := range m.table.Key {
		if before != nil && before[i].State == capture.Unchanged || after != nil && after[i].State == capture.Unchanged {
			return false
		}
	}
	return true
}
