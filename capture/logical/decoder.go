package logical

import (
	"fmt"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// decoder collects pgoutput's messages, protocol 1, into drafts. It asks the server nothing.
type decoder struct {
	// owners has the tables that each leaf belongs to: a partition may be
	// captured both by itself and through its root.
	owners   map[uint32][]*capture.Table
	mappings map[uint32][]*mapping
	arena    pg.Arena

	draft draft
	// whole is the part of the draft that ends with a commit.
	whole extent
	txn   transaction
}

// draft is a batch that is yet to be checked against the source.
type draft struct {
	// changes have 32-bit XIDs.
	changes []capture.Change
	rereads []reread
	bytes   int
	stale   []capture.Stale
	// xids must be visible before anything here is acted on.
	xids []uint32
	// surprised reports a relation that is not as the tables were opened, and
	// suspects are the tables known to be concerned.
	surprised bool
	suspects  []*capture.Table
	end       place
	asOf      time.Time
}

// extent measures a draft.
type extent struct{ changes, rereads, bytes int }

func (d *draft) extent() extent { return extent{len(d.changes), len(d.rereads), d.bytes} }

// reaches counts a row that will be read again as a change of its own.
func (e extent) reaches(limit capture.Limit) bool {
	return e.changes > 0 && (e.changes+e.rereads >= limit.Changes || e.bytes >= limit.Bytes)
}

type transaction struct {
	// commit is the LSN of the commit record, or zero between transactions.
	commit  uint64
	xid     uint32
	time    time.Time
	ordinal uint64
	row     rowMark
}

func newDecoder(tables []*capture.Table, from place) *decoder {
	d := &decoder{owners: map[uint32][]*capture.Table{}, mappings: map[uint32][]*mapping{}, draft: draft{end: from}}
	for _, table := range tables {
		for _, leaf := range table.Leaves {
			d.owners[leaf.OID] = append(d.owners[leaf.OID], table)
		}
	}
	return d
}

// overflows reports that f continues a transaction which alone has filled the limit.
func (d *decoder) overflows(f frame, limit capture.Limit) bool {
	all := d.draft.extent()
	open := extent{all.changes - d.whole.changes, all.rereads - d.whole.rereads, all.bytes - d.whole.bytes}
	return open.reaches(limit) && f.message != nil && f.message[0] != 'C'
}

// cut makes the open transaction, so far, part of what take returns.
func (d *decoder) cut() {
	d.whole = d.draft.extent()
	d.draft.end.commit, d.draft.end.row = d.txn.commit, d.txn.row
}

// take returns the draft up to the last commit or cut.
func (d *decoder) take() *draft {
	taken, whole := d.draft, d.whole
	d.draft, d.whole = draft{end: taken.end}, extent{}
	d.draft.changes = append(make([]capture.Change, 0, len(taken.changes)+len(taken.changes)/16), taken.changes[whole.changes:]...)
	d.draft.rereads = slices.Clone(taken.rereads[whole.rereads:])
	d.draft.bytes = taken.bytes - whole.bytes
	if len(d.draft.changes) > 0 {
		d.involve()
	}
	taken.changes, taken.rereads, taken.bytes = taken.changes[:whole.changes], taken.rereads[:whole.rereads], whole.bytes
	return &taken
}

func (d *decoder) decode(f frame) error {
	if f.message == nil {
		if d.txn.commit == 0 {
			d.advance(f.lsn)
		}
		return nil
	}
	kind, c := f.message[0], cursor{rest: f.message[1:]}
	if (kind == 'B') != (d.txn.commit == 0) {
		return fmt.Errorf("%w: %q is out of order", errMalformed, kind)
	}
	switch kind {
	case 'B':
		d.txn = transaction{commit: c.uint64(), time: serverTime(int64(c.uint64())), xid: c.uint32()}
	case 'C':
		d.commit(&c, f.sent)
	case 'R':
		d.relation(&c)
	case 'I':
		d.change(&c, f.lsn, capture.Insert)
	case 'U':
		d.change(&c, f.lsn, capture.Update)
	case 'D':
		d.change(&c, f.lsn, capture.Delete)
	case 'T':
		d.truncate(&c, f.lsn)
	case 'Y', 'O': // a type's name, a transaction's origin
	default:
		c.broken = true
	}
	if c.broken {
		return fmt.Errorf("%w: %q of %d bytes", errMalformed, kind, len(f.message))
	}
	return nil
}

func (d *decoder) advance(lsn uint64) {
	end := &d.draft.end
	if end.lsn = max(end.lsn, lsn); end.lsn > end.commit {
		*end = place{lsn: end.lsn}
	}
}

func (d *decoder) commit(c *cursor, sent int64) {
	c.byte()   // flags
	c.uint64() // the LSN that Begin gave
	d.advance(c.uint64())
	// A transaction replicated from elsewhere has its origin's clock, which may be ahead.
	d.draft.asOf = later(d.draft.asOf, serverTime(min(int64(c.uint64()), sent)))
	d.whole, d.txn = d.draft.extent(), transaction{}
}

func (d *decoder) relation(c *cursor) {
	oid := c.uint32()
	c.string() // schema
	c.string() // name
	c.byte()   // kind of replica identity
	var sent []sentColumn
	for n := c.uint16(); n > 0 && !c.broken; n-- {
		sent = append(sent, sentColumn{identity: c.byte()&1 != 0, name: c.string(), typeOID: c.uint32(), modifier: int32(c.uint32())})
	}
	var mappings []*mapping
	fits := d.owners[oid] != nil // else it may be a new partition
	for _, table := range d.owners[oid] {
		m := newMapping(table, sent)
		if mappings = append(mappings, m); !m.fits {
			fits, d.draft.suspects = false, append(d.draft.suspects, table)
		}
	}
	if d.mappings[oid] = mappings; !fits {
		d.draft.surprised = true
		d.involve()
	}
}

// involve notes that the draft depends on the open transaction.
func (d *decoder) involve() {
	if n := len(d.draft.xids); n == 0 || d.draft.xids[n-1] != d.txn.xid {
		d.draft.xids = append(d.draft.xids, d.txn.xid)
	}
}

// step moves on to the change at lsn, and reports whether it is yet to be delivered.
func (d *decoder) step(lsn uint64) bool {
	if d.txn.row.lsn != lsn {
		d.txn.row = rowMark{lsn: lsn}
	}
	d.txn.row.repeat++
	return d.txn.commit != d.draft.end.commit || d.txn.row.after(d.draft.end.row)
}

func (d *decoder) change(c *cursor, lsn uint64, op capture.Op) {
	oid := c.uint32()
	mappings, described := d.mappings[oid]
	c.broken = c.broken || !described
	if d.txn.ordinal++; !d.step(lsn) {
		return
	}
	for _, m := range mappings {
		tuples, copied := *c, d.arena.Bytes
		before, after := m.rows(&tuples, &d.arena, op)
		if tuples.broken {
			c.broken = true
			return
		}
		if !m.deliverable(op, before, after) {
			d.report(m.table, capture.RowsChanged, "rows were written under a former key, replica identity or set of columns")
			continue
		}
		d.draft.bytes += d.arena.Bytes - copied
		change := d.emit(m.table, op, before, after)
		// A key that is not strict may have been held by two rows in turn, or at once.
		if loose := len(m.table.Key) > 0 && !m.table.KeyStrict; loose || m.incomplete && op != capture.Delete {
			d.draft.rereads = append(d.draft.rereads, reread{m.table, change.Keyed()})
			if loose && change.KeyChanged() {
				d.draft.rereads = append(d.draft.rereads, reread{m.table, before})
			}
		}
	}
}

func (d *decoder) truncate(c *cursor, lsn uint64) {
	count, due := c.uint32(), d.step(lsn)
	c.byte() // CASCADE and RESTART IDENTITY
	emptied := map[*capture.Table]int{}
	for ; count > 0 && !c.broken; count-- {
		d.txn.ordinal++
		for _, table := range d.owners[c.uint32()] {
			if emptied[table]++; due && emptied[table] == len(table.Leaves) {
				d.emit(table, capture.Truncate, nil, nil)
			}
		}
	}
	for table, leaves := range emptied {
		if due && leaves < len(table.Leaves) {
			d.report(table, capture.RowsRemoved, "a partition was truncated")
		}
	}
}

func (d *decoder) emit(table *capture.Table, op capture.Op, before, after capture.Row) *capture.Change {
	d.involve()
	d.draft.changes = append(d.draft.changes, capture.Change{
		Table: table, Op: op, Old: before, New: after,
		ID: capture.ID{Major: d.txn.commit, Minor: d.txn.ordinal}, XID: uint64(d.txn.xid), Time: d.txn.time,
	})
	return &d.draft.changes[len(d.draft.changes)-1]
}

func (d *decoder) report(table *capture.Table, cause capture.Cause, reason string) {
	d.involve()
	if stale := (capture.Stale{Table: table.Name, Cause: cause, Reason: reason}); !slices.Contains(d.draft.stale, stale) {
		d.draft.stale = append(d.draft.stale, stale)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
