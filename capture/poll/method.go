package poll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/names"
	"github.com/rowtide/rowtide/internal/pg"
)

var usualColumns = []string{
	"updated_at", "updatedAt", "modified_at", "modifiedAt", "last_modified", "lastModified", "last_update", "lastUpdate",
}

var utcNames = []string{"utc", "uct", "gmt", "gmt0", "gmt+0", "gmt-0", "greenwich", "universal", "zulu"}

// method is how one table is polled.
type method struct {
	TableOptions
	table *capture.Table
	// stamp indexes the timestamp among the table's columns, or is -1.
	stamp int
	// stampName is set also for a column that has yet to be installed.
	stampName string
	// zone is that of a column without one.
	zone string
	// trigger names the stamping trigger, if one is wanted, and its function.
	trigger string
	facts
	refusal *capture.Verdict
	// deletion, if not nil, has the soft-delete column for its stamp.
	deletion *method
}

func (s *source) methods(ctx context.Context, tables []*capture.Table) ([]*method, error) {
	methods := make([]*method, len(tables))
	for i, table := range tables {
		m := &method{TableOptions: s.Table(table.Name), table: table, stamp: -1}
		if m.Every <= 0 {
			m.Every = time.Second
		}
		m.Install = m.Install && len(table.Key) > 0 && (table.Kind == capture.Ordinary || table.Kind == capture.Partitioned)
		m.chooseColumn()
		m.chooseDeletion()
		methods[i] = m
	}
	all := withDeletions(methods)
	if err := s.chooseZones(ctx, all); err != nil {
		return nil, err
	}
	for _, m := range methods {
		if m.Install && (m.stamp < 0 || !m.column().Generated) {
			m.trigger = s.triggerPrefix() + digest(m.table.Name.Schema, m.table.Name.Table, m.stampName, m.zone)
		}
	}
	found, err := readFacts(ctx, s.Pool, all)
	if err != nil {
		return nil, err
	}
	for i, m := range all {
		m.facts = found[i]
	}
	for _, m := range methods {
		switch name := pg.Qualified(m.table.Name); {
		case !m.readable:
			m.refuse(fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %[2]s", pg.Ident(m.table.Name.Schema), pg.Ident(m.role), name),
				"role %s may not read it", m.role)
		case m.rowSecurity:
			m.refuse("ALTER ROLE "+pg.Ident(m.role)+" BYPASSRLS", "row security hides rows from role %s", m.role)
		case m.Install && m.foreign():
			m.refuse("set poll.install to false", "a foreign partition cannot be stamped or indexed")
		case m.table.Kind == capture.View:
			if err := s.tryView(ctx, m); err != nil {
				return nil, err
			}
		}
	}
	return methods, nil
}

// tryView refuses a view whose own grant is in order, but not those beneath it.
func (s *source) tryView(ctx context.Context, m *method) error {
	err := pg.Read(ctx, s.Pool, []*capture.Table{m.table}, func(tx *pg.Tx) error {
		_, err := tx.Select(ctx, m.table, pg.Query{Clauses: "LIMIT 0"})
		return err
	})
	if server, ok := errors.AsType[*pgconn.PgError](err); ok && server.Code == "42501" {
		m.refuse("let the view's owner, or role "+m.role+" if it is security_invoker, read all rows of what the view reads",
			"it cannot be read: %s", server.Message)
		return nil
	}
	if errors.Is(err, pg.ErrContended) {
		return nil
	}
	return err
}

func (m *method) refuse(fix, format string, args ...any) {
	m.refusal = &capture.Verdict{Reason: fmt.Sprintf(format, args...), Fix: fix}
}

func (m *method) column() capture.Column { return m.table.Columns[m.stamp] }

func (m *method) columnNames() []string {
	have := make([]string, len(m.table.Columns))
	for i, column := range m.table.Columns {
		have[i] = column.Name
	}
	return have
}

func (m *method) chooseColumn() {
	have := m.columnNames()
	required := m.ColumnRequired && m.Column != ""
	candidates := append([]string{m.Column}, usualColumns...)
	if required {
		candidates = candidates[:1]
	}
	for _, name := range candidates {
		i, err := names.Match(name, have)
		if err != nil {
			continue
		}
		if isStamp(m.table.Columns[i]) {
			// A refresh writes rows whose stamps may be of any age, and without a key no row is delivered.
			if m.table.Kind != capture.MaterializedView && len(m.table.Key) > 0 {
				m.stamp, m.stampName = i, have[i]
			}
			return
		}
	}
	if !required && !m.Install {
		return
	}
	name := cmp.Or(strings.TrimSpace(m.Column), usualColumns[0])
	switch i, err := names.Match(name, have); {
	case err == nil:
		m.refuse("set poll.column to a timestamp column", "the poll column %q is of type %s, not a timestamp or date", have[i], m.table.Columns[i].TypeName)
	case !m.Install || !errors.Is(err, names.ErrNoMatch):
		m.refuse("correct poll.column, or set poll.install to have the column added to a table", "the poll column %v", err)
	default:
		if len(name) > 2 && name[0] == '"' && name[len(name)-1] == '"' {
			name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		}
		if m.stampName = name; len(name) > 63 {
			m.refuse("shorten poll.column", "the poll column %q is longer than PostgreSQL's 63 bytes", name)
		}
	}
}

