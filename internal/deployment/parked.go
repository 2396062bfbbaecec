package deployment

import (
	"context"
	"slices"
	"time"

	"github.com/rowtide/rowtide/internal/fault"
)

// ParkedSource lists a source's tables that have parked rows.
type ParkedSource struct {
	Name   string        `json:"name"`
	Tables []ParkedTable `json:"tables"`
}

// ParkedTable is part of a ParkedSource.
type ParkedTable struct {
	Table string      `json:"table"`
	Rows  []ParkedRow `json:"parked"`
}

// ParkedRow is a row that MongoDB refused.
type ParkedRow struct {
	Key   string    `json:"key"`
	Cause string    `json:"cause"`
	Time  time.Time `json:"time"`
}

// Parked has an entry for each selected source.
func (d *Deployment) Parked(ctx context.Context, selected []Selected) ([]ParkedSource, error) {
	if d.mongo == nil {
		return nil, fault.Usagef("rows are parked in MongoDB; set target.url, or pass --target")
	}
	sources := make([]ParkedSource, len(selected))
	for i, s := range selected {
		parked, err := s.Target.Parked(ctx)
		if err != nil {
			return nil, s.blame(err)
		}
		tables := []ParkedTable{}
		for _, p := range parked {
			name := p.Table.String()
			n := slices.IndexFunc(tables, func(t ParkedTable) bool { return t.Table == name })
			if n < 0 {
				n, tables = len(tables), append(tables, ParkedTable{Table: name})
			}
			tables[n].Rows = append(tables[n].Rows, ParkedRow{p.Label, p.Cause, p.Time.UTC()})
		}
		sources[i] = ParkedSource{s.Config.Name, tables}
	}
	return sources, nil
}
