package trigger

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
)

const positionVersion = 1

type position struct {
	Version int `json:"version"`
	// Origin names the line of history, and the changelog, that the rest refers to.
	Origin string `json:"origin"`
	// From sees the transactions that have been delivered.
	From snapshot `json:"from"`
	// Window is set while the next one is being read in pages.
	Window *window `json:"window,omitempty"`
	// Windows counts those that held entries. While it stands, there is nothing to acknowledge.
	Windows int64 `json:"windows"`
	// Dropped is the count of unlogged changes that has been reported as a gap.
	Dropped int64 `json:"dropped"`
	// Owed is yet to be reported.
	Owed   []capture.Stale `json:"owed,omitempty"`
	Tables []tableMark     `json:"tables"`
}

// window is the entries that To sees and From does not.
type window struct {
	To snapshot  `json:"to"`
	At time.Time `json:"at"`
	// The ids after After and up to Last remain.
	After int64 `json:"after"`
	Last  int64 `json:"last"`
	// Tangled reports that a row was written from within a trigger, so that its
	// images may be out of order across pages.
	Tangled bool `json:"tangled,omitempty"`
}

// tableMark is what must stay the same for a table's capture to be unbroken.
type tableMark struct {
	Name     capture.Name `json:"name"`
	OID      uint32       `json:"oid"`
	Triggers string       `json:"triggers"`
	Key      string       `json:"key"`
	// Floor is the last entry from before the table was followed.
	Floor  int64               `json:"floor"`
	Leaves map[uint32]leafMark `json:"leaves,omitempty"`
}

type leafMark struct {
	Rows     string `json:"rows"`
	Truncate string `json:"truncate,omitempty"`
	// File shows a truncate where no trigger does.
	File uint32 `json:"file,omitempty"`
}

type snapshot struct{ pg.Snapshot }

func (s snapshot) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s *snapshot) UnmarshalText(text []byte) (err error) {
	s.Snapshot, err = pg.ParseSnapshot(string(text))
	return err
}

func (p position) encode() capture.Position {
	text, _ := json.Marshal(p) // no field can fail
	return text
}

func parsePosition(text capture.Position) (p position, err error) {
	if len(text) == 0 {
		return p, nil
	}
	if err := json.Unmarshal(text, &p); err != nil || p.Version != positionVersion {
		return p, fault.Permanentf("the stored position has format %d, or is damaged; this release of trigger mode reads format %d", p.Version, positionVersion)
	}
	return p, nil
}

func markOf(t *capture.Table, f family, logger hook) tableMark {
	mark := tableMark{Name: t.Name, OID: t.OID, Triggers: digest(logger.Mark + " " + f[0].hook(truncateFunction).Mark)}
	for _, i := range t.Key {
		mark.Key += fmt.Sprintf("%d:%d ", t.Columns[i].Number, t.Columns[i].TypeOID)
	}
	if t.Kind != capture.Partitioned {
		return mark
	}
	mark.Leaves = map[uint32]leafMark{}
	for _, r := range f.leaves() {
		leaf := leafMark{Rows: digest(r.hook(logger.Function).Mark)}
		if truncate := r.hook(truncateFunction); truncate.fires() {
			leaf.Truncate = digest(truncate.Mark)
		} else {
			leaf.File = r.File
		}
		mark.Leaves[r.OID] = leaf
	}
	return mark
}

// since says what may have been missed since an earlier mark. The Cause is zero for nothing.
func (m tableMark) since(was tableMark) (cause capture.Cause, reason string) {
	switch {
	case m.OID != was.OID:
		return capture.Gap, "the table was dropped and made again"
	case m.Triggers != was.Triggers:
		return capture.Gap, "the table's trigger was disabled, replaced or altered"
	}
	for oid, leaf := range m.Leaves {
		switch old, known := was.Leaves[oid]; {
		case !known:
			cause, reason = capture.RowsChanged, "a partition was added"
		case leaf.Rows != old.Rows:
			return capture.Gap, "a partition's trigger was disabled, replaced or altered"
		case leaf != old && cause == 0:
			cause, reason = capture.RowsRemoved, "a partition may have been truncated"
		}
	}
	for oid := range was.Leaves {
		if _, kept := m.Leaves[oid]; !kept && cause == 0 {
			cause, reason = capture.RowsRemoved, "a partition was removed"
		}
	}
	if m.Key != was.Key {
		return capture.RowsChanged, "the table's key changed"
	}
	return cause, reason
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}
