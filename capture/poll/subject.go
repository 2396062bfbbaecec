package poll

import (
	"fmt"
	"slices"
	"time"

	"github.com/rowtide/rowtide/capture"
)

// subject is a table in a Stream.
type subject struct {
	*method
	// followers is empty for a table that can only be compared whole. Then asOf is its own.
	followers []*follower
	asOf      time.Time

	opened, due time.Time
	// stepping reports that a step is under way. There is one at a time, so that
	// rows are delivered in the order in which they were read.
	stepping bool
	// resting is the end of the pause after the table was found busy.
	resting time.Time
	// slow reports that the last step outlasted the Stream's patience.
	slow bool

	counters counters
	hinted   hinted
	hintedAt time.Time
	owed     *owed
}

// owed is a Stale that no Batch has carried yet.
type owed struct {
	Cause  capture.Cause `json:"cause"`
	Reason string        `json:"reason"`
}

func (m *method) routes() []route {
	switch {
	case m.opaque() && m.stamp < 0:
		return nil
	case !m.opaque() && (m.stamp < 0 || !m.indexed()):
		return []route{byScan}
	case m.column().NotNull || m.stamped():
		return []route{byStamp}
	}
	return []route{byStamp, byNull}
}

// basis is what a saved mark depends on.
func (m *method) basis() string {
	if m.stamp < 0 {
		return digest(fmt.Sprint(m.table.OID, m.opaque()))
	}
	return digest(fmt.Sprint(m.table.OID, m.opaque(), m.column().Number, m.column().Type.OID), m.zone)
}

// keyBasis is what a saved place within a pass depends on.
func (m *method) keyBasis() string {
	var parts []string
	for _, i := range m.table.Key {
		column := m.table.Columns[i]
		parts = append(parts, fmt.Sprint(column.Number, column.TypeOID, column.Modifier))
	}
	return digest(parts...)
}

// caughtUp is the moment before which all of the table's changes have been delivered.
func (t *subject) caughtUp() time.Time {
	switch {
	case t.owed != nil && t.owed.Cause != capture.RowsRemoved:
		return time.Time{}
	case len(t.followers) == 0:
		return t.asOf
	}
	return slices.MinFunc(t.followers, func(a, b *follower) int { return a.asOf.Compare(b.asOf) }).asOf
}

// available reports that the table can be read now without waiting.
func (t *subject) available(now time.Time, locked map[uint32]bool) bool {
	return !t.stepping && !now.Before(t.resting) && !slices.ContainsFunc(t.nodes, func(n node) bool { return locked[n.oid] })
}
