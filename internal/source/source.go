// Package source is one configured database: its tables as the configuration
// selects them, the capture mode that each gets, and throttled reads.
package source

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/config"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/names"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/schema"
	"github.com/rowtide/rowtide/internal/shape"
	"github.com/rowtide/rowtide/internal/state"
)

// streamConnections are kept free of scans, for the streams and the catalog.
const streamConnections = 3

// Source is a connection to one configured database.
type Source struct {
	Config   *config.Source
	Pool     *pgxpool.Pool
	Identity pg.Identity

	deployment, maskKey string
	admin               *pgxpool.Pool
	throttle            *Throttle
}

// Connect reaches the database and identifies it.
func Connect(ctx context.Context, all *config.Config, own *config.Source, throttle *Throttle) (*Source, error) {
	pool, err := pg.Open(own.URL, own.Limits.Connections+streamConnections)
	if err != nil {
		return nil, err
	}
	s := &Source{Config: own, Pool: pool, admin: pool, deployment: all.Deployment, maskKey: all.MaskKey, throttle: throttle}
	if own.AdminURL != own.URL {
		if s.admin, err = pg.Open(own.AdminURL, 3); err != nil {
			pool.Close()
			return nil, fmt.Errorf("admin_url: %w", err)
		}
	}
	if s.Identity, err = pg.Identify(ctx, pool); err != nil {
		s.Close()
		return nil, pg.Explain(err)
	}
	return s, nil
}

// Close disconnects.
func (s *Source) Close() {
	s.Pool.Close()
	s.admin.Close()
}

// Confirm fails if the URL no longer leads to the Identity. The pool checks its
// new connections by itself, but a pooler can move those that are open.
func (s *Source) Confirm(ctx context.Context) error {
	found, err := pg.Identify(ctx, s.Pool)
	if err != nil {
		return err
	}
	return s.Identity.Confirm(found)
}

// FreeSlots counts the replication slots that the server has room for.
func (s *Source) FreeSlots(ctx context.Context) (free int, err error) {
	err = s.Pool.QueryRow(ctx, "SELECT current_setting('max_replication_slots')::int - count(*) FROM pg_catalog.pg_replication_slots").Scan(&free)
	return free, err
}

// MayHoldRows reports whether any of these relations is not known to be empty.
func (s *Source) MayHoldRows(ctx context.Context, oids []uint32) bool {
	if len(oids) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second) // the size waits for a lock
	defer cancel()
	var empty bool
	err := s.Pool.QueryRow(ctx, "SELECT bool_and(relkind = 'r' AND pg_catalog.pg_relation_size(oid) = 0) FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[])", oids).Scan(&empty)
	return err != nil || !empty
}

// Table is a selected table with its settings.
type Table struct {
	schema.Described
	Settings config.Table
	// Shaper and Shape are nil if the settings do not fit the table.
	Shaper *shape.Shaper
	Shape  *state.Shape
	// Legacy is set by GuardHidden.
	Legacy *state.Legacy
	// Problem is why the table cannot be captured, if it cannot.
	Problem error
}

// Name returns the table's name.
func (t *Table) Name() capture.Name { return t.Table.Name }

// KeepsDeleted reports that a stored row whose key is gone is no difference.
// Nothing tells afterwards whether a delete or a truncate removed it.
func (t *Table) KeepsDeleted() bool { return t.Settings.IgnoreDelete || t.Settings.IgnoreTruncate }

