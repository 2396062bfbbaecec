package trigger

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// segments are locked before each snapshot, since pruning truncates them.
var segments = []*capture.Table{
	{Name: capture.Name{Schema: "rowtide", Table: "changelog_0"}, Kind: capture.Ordinary},
	{Name: capture.Name{Schema: "rowtide", Table: "changelog_1"}, Kind: capture.Ordinary},
}

// gauge is the state of the changelog as a whole.
type gauge struct {
	changelog               uint32
	entry, dropped, ceiling int64
	horizon                 uint64
	spared                  []int64
}

// readGauge also steers the planner, which has no statistics on a table that is
// truncated every minute, to the changelog's indexes. See restorePlanner.
func readGauge(ctx context.Context, tx *pg.Tx) (g gauge, err error) {
	err = tx.Conn.QueryRow(ctx, `
		SELECT 'rowtide.changelog_0'::regclass::oid, c.entry, c.dropped, c.ceiling, coalesce(s.horizon::text::int8, 0), s.spared::text::int8[],
		       set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true)
		FROM rowtide.counters c LEFT JOIN rowtide.state s
		ON s.origin = (SELECT system_identifier FROM pg_control_system()) || '/' || 'rowtide.changelog_0'::regclass::oid`,
	).Scan(&g.changelog, &g.entry, &g.dropped, &g.ceiling, &g.horizon, &g.spared, nil, nil, nil)
	return g, err
}

func restorePlanner(ctx context.Context, tx *pg.Tx) error {
	return tx.Conn.PgConn().Exec(ctx, "SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT; SET LOCAL enable_sort TO DEFAULT").Close()
}

func (g gauge) full() bool { return g.entry >= g.ceiling }

// prunedPast reports whether entries may be gone that a snapshot does not see.
func (g gauge) prunedPast(s pg.Snapshot) bool {
	return g.horizon >= s.Xmax || slices.ContainsFunc(s.Open, func(xid uint64) bool {
		return xid <= g.horizon && !slices.Contains(g.spared, int64(xid))
	})
}

// entry is one row of the changelog.
type entry struct {
	id     int64
	xid    uint64
	at     time.Time
	relid  uint32
	recipe int32
	op     byte
	// old and new are keys, or whole rows if there is a layout.
	old, new, layout []byte
	nested           bool
}

const (
	entryColumns = "id, xid, logged_at, relid, recipe, op, old, new, layout::text, nested"
	blindColumns = "id, xid, logged_at, relid, recipe, op, NULL::text, NULL::text, layout::text, nested"
)

// errUnconvertible asks for another try with blindColumns. Otherwise one logged
// row would stop every consumer for good, even after its table was corrected.
var errUnconvertible = errors.New("the changelog cannot be read as UTF-8")

// unseen selects the entries that the transaction sees and from does not, at a
// cost that does not depend on what else the changelog holds.
func unseen(columns string, from, to pg.Snapshot) string {
	sql := fmt.Sprintf("SELECT %s FROM rowtide.changelog WHERE xid >= '%d' AND xid < '%d'", columns, from.Xmax, to.Xmax)
	var ended []string
	for _, xid := range from.Open {
		if to.Sees(xid) {
			ended = append(ended, strconv.FormatUint(xid, 10))
		}
	}
	if len(ended) > 0 {
		sql += fmt.Sprintf(" UNION ALL SELECT %s FROM rowtide.changelog WHERE xid = ANY ('{%s}')", columns, strings.Join(ended, ","))
	}
	return sql
}

// openWindow starts the window that ends at the transaction's snapshot. It
// returns all its entries, or none if they exceed the limit.
func openWindow(ctx context.Context, tx *pg.Tx, columns string, from pg.Snapshot, limit capture.Limit) (w window, entries []entry, whole bool, err error) {
	w = window{To: snapshot{tx.Snapshot}, At: tx.Began}
	entries, more, err := fetch(ctx, tx, unseen(columns, from, tx.Snapshot), limit)
	if err != nil {
		return w, nil, false, err
	}
	if more {
		err = tx.Conn.QueryRow(ctx, "SELECT min(id) - 1, max(id) FROM ("+unseen("id", from, tx.Snapshot)+") AS w").Scan(&w.After, &w.Last)
		return w, nil, false, err
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.id, b.id) })
	if len(entries) > 0 {
		w.Last = entries[len(entries)-1].id
	}
	return w, entries, true, nil
}

// page returns the window's next entries.
func (w window) page(ctx context.Context, tx *pg.Tx, columns string, from pg.Snapshot, limit capture.Limit) (entries []entry, more bool, err error) {
	return fetch(ctx, tx, fmt.Sprintf(`SELECT %s FROM rowtide.changelog WHERE id > %d AND id <= %d
		AND pg_visible_in_snapshot(xid, '%s') AND NOT pg_visible_in_snapshot(xid, '%s') ORDER BY id`,
		columns, w.After, w.Last, w.To, from), limit)
}

// postgresEpoch is 2000-01-01 in microseconds, from which binary timestamps count.
const postgresEpoch = 946_684_800_000_000

func fetch(ctx context.Context, tx *pg.Tx, sql string, limit capture.Limit) (entries []entry, more bool, err error) {
	const binaryFormat = 1
	var arena pg.Arena
	reader := tx.Conn.PgConn().ExecParams(ctx, fmt.Sprintf("%s LIMIT %d", sql, limit.Changes+1), nil, nil, nil, []int16{binaryFormat})
	for reader.NextRow() {
		if more = len(entries) >= limit.Changes || arena.Bytes >= limit.Bytes; more {
			break
		}
		v := reader.Values()
		entries = append(entries, entry{
			id: int64(binary.BigEndian.Uint64(v[0])), xid: binary.BigEndian.Uint64(v[1]),
			at:    time.UnixMicro(postgresEpoch + int64(binary.BigEndian.Uint64(v[2]))).UTC(),
			relid: binary.BigEndian.Uint32(v[3]), recipe: int32(binary.BigEndian.Uint32(v[4])), op: v[5][0],
			old: arena.Value(v[6]).Text, new: arena.Value(v[7]).Text, layout: arena.Value(v[8]).Text,
			nested: len(v[9]) == 1 && v[9][0] == 1,
		})
	}
	_, err = reader.Close()
	if code := pg.Code(err); code == "22021" || code == "22P05" {
		err = fmt.Errorf("%w: %w", errUnconvertible, err)
	}
	return entries, more, err
}
