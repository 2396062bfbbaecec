// Package state is the format of a checkpoint: what a pipeline stores in its
// destination, and what status and verify read from there.
package state

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/rowtide/rowtide/apply"
	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
)

// Version is the format that this release writes.
const Version = 1

const (
	sourceMark   = "source"
	troubleMark  = "trouble"
	streamPrefix = "stream:"
	tablePrefix  = "table:"
)

// State is one source's checkpoint in one destination.
type State struct {
	// Source is zero before the first start.
	Source Source
	// Streams are keyed by mode. A nil Stream is one whose mark is to be removed.
	Streams map[string]*Stream
	Tables  map[capture.Name]*Table
	// Trouble is why the last writer gave up, until one runs again.
	Trouble string
}

// Source is what concerns all tables.
type Source struct {
	Version  int         `json:"version"`
	Identity pg.Identity `json:"identity"`
	// Atomic is empty, AtomicOn, or why atomic writes are suspended.
	Atomic string `json:"atomic,omitempty"`
}

// AtomicOn means that readers see whole transactions only.
const AtomicOn = "on"

// Stream is how far one mode has been applied.
type Stream struct {
	Position capture.Position `json:"position"`
	AsOf     time.Time        `json:"as_of,omitzero"`
	Late     []Late           `json:"late,omitempty"`
	Behind   time.Duration    `json:"behind,omitempty"`
	// Changes counts all that the stream has delivered.
	Changes int64 `json:"changes"`
}

// Late is a table that its Stream's AsOf does not cover.
type Late struct {
	Schema string    `json:"schema"`
	Table  string    `json:"table"`
	AsOf   time.Time `json:"as_of,omitzero"`
}

// Advance moves the Stream past a batch.
func (s *Stream) Advance(batch capture.Batch) {
	s.Position, s.Behind = batch.Position, batch.Behind
	s.Changes += int64(len(batch.Changes))
	if batch.AsOf.IsZero() {
		return
	}
	s.AsOf, s.Late = batch.AsOf, nil
	for name, asOf := range batch.Late {
		s.Late = append(s.Late, Late{name.Schema, name.Table, asOf})
	}
}

// TableAsOf is the moment, by the source's clock, up to which a table has been
// applied. It is zero if the Stream is nil or has not said.
func (s *Stream) TableAsOf(name capture.Name) time.Time {
	if s == nil {
		return time.Time{}
	}
	for _, late := range s.Late {
		if late.Schema == name.Schema && late.Table == name.Table {
			return late.AsOf
		}
	}
	return s.AsOf
}

// Parse reads a checkpoint's marks.
func Parse(marks apply.Marks) (*State, error) {
	s := &State{Streams: map[string]*Stream{}, Tables: map[capture.Name]*Table{}}
	if value, ok := marks[sourceMark]; ok {
		if err := json.Unmarshal(value, &s.Source); err != nil {
			return nil, damaged(sourceMark, err)
		}
	}
	if s.Source.Version > Version {
		return nil, fault.Permanentf("the checkpoint has format %d and this rowtide reads up to %d; run a newer rowtide", s.Source.Version, Version)
	}
	for name, value := range marks {
		var err error
		switch {
		case name == troubleMark:
			err = json.Unmarshal(value, &s.Trouble)
		case strings.HasPrefix(name, streamPrefix):
			stream := new(Stream)
			err = json.Unmarshal(value, stream)
			s.Streams[strings.TrimPrefix(name, streamPrefix)] = stream
		case strings.HasPrefix(name, tablePrefix):
			table := new(Table)
			err = json.Unmarshal(value, table)
			s.Tables[table.Name()] = table
		}
		if err != nil {
			return nil, damaged(name, err)
		}
	}
	return s, nil
}

func damaged(mark string, err error) error {
	return fault.Permanentf("the checkpoint's entry %q cannot be read: %w; delete the checkpoint to have every table compared anew", mark, err)
}

// CheckSource refuses a database other than the one that the State describes.
func (s *State) CheckSource(found pg.Identity) error {
	if s.Source.Version == 0 || s.Source.Identity.SameDatabase(found) {
		return nil
	}
	return fault.Permanentf("the URL leads to %s, but the checkpoint is of %s; correct the URL or, if the copy is to follow "+
		"the new database and lose the rows that it lacks, run rowtide resync --accept-new-source", found, s.Source.Identity)
}

// Modes returns the mode of each table that has one.
func (s *State) Modes() map[capture.Name]string {
	modes := map[capture.Name]string{}
	for name, t := range s.Tables {
		if t.Mode != "" {
			modes[name] = t.Mode
		}
	}
	return modes
}

// Edit collects changed parts of a State as marks.
type Edit apply.Marks

// Source records the part that concerns all tables.
func (e Edit) Source(source Source) { e[sourceMark] = encode(source) }

// Trouble records why the writer gives up, or with "" that all is well.
func (e Edit) Trouble(text string) {
	if e[troubleMark] = nil; text != "" {
		e[troubleMark] = encode(text)
	}
}

// Stream records a mode's progress, or with nil that the mode is not in use.
func (e Edit) Stream(mode string, stream *Stream) {
	if e[streamPrefix+mode] = nil; stream != nil {
		e[streamPrefix+mode] = encode(stream)
	}
}

// Table records one table.
func (e Edit) Table(table *Table) { e[tablePrefix+pg.Qualified(table.Name())] = encode(table) }

func encode[T Source | *Stream | *Table | string](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encode a checkpoint: %v", err)) // only a year past 9999 could do this
	}
	return data
}
