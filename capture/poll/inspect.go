package poll

import (
	"context"
	"fmt"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// largeTable is the number of rows from which scans make for noticeable lag.
const largeTable = 100_000

func (s *source) Inspect(ctx context.Context, tables []*capture.Table) (capture.Health, error) {
	var health capture.Health
	if len(tables) == 0 {
		return health, nil
	}
	methods, err := s.methods(ctx, tables)
	if err != nil {
		return health, err
	}
	var standby, counted bool
	if err := s.Pool.QueryRow(ctx, "SELECT pg_is_in_recovery(), current_setting('track_counts')::bool").Scan(&standby, &counted); err != nil {
		return health, err
	}
	switch {
	case standby:
		health.Findings = append(health.Findings, capture.Finding{
			Problem: "the source is a standby, which shows a transaction only from its first write: a row stamped more than " +
				"poll.overlap before that waits for the next reconcile, and deletes are looked for on a timer",
			Fix: "poll the primary, or set poll.overlap above the length of the longest transaction",
		})
	case !counted:
		health.Findings = append(health.Findings, capture.Finding{
			Problem: "track_counts is off, so after any write every polled table is searched for deletes",
			Fix:     "set track_counts = on in the server's configuration",
		})
	}
	for _, m := range methods {
		if problem, fix := m.weakness(); problem != "" {
			health.Findings = append(health.Findings, capture.Finding{Table: m.table.Name, Problem: problem, Fix: fix})
		}
	}
	return health, nil
}

func (m *method) weakness() (problem, fix string) {
	large := m.estimate() >= largeTable
	switch {
	case m.refusal != nil || m.Install: // Probe says what there is to say
	case len(m.table.Key) == 0 && (large || m.opaque()):
		return "it has no key, so all of it is compared after every write", "set key to columns that are unique and never NULL"
	case m.opaque() && m.stamp < 0:
		return "it has no timestamp column, so all of it is compared after any write to the server", "give it an updated_at column, or set poll.column"
	case m.opaque() || m.table.Kind == capture.MaterializedView:
	case m.stamp < 0 && large:
		return fmt.Sprintf("it has no timestamp column, so its %d or so rows are scanned after every write", m.estimate()),
			"set poll.column to an indexed timestamp, or set poll.install to true and run rowtide migrate up"
	case m.stamp >= 0 && !m.indexed():
		return fmt.Sprintf("the poll column %s has no index, so the table is scanned after every write", m.stampName), m.createIndex()
	case m.deletion != nil && !m.deletion.walkable():
		problem = fmt.Sprintf("a soft delete that sets %s but not %s waits for the next reconcile", m.deletion.stampName, m.stampName)
		if m.deletion.refusal != nil {
			return problem, m.deletion.refusal.Fix
		}
		return problem, m.deletion.createIndex()
	}
	return "", ""
}

func (m *method) createIndex() string {
	create := "CREATE INDEX CONCURRENTLY ON "
	if m.table.Kind == capture.Partitioned {
		create = "CREATE INDEX ON "
	}
	return create + pg.Qualified(m.table.Name) + " (" + pg.Ident(m.stampName) + ")"
}
