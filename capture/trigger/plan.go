package trigger

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/schema"
	"github.com/rowtide/rowtide/migrations"
)

// ledger is what the changelog's own tables say of this consumer.
type ledger struct {
	// readable is false if the changelog is missing, or closed to our roles.
	readable bool
	// maxEntries is zero unless the consumer is enrolled.
	maxEntries int64
	shared     bool
	// functions are those that the consumer has claimed, by table.
	functions map[uint32]string
	// surplus are the tables with a claim of ours that is not wanted, or a trigger
	// that nobody claims. A table that was dropped has the zero name.
	surplus []capture.Name
}

func (s *source) readLedger(ctx context.Context, rights access, tables []*capture.Table) (l ledger, err error) {
	pool := s.Pool
	if rights.version > 0 && !rights.reads {
		pool = s.Admin
		if rights, err = readAccess(ctx, pool); err != nil {
			return l, err
		}
	}
	if l.readable = rights.reads; !l.readable {
		return l, nil
	}
	err = schema.Inspect(ctx, pool, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, `
			SELECT coalesce((SELECT max_entries FROM rowtide.consumers WHERE name = $1), 0),
			       EXISTS (SELECT FROM rowtide.consumers WHERE name <> $1)
			       OR EXISTS (SELECT FROM rowtide.tracked t JOIN pg_class c ON c.oid = t.relation WHERE consumer <> $1),
			       (SELECT json_object_agg(relation::oid, function) FROM rowtide.tracked WHERE consumer = $1)`,
			s.Consumer).Scan(&l.maxEntries, &l.shared, &l.functions)
		if err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, `
			WITH hooks AS (
				SELECT g.tgrelid, g.tgparentid, p.proname FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
				WHERE p.pronamespace = 'rowtide'::regnamespace
			), surplus (relid) AS (
				SELECT relation::oid FROM rowtide.tracked WHERE consumer = $1
				UNION
				SELECT tgrelid FROM hooks h WHERE starts_with(proname, 'log_') AND tgparentid = 0
				AND NOT EXISTS (SELECT FROM rowtide.tracked t WHERE t.relation = h.tgrelid AND t.function = h.proname)
				UNION
				SELECT tgrelid FROM hooks GROUP BY tgrelid HAVING bool_and(proname = 'truncated')
			)
			SELECT DISTINCT coalesce(n.nspname::text, ''), coalesce(c.relname::text, '')
			FROM surplus LEFT JOIN pg_class c ON c.oid = relid LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE relid <> ALL ($2::oid[]) ORDER BY 1, 2`, s.Consumer, oids(tables))
		l.surplus, err = pgx.CollectRows(rows, pgx.RowToStructByPos[capture.Name])
		return err
	})
	return l, err
}

func (s *source) Plan(ctx context.Context, tables []*capture.Table) ([]capture.Step, error) {
	if s.Transient {
		return nil, nil
	}
	rights, families, err := s.look(ctx, tables)
	if err != nil || rights.standby && len(tables) == 0 {
		return nil, err
	}
	ledger, err := s.readLedger(ctx, rights, tables)
	if err != nil {
		return nil, err
	}
	var steps []capture.Step
	changelog, enroll := migrations.Changelog(), s.enrollStep()
	if len(tables) > 0 {
		changelog.Done, enroll.Done = rights.version >= migrations.Version, ledger.maxEntries == s.MaxEntries
		steps = append(steps, changelog, enroll, grantStep(rights))
	}
	for i, t := range tables {
		f := families[i]
		if len(f) == 0 {
			return nil, fmt.Errorf("table %s is gone: %w", t.Name, capture.ErrChanged)
		}
		if refusal, refused := refuse(rights, t, f); refused {
			return nil, fault.Permanentf("table %s cannot have triggers: %s", t.Name, refusal.Reason)
		}
		logger, exact := s.logger(t, f)
		step := s.trackStep(t)
		step.Done = exact && f.complete(logger.Function) && ledger.functions[t.OID] == logger.Function
		steps = append(steps, step)
	}
	for _, name := range ledger.surplus {
		steps = append(steps, capture.Step{ID: "remove triggers from " + label(name), Up: s.untrack(name), Local: true})
	}
	if len(tables) == 0 && ledger.maxEntries > 0 {
		steps = append(steps, capture.Step{ID: "remove " + enroll.ID, Up: enroll.Down, Local: true})
	}
	if len(tables) == 0 && ledger.readable && !ledger.shared {
		steps = append(steps, capture.Step{ID: "remove the changelog schema", Up: changelog.Down, Local: true})
	}
	return steps, nil
}

func (s *source) Install(ctx context.Context, tables []*capture.Table) error {
	steps, err := s.Plan(ctx, tables)
	if err != nil {
		return err
	}
	if len(steps) > 0 && steps[0].ID == migrations.Changelog().ID && !steps[0].Done {
		if err := migrations.Apply(ctx, s.Admin); err != nil {
			return fmt.Errorf("%s: %w", steps[0].ID, err)
		}
		steps = steps[1:]
	}
	for i := range steps {
		steps[i].Up = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " + steps[i].Up
	}
	return pg.Install(ctx, s.Admin, steps)
}

func (s *source) enrollStep() capture.Step {
	return capture.Step{
		ID:   "changelog consumer " + strconv.Quote(s.Consumer),
		Up:   fmt.Sprintf("SELECT rowtide.enroll(%s, %d);", pg.Literal(s.Consumer), s.MaxEntries),
		Down: fmt.Sprintf("DELETE FROM rowtide.consumers WHERE name = %s;", pg.Literal(s.Consumer)),
	}
}

// grantStep has no Down: another consumer may have the same role, and the rights
// go with the schema.
func grantStep(rights access) capture.Step {
	return capture.Step{
		ID:   "changelog rights of role " + strconv.Quote(rights.role),
		Up:   "SELECT rowtide.grant_reader(rolname) FROM pg_catalog.pg_roles WHERE rolname = " + pg.Literal(rights.role) + ";",
		Done: rights.reads,
	}
}

func (s *source) trackStep(t *capture.Table) capture.Step {
	what := "'rows'"
	if key := s.wanted(t).Key; len(key) > 0 {
		for i := range key {
			key[i] = pg.Literal(key[i])
		}
		what = "'keys', ARRAY[" + strings.Join(key, ", ") + "]"
	}
	return capture.Step{
		ID:   fmt.Sprintf("triggers on %s for %q", label(t.Name), s.Consumer),
		Up:   fmt.Sprintf("SELECT rowtide.track(%s, %s, consumer => %s);", pg.Literal(pg.Qualified(t.Name)), what, pg.Literal(s.Consumer)),
		Down: s.untrack(t.Name),
	}
}

func (s *source) untrack(name capture.Name) string {
	table := "NULL"
	if name != (capture.Name{}) {
		table = "pg_catalog.to_regclass(" + pg.Literal(pg.Qualified(name)) + ")"
	}
	return fmt.Sprintf("SELECT rowtide.untrack(%s, %s);", table, pg.Literal(s.Consumer))
}

// label names a table on one line, and no two alike.
func label(name capture.Name) string {
	if name == (capture.Name{}) {
		return "dropped tables"
	}
	parts := []string{name.Schema, name.Table}
	if slices.ContainsFunc(parts, func(part string) bool { return strings.ContainsAny(part, ".\"\r\n\t ") }) {
		return fmt.Sprintf("%q.%q", name.Schema, name.Table)
	}
	return name.String()
}
