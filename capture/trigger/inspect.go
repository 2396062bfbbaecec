package trigger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// largeBacklog is the number of unread entries that is worth a finding.
const largeBacklog = 100_000

func (s *source) Inspect(ctx context.Context, tables []*capture.Table) (health capture.Health, err error) {
	rights, families, err := s.look(ctx, tables)
	if err != nil {
		return health, err
	}
	for i, t := range tables {
		if problem, fix := s.weakness(t, families[i]); problem != "" {
			health.Findings = append(health.Findings, capture.Finding{Table: t.Name, Problem: problem, Fix: fix})
		}
	}
	if !rights.reads || rights.standby {
		return health, nil
	}
	err = pg.Patiently(ctx, func() error {
		return pg.Read(ctx, s.Pool, segments, func(tx *pg.Tx) error {
			findings, err := backlogs(ctx, tx)
			if err == nil {
				err = tx.Conn.QueryRow(ctx, "SELECT pg_total_relation_size('rowtide.changelog_0') + pg_total_relation_size('rowtide.changelog_1')").Scan(&health.RetainedBytes)
			}
			if err == nil {
				health.Findings = append(health.Findings, findings...)
			}
			return err
		})
	})
	return health, err
}

func (s *source) weakness(t *capture.Table, f family) (problem, fix string) {
	const migrate = "run rowtide migrate up"
	logger, exact := s.logger(t, f)
	anyLeaf := func(weak func(relation) bool) bool { return slices.ContainsFunc(f.leaves(), weak) }
	switch {
	case logger.Recipe == nil: // Probe says what there is to say
	case anyLeaf(func(r relation) bool { return !r.hook(logger.Function).fires() }):
		return "the trigger rowtide_" + logger.Function + " is disabled, so changes are not logged", migrate
	case anyLeaf(func(r relation) bool { return !r.hook(logger.Function).always() }):
		return "the trigger is no longer ENABLE ALWAYS, so it misses writes under session_replication_role = replica", migrate
	case !f.complete(logger.Function):
		return "a truncate trigger is missing or disabled, as on a new partition, so any rewrite of it causes a reconcile", migrate
	case !exact:
		return "the trigger was made for another key or setting, and logs more than is needed", migrate
	}
	return "", ""
}

func backlogs(ctx context.Context, tx *pg.Tx) (findings []capture.Finding, err error) {
	g, err := readGauge(ctx, tx)
	if err != nil {
		return nil, err
	}
	if g.full() {
		findings = append(findings, capture.Finding{
			Problem: "the changelog has reached max_entries, so changes are not being logged",
			Fix:     "start rowtide run, which prunes it and reconciles the tables; or remove the triggers with rowtide migrate down",
		})
	}
	var (
		name   string
		seen   time.Time
		unread int64
	)
	// The first unread entry of the oldest unread transaction gives an estimate at the cost of one probe.
	rows, _ := tx.Conn.Query(ctx, `
		SELECT name, coalesce(seen_at, now()),
		       coalesce((SELECT max(id) FROM rowtide.changelog) - (SELECT id - 1 FROM rowtide.changelog WHERE xid >= pg_snapshot_xmax(position) ORDER BY xid LIMIT 1), 0)
		FROM rowtide.consumers WHERE position IS NOT NULL ORDER BY name`)
	_, err = pgx.ForEachRow(rows, []any{&name, &seen, &unread}, func() error {
		if unread >= largeBacklog || unread > 0 && unread >= g.ceiling-g.entry {
			findings = append(findings, capture.Finding{
				Problem: fmt.Sprintf("consumer %s has a backlog of about %d changelog entries, and last read at %s", name, unread, seen.UTC().Format(time.RFC3339)),
				Fix:     "start its rowtide run; or, if it is gone for good, run rowtide migrate down with its configuration",
			})
		}
		return nil
	})
	return findings, err
}