func isStamp(column capture.Column) bool {
	kind := column.Type.Kind
	return kind == capture.TimestampTZ || kind == capture.Timestamp || kind == capture.Date
}

func isUTC(zone string) bool {
	return slices.Contains(utcNames, strings.TrimPrefix(strings.ToLower(zone), "etc/"))
}

// chooseZones takes names only: in AT TIME ZONE an offset such as UTC+2 means
// the opposite of what most people intend.
func (s *source) chooseZones(ctx context.Context, methods []*method) error {
	var serverZone string
	if err := s.Pool.QueryRow(ctx, "SELECT current_setting('TimeZone')").Scan(&serverZone); err != nil {
		return err
	}
	var known []string
	for _, m := range methods {
		zone := strings.TrimSpace(m.Timezone)
		if zone != "" && !isUTC(zone) {
			if known == nil {
				if err := s.Pool.QueryRow(ctx, "SELECT array(SELECT name FROM pg_catalog.pg_timezone_names)").Scan(&known); err != nil {
					return err
				}
			}
			i, err := names.Match(zone, known)
			if err != nil {
				m.refuse("set poll.timezone to a name from pg_timezone_names, such as Europe/Paris", "the time zone %v", err)
				continue
			}
			zone = known[i]
		}
		switch {
		case m.stamp < 0 || m.column().Type.Kind != capture.Timestamp:
		case isUTC(cmp.Or(zone, serverZone)):
			m.zone = "UTC"
		case zone == "":
			m.refuse(fmt.Sprintf("set poll.timezone to the zone that the application writes it in, such as %s or UTC", serverZone),
				"the poll column %q has no time zone, and the server's is %s", m.stampName, serverZone)
		default:
			m.zone = zone
		}
	}
	return nil
}

// opaque reports that the rows have no xmin and the table no counters.
func (m *method) opaque() bool { return m.table.Kind == capture.View || m.foreign() }

func (m *method) describe() string {
	switch {
	case len(m.table.Key) == 0:
		return "it has no key, so it is compared whole after writes"
	case m.opaque() && m.stamp < 0:
		return "it has no timestamp column, so it is compared whole after writes"
	case m.table.Kind == capture.MaterializedView:
		return "scanned by xmin after each refresh"
	case m.stamp < 0:
		return "it has no timestamp column, so it is scanned by xmin after writes"
	case !m.opaque() && !m.indexed():
		return fmt.Sprintf("scanned by xmin after writes, as %s has no index", m.stampName)
	}
	return fmt.Sprintf("polled every %v by %s", m.Every, m.stampName)
}

// margin allows for stamps cut to whole seconds, and for now() being fixed just
// before its transaction shows in pg_locks.
const margin = time.Second

// stampSince is the condition that holds for every stamp made at or after from.
func (m *method) stampSince(from time.Time, args *arguments) string {
	from = from.Add(-m.Overlap - margin).UTC()
	stamp := m.stampTerm()
	if m.column().Type.Kind == capture.Date {
		const westernmost = -12 * time.Hour
		return stamp + " >= " + args.add(from.Add(westernmost).Format(time.DateOnly), "date")
	}
	moment := args.add(from.Format(time.RFC3339Nano), "timestamptz")
	if m.zone == "" {
		return stamp + " >= " + moment
	}
	// If the clocks went back soon after from, later stamps are lower than its own.
	return fmt.Sprintf("%[1]s >= least(%[2]s AT TIME ZONE %[3]s, (%[4]s AT TIME ZONE %[3]s) - (%[4]s - %[2]s))",
		stamp, moment, args.add(m.zone, "text"), "least("+moment+" + interval '3 hours', statement_timestamp())")
}

func (m *method) stampTerm() string { return pg.OrderBy(m.table, []int{m.stamp}) }

// arguments collects a statement's parameters as text.
type arguments [][]byte

func (a *arguments) add(text, typeName string) string {
	*a = append(*a, []byte(text))
	return fmt.Sprintf("$%d::%s", len(*a), typeName)
}

// after is the condition that a row sorts after the given values of columns.
func (a *arguments) after(table *capture.Table, columns []int, values []string) string {
	first := len(*a) + 1
	for _, text := range values {
		*a = append(*a, []byte(text))
	}
	return pg.After(table, columns, first)
}
