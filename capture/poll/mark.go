package poll

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/internal/pg"
)

// mark is the state of the source's transactions at one round. It is never modified.
type mark struct {
	// clock is the server's. It is zero in a mark read from a Position.
	clock time.Time
	// at precedes the start of each transaction that is neither ended nor in open.
	at    time.Time
	ended horizon
	// open gives, for each open transaction, a moment before it began.
	open map[string]time.Time
	// before and after differ from an earlier reading if anything has committed
	// since. They were read before and after the rest of the mark.
	before, after string
	// xmax is above every transaction that had committed when after was read.
	xmax uint64
}

// floor precedes the start of each transaction that had not ended.
func (m *mark) floor() time.Time { return m.reachBack(&mark{at: m.at}) }

// reachBack returns a moment before the start of each transaction that ended
// between m and later.
func (m *mark) reachBack(later *mark) time.Time {
	from := earlier(m.at, later.at) // the clock may have been set back
	for name, bound := range m.open {
		if _, still := later.open[name]; !still {
			from = earlier(from, bound)
		}
	}
	return from
}

// quietUntil reports that nothing committed between m and later.
func (m *mark) quietUntil(later *mark) bool { return m.before == later.after }

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// observer takes marks.
type observer struct {
	// last is the latest mark. Before the first, it is what a Position knew.
	last    *mark
	started time.Time
	standby bool
	// locked holds the relations that a reader would have to wait for.
	locked map[uint32]bool
	// behind is a standby's lag, and level when it last had nothing to replay.
	behind time.Duration
	level  time.Time
}

// A standby's snapshot does not list open transactions, so it may stay the same across a commit.
const commitsExpression = `pg_catalog.pg_current_snapshot()::text,
	CASE WHEN pg_catalog.pg_is_in_recovery() THEN ' ' || pg_catalog.pg_last_wal_replay_lsn()::text ELSE '' END`

// observe reads the clock, then the ended ids, then the open transactions. Rows
// must be read afterwards; any other order loses some.
func (o *observer) observe(ctx context.Context, q pg.Querier) error {
	var (
		m              mark
		text, replayed string
		standby        bool
		started        time.Time
	)
	err := q.QueryRow(ctx, `SELECT pg_catalog.statement_timestamp(), pg_catalog.pg_is_in_recovery(), pg_catalog.pg_postmaster_start_time(), `+
		commitsExpression).Scan(&m.clock, &standby, &started, &text, &replayed)
	if err != nil {
		return err
	}
	if !o.started.IsZero() && (!o.started.Equal(started) || o.standby != standby) {
		return errors.New("the source was restarted or promoted") // its transactions' names no longer mean the same
	}
	o.started, o.standby = started, standby
	snapshot, err := pg.ParseSnapshot(text)
	if err != nil {
		return err
	}
	m.at, m.before = m.clock, text+replayed
	if standby {
		if m.at, err = o.replay(ctx, q, m.clock); err != nil {
			return err
		}
	}
	last := o.last
	if last == nil || last.clock.IsZero() && last.ended.Next > snapshot.Xmax {
		last = &mark{at: m.at, ended: horizon{Next: max(snapshot.Xmax, idsPerRound) - idsPerRound}}
	}
	if m.ended = last.ended; m.before != last.before {
		if m.ended, err = last.ended.advance(ctx, q, snapshot); err != nil {
			return err
		}
	}
	if m.open, err = o.openTransactions(ctx, q, last, &m); err != nil {
		return err
	}
	if err := q.QueryRow(ctx, "SELECT "+commitsExpression).Scan(&text, &replayed); err != nil {
		return err
	}
	if snapshot, err = pg.ParseSnapshot(text); err != nil {
		return err
	}
	m.after, m.xmax = text+replayed, snapshot.Xmax
	o.last = &m
	return nil
}

// replay returns the primary's time that a standby has reached, and sets behind.
func (o *observer) replay(ctx context.Context, q pg.Querier, now time.Time) (time.Time, error) {
	var (
		reached time.Time
		level   bool
	)
	err := q.QueryRow(ctx, `
		SELECT coalesce(pg_catalog.pg_last_xact_replay_timestamp(), (pg_catalog.pg_control_checkpoint()).checkpoint_time),
		       coalesce(pg_catalog.pg_last_wal_replay_lsn() >= pg_catalog.pg_last_wal_receive_lsn(), false)
		       AND EXISTS (SELECT FROM pg_catalog.pg_stat_wal_receiver)`).Scan(&reached, &level)
	if err != nil {
		return reached, err
	}
	if level {
		o.level = now
	}
	o.behind = max(0, min(now.Sub(reached), now.Sub(o.level)))
	return reached, nil
}

// openTransactions gives each open transaction the bound that it had at the
// last mark, or else that mark's time.
func (o *observer) openTransactions(ctx context.Context, q pg.Querier, last, m *mark) (map[string]time.Time, error) {
	held, err := o.readLocks(ctx, q)
	if err != nil {
		return nil, err
	}
	if o.standby {
		// A snapshot ends at the last id to have finished; age counts from the last one assigned.
		var assigned int64
		if err := q.QueryRow(ctx, "SELECT pg_catalog.age($1::text::xid8::xid)", strconv.FormatUint(m.ended.Next, 10)).Scan(&assigned); err != nil {
			return nil, err
		}
		held = transactionsOf(m.ended, uint64(max(0, min(assigned, mostOpen))))
	} else if m.before != last.before && held.anyUnwritten(last.open) {
		// pg_locks is not read at one instant: a transaction that was releasing its
		// locks can look as if it had never written. By a second reading it is gone.
		again, err := o.readLocks(ctx, q)
		if err != nil {
			return nil, err
		}
		for name, t := range again {
			t.xids = append(t.xids, held[name].xids...)
			again[name] = t
		}
		held = again
	}
	open := make(map[string]time.Time, len(held))
	for name, t := range held {
		bound, known := last.open[name]
		switch {
		case t.ended(m.ended): // it is visible already, and only its locks remain
			continue
		case known:
		case strings.HasPrefix(name, "-1/"): // prepared, with no trace of the session that began it
			bound = last.floor()
		default:
			bound = earlier(last.at, m.at)
		}
		open[name] = bound
	}
	return open, nil
}

// A prepared transaction has no pid, but keeps the name that it had in its
// session. Autovacuum has a database and no user.
const locksQuery = `
	SELECT l.virtualtransaction, l.transactionid::text::int8, l.relation
	FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
	WHERE l.locktype IN ('virtualxid', 'transactionid') AND l.mode = 'ExclusiveLock' AND l.granted
	      AND l.pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
	      AND (a.datname IS NULL OR a.datname = pg_catalog.current_database() AND a.usesysid IS NOT NULL)
	   OR l.locktype = 'relation' AND l.mode = 'AccessExclusiveLock'
	      AND l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())`

func (o *observer) readLocks(ctx context.Context, q pg.Querier) (transactions, error) {
	var (
		name          string
		xid, relation *uint32
		held          = transactions{}
	)
	o.locked = map[uint32]bool{}
	rows, _ := q.Query(ctx, locksQuery)
	_, err := pgx.ForEachRow(rows, []any{&name, &xid, &relation}, func() error {
		if relation != nil {
			o.locked[*relation] = true
			return nil
		}
		t := held[name]
		if xid != nil {
			t.xids = append(t.xids, *xid)
		}
		held[name] = t
		return nil
	})
	return held, err
}