// Shaped returns the rows that the table's settings keep, as they are stored.
func (t *Table) Shaped(found []pg.Found) ([]capture.Row, error) {
	rows := make([]capture.Row, 0, len(found))
	for _, f := range found {
		row, keep, err := t.Shaper.Row(f.Row)
		if err != nil {
			return nil, err
		}
		if keep {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// Survey is what the configuration selects at one moment.
type Survey struct {
	Tables []*Table
	// Unmatched has an error for each pattern or name that selects nothing.
	Unmatched []error
	// relations lists all that the database has.
	relations []config.Relation
}

// Exists reports whether the database has the table, selected or not.
func (s *Survey) Exists(name capture.Name) bool {
	return slices.ContainsFunc(s.relations, func(r config.Relation) bool { return r.Name == name })
}

// Mistakes returns those of the Unmatched that no table which has vanished explains.
func (s *Survey) Mistakes(own *config.Source, known map[capture.Name]*state.Table) []error {
	relations := slices.Clone(s.relations)
	for name := range known {
		if !s.Exists(name) {
			relations = append(relations, config.Relation{Name: name, Kind: capture.Ordinary})
		}
	}
	selection, err := own.Select(relations)
	if err != nil {
		return s.Unmatched
	}
	return selection.Unmatched
}

// Problems returns everything that is wrong with the selection, and some nils.
func (s *Survey) Problems() []error {
	problems := slices.Clone(s.Unmatched)
	for _, t := range s.Tables {
		problems = append(problems, t.Problem)
	}
	return problems
}

// Survey reads the catalog.
func (s *Source) Survey(ctx context.Context) (*Survey, error) {
	survey := new(Survey)
	err := schema.Inspect(ctx, s.Pool, func(tx pgx.Tx) (err error) {
		relations, err := schema.List(ctx, tx)
		if err != nil {
			return err
		}
		for _, r := range relations {
			survey.relations = append(survey.relations, config.Relation(r))
		}
		selection, err := s.Config.Select(survey.relations)
		if err != nil {
			return err
		}
		survey.Unmatched = selection.Unmatched
		settings := make(map[capture.Name]config.Table, len(selection.Tables))
		var selected []capture.Name
		for _, t := range selection.Tables {
			settings[t.Name], selected = t.Settings, append(selected, t.Name)
		}
		described, err := schema.Describe(ctx, tx, selected)
		for _, d := range described {
			t := &Table{Described: d, Settings: settings[d.Table.Name]}
			t.Problem = s.fit(t)
			survey.Tables = append(survey.Tables, t)
		}
		return err
	})
	return survey, err
}

// fit applies a table's settings to it.
func (s *Source) fit(t *Table) (err error) {
	if err := t.useConfiguredKey(); err != nil {
		return err
	}
	if t.Shaper, err = shape.Compile(t.Table, t.Settings, s.maskKey); err != nil {
		return err
	}
	target := t.Shaper.Target()
	t.Shape = state.ShapeOf(t.Described, fmt.Sprint(t.Shaper.Signature(), " ", t.Settings.Copy, " ", s.Config.Merge, " ", s.Config.Database, ".", target.Collection), t.Shaper.Hidden())

	role, table := pg.Ident(s.Pool.Config().ConnConfig.User), pg.Qualified(t.Name())
	switch {
	case !t.Readable:
		return fault.Permanentf("table %s cannot be read by role %s; exclude it, or run: GRANT USAGE ON SCHEMA %s TO %[2]s; GRANT SELECT ON %[4]s TO %[2]s",
			t.Name(), role, pg.Ident(t.Name().Schema), table)
	case t.RowSecurity:
		return fault.Permanentf("table %s has row security, which may hide rows from role %s; exclude it, connect as its owner, or run: ALTER ROLE %[2]s BYPASSRLS",
			t.Name(), role)
	}
	return nil
}

func (t *Table) useConfiguredKey() error {
	if len(t.Settings.Key) == 0 {
		return nil
	}
	have := make([]string, len(t.Table.Columns))
	for i, column := range t.Table.Columns {
		have[i] = column.Name
	}
	var key []int
	for _, name := range t.Settings.Key {
		i, err := names.Match(name, have)
		if err != nil {
			return fault.Usagef("table %s: key: %w", t.Name(), err)
		}
		if slices.Contains(key, i) {
			return fault.Usagef("table %s: key names column %s twice", t.Name(), have[i])
		}
		key = append(key, i)
	}
	includesOwn := !slices.ContainsFunc(t.Table.Key, func(i int) bool { return !slices.Contains(key, i) })
	t.Table.Key, t.Table.KeyStrict = key, t.Table.KeyStrict && includesOwn
	return nil
}

// Pick returns the tables that match any of the patterns, or all if there are none.
func Pick(tables []*Table, patterns []string) ([]*Table, error) {
	if len(patterns) == 0 {
		return tables, nil
	}
	all := make([]capture.Name, len(tables))
	for i, t := range tables {
		all[i] = t.Name()
	}
	picked := map[capture.Name]bool{}
	for _, text := range patterns {
		pattern, err := names.ParsePattern(text)
		if err != nil {
			return nil, fault.Usagef("%w", err)
		}
		matches, err := pattern.Select(all)
		if err != nil {
			return nil, fault.Usagef("among the captured tables, %w", err)
		}
		for _, name := range matches {
			picked[name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(tables), func(t *Table) bool { return !picked[t.Name()] }), nil
}
