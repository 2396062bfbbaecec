package trigger

import (
	"context"
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// touch is one key that a page's events name.
type touch struct {
	key capture.Row
	// first is the place of the first entry that names it, and xid the latest one's transaction.
	first int
	xid   uint64
	// wanted reports that its row must be read, and row is then what was found.
	wanted bool
	row    capture.Row

	// last is the index of the last event that names it.
	last int
	// fresh reports that it began with an insert.
	fresh bool
	// left is the row that images leave under the key.
	left capture.Row
}

// touches are a page's keys of one table, in order of appearance.
type touches struct {
	subject   *subject
	byKey     map[string]*touch
	list      []*touch
	respelled []pg.Found
}

// sides are the keys of one event. Where the key stays, before is nil.
type sides struct{ before, after *touch }

// gather finds the keys that events name, and which of them must be read.
//
// Log order is not row order: when a trigger updates a row that its statement has
// also written, the newer image can be logged first. So even with images, a key is
// read if one transaction logged it twice, or may have done so on another page.
func gather(events []event, tangled bool) (tables []*touches, keys []sides) {
	keys = make([]sides, len(events))
	bySubject := map[*subject]*touches{}
	var scratch []byte
	for i := range events {
		ev := &events[i]
		if len(ev.subject.Key) == 0 || ev.lost != "" || ev.op == 'T' {
			continue
		}
		ts := bySubject[ev.subject]
		if ts == nil {
			ts = &touches{subject: ev.subject, byKey: map[string]*touch{}}
			bySubject[ev.subject], tables = ts, append(tables, ts)
		}
		find := func(row capture.Row) *touch {
			if row == nil {
				return nil
			}
			scratch = ev.subject.AppendKey(scratch[:0], row)
			t := ts.byKey[string(scratch)]
			if t == nil {
				t = &touch{key: row, first: ev.place, fresh: ev.op == 'I'}
				ts.byKey[string(scratch)], ts.list = t, append(ts.list, t)
			}
			return t
		}
		k := sides{find(ev.before), find(ev.after)}
		if k.before == k.after {
			k.before = nil
		}
		for _, t := range [...]*touch{k.before, k.after} {
			if t != nil {
				t.wanted = t.wanted || !ev.image || ev.doubtful || tangled || !ev.subject.KeyStrict || t.xid == ev.xid
				t.xid = ev.xid
			}
		}
		keys[i] = k
	}
	return tables, keys
}

// warm makes the tables whose rows are wanted the hot ones. It fails if one was not hot before.
func (st *stream) warm(tables []*touches) error {
	var needed, cold []*capture.Table
	for _, ts := range tables {
		if slices.ContainsFunc(ts.list, func(t *touch) bool { return t.wanted }) {
			if needed = append(needed, ts.subject.Table); !slices.Contains(st.hot, ts.subject.Table) {
				cold = append(cold, ts.subject.Table)
			}
		}
	}
	if len(cold) > 0 {
		st.hot = append(st.hot, cold...)
		return errCold
	}
	// A few idle tables stay, which spares a second try when they are next written.
	if len(st.hot) > 2*len(needed)+8 {
		st.hot = needed
	}
	return nil
}

// lookUp reads the wanted rows, and returns how many of the page's entries that
// covers within maxBytes: at least one.
func lookUp(ctx context.Context, tx *pg.Tx, tables []*touches, entries, maxBytes int) (covered, bytes int, err error) {
	covered = entries
	for _, ts := range tables {
		var (
			asked []*touch
			keys  []capture.Row
		)
		for _, t := range ts.list {
			if t.wanted && t.first < covered {
				asked, keys = append(asked, t), append(keys, t.key)
			}
		}
		for budget := max(maxBytes-bytes, maxBytes/len(tables), 1); len(asked) > 0; budget = 1 {
			answer, err := tx.Lookup(ctx, ts.subject.Table, keys, budget)
			if err != nil {
				return 0, 0, err
			}
			for i, found := range answer.Rows {
				asked[i].row = found.Row
			}
			ts.respelled, bytes = append(ts.respelled, answer.Respelled...), bytes+answer.Bytes
			if asked, keys = asked[len(answer.Rows):], keys[len(answer.Rows):]; len(asked) > 0 && asked[0].first > 0 {
				covered = asked[0].first
				break
			}
		}
	}
	return covered, bytes, nil
}
