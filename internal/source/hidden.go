package source

import (
	"slices"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/state"
)

// GuardHidden gives the table a Problem if a column that was omitted or masked
// would now be stored: because it was renamed, or its table was renamed or detached.
func (t *Table) GuardHidden(known map[capture.Name]*state.Table) {
	own := known[t.Name()]
	if own != nil && own.Shape != nil && own.Shape.OID == t.Table.OID {
		if t.Problem != nil {
			return
		}
		if was, is, found := own.Shape.Exposed(t.Shape); found {
			t.Problem = fault.Permanentf("table %s: the omitted or masked column %s is now called %s; name it in omit or mask", t.Name(), was, is)
		}
		return
	}
	if t.Legacy = t.inherit(known); t.Legacy == nil || t.Problem != nil {
		return
	}
	for _, column := range t.Shape.Columns {
		if !column.Hidden && slices.Contains(t.Legacy.Hidden, column.Number) {
			t.Problem = fault.Permanentf("table %s was, or was part of, %s, where its column %s was omitted or masked; do the same for it under tables, or exclude it",
				t.Name(), t.Legacy.From, column.Name)
			return
		}
	}
}

func (t *Table) inherit(known map[capture.Name]*state.Table) *state.Legacy {
	for name, other := range known {
		if other.Legacy != nil && other.Legacy.OID == t.Table.OID {
			return other.Legacy
		}
		if other.Shape != nil {
			if hidden := other.Shape.HiddenIn(t.Table); hidden != nil {
				return &state.Legacy{From: name.String(), OID: t.Table.OID, Hidden: hidden}
			}
		}
	}
	return nil
}
