package poll

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// counters are digests of a table's statistics. Each differs from an earlier one
// if such a write has happened since, or the statistics were reset.
type counters struct{ removed, rekeyed, written string }

// hinted is what the Stales reported so far have covered.
type hinted struct {
	Removed string `json:"removed,omitempty"`
	Rekeyed string `json:"rekeyed,omitempty"`
	// Commits stands in for both where there are no counters.
	Commits string `json:"commits,omitempty"`
}

// The least time between two hints, each of which has all keys walked.
const (
	afterDelete = 2 * time.Second
	uncounted   = 10 * time.Second
	// Nearly every update might have changed a key, and nearly none has. The
	// pause grows with the table, by a second for rekeyRows.
	leastAfterUpdate, mostAfterUpdate = 30 * time.Second, 15 * time.Minute
	rekeyRows                         = 5000
)

const countersQuery = `
	SELECT leaf, concat_ws(' ', pg_catalog.pg_relation_filenode(leaf), pg_catalog.pg_stat_get_tuples_deleted(leaf), extract(epoch FROM d.reset)),
	       pg_catalog.pg_stat_get_tuples_inserted(leaf), pg_catalog.pg_stat_get_tuples_updated(leaf),
	       pg_catalog.pg_stat_get_tuples_hot_updated(leaf), current_setting('track_counts')::bool
	FROM unnest($1::oid[]) AS leaf,
	     (SELECT pg_catalog.pg_stat_get_db_stat_reset_time(oid) AS reset FROM pg_catalog.pg_database WHERE datname = current_database()) AS d`

// readCounters sets each subject's counters, and reports whether the server keeps any.
func readCounters(ctx context.Context, q pg.Querier, subjects []*subject) (tracked bool, err error) {
	type statistics struct {
		removed                string
		inserted, updated, hot int64
	}
	var (
		oids  []uint32
		oid   uint32
		leaf  statistics
		byOID = map[uint32]statistics{}
	)
	for _, t := range subjects {
		oids = append(oids, leafOIDs(t.table)...)
	}
	rows, _ := q.Query(ctx, countersQuery, oids)
	_, err = pgx.ForEachRow(rows, []any{&oid, &leaf.removed, &leaf.inserted, &leaf.updated, &leaf.hot, &tracked}, func() error {
		byOID[oid] = leaf
		return nil
	})
	if err != nil {
		return false, err
	}
	for _, t := range subjects {
		var (
			removed                  strings.Builder
			inserted, updated, moved int64
		)
		for _, l := range t.table.Leaves {
			leaf := byOID[l.OID]
			removed.WriteString(leaf.removed + ",")
			inserted, updated, moved = inserted+leaf.inserted, updated+leaf.updated, moved+leaf.updated
			if t.table.KeyStrict { // a heap-only update changes no indexed column
				moved -= leaf.hot
			}
		}
		t.counters = counters{removed: digest(removed.String()), rekeyed: fmt.Sprint(moved), written: fmt.Sprint(removed.String(), inserted, updated)}
	}
	return tracked, nil
}

// cover records that a comparison begun after the mark leaves nothing to hint at.
func (t *subject) cover(now time.Time, m *mark) {
	t.hinted, t.hintedAt = hinted{Removed: t.counters.removed, Rekeyed: t.counters.rekeyed, Commits: digest(m.before)}, now
}

// hint owes a Stale if rows may have gone, or changed where no follower sees them.
func (t *subject) hint(now time.Time, m *mark, counted bool) {
	rest, reason := now.Sub(t.hintedAt), ""
	written := t.hinted.Commits != digest(m.after) || t.foreign()
	switch {
	case !counted || t.opaque():
		if written && rest >= uncounted {
			reason = "the source was written to, and keeps no count of this table's changes"
		}
	case t.hinted.Removed != t.counters.removed:
		if rest >= afterDelete {
			reason = "rows were deleted, or the table was truncated or rewritten"
		}
	case t.hinted.Rekeyed != t.counters.rekeyed && len(t.table.Key) > 0:
		pause := min(max(time.Duration(t.estimate()/rekeyRows)*time.Second, leastAfterUpdate), mostAfterUpdate)
		if min(rest, now.Sub(t.opened)) >= pause {
			reason = "an update may have changed a key"
		}
	}
	if reason != "" {
		cause := capture.RowsRemoved
		if len(t.table.Key) == 0 || len(t.followers) == 0 {
			cause = capture.RowsChanged
		}
		t.owe(cause, reason)
		t.cover(now, m)
	}
	if !written || reason != "" {
		t.asOf = m.clock
	}
}

func (t *subject) owe(cause capture.Cause, reason string) {
	if t.owed == nil || t.owed.Cause < cause {
		t.owed = &owed{Cause: cause, Reason: reason}
	}
}
