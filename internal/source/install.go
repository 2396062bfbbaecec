package source

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/fault"
	"github.com/rowtide/rowtide/internal/pg"
)

// Covered returns the tables that a mode's objects must cover: those that it is
// chosen for, and those that it has yet to hand over to another mode.
func Covered(mode string, choices []Choice, current map[capture.Name]string) []*capture.Table {
	var tables []*capture.Table
	for _, c := range choices {
		leaving := c.Problem == nil && current[c.Name()] == mode && c.Verdicts[mode].Readiness == capture.Ready
		if c.Mode == mode || leaving {
			tables = append(tables, c.Table.Table)
		}
	}
	return tables
}

// Install makes a mode's objects cover exactly the given tables.
func (s *Source) Install(ctx context.Context, mode capture.Source, tables []*capture.Table) error {
	if s.admin != s.Pool {
		admin, err := pg.Identify(ctx, s.admin)
		if err != nil {
			return fmt.Errorf("admin_url: %w", pg.Explain(err))
		}
		if !admin.SameDatabase(s.Identity) {
			return fault.Usagef("admin_url leads to %s, but url to %s; point both at one database", admin, s.Identity)
		}
	}
	err := mode.Install(ctx, tables)
	switch code := pg.Code(err); {
	case err == nil:
		return nil
	case code == "42P01" || code == "42703" || code == "53400": // a table went, or the last free slot
		return fmt.Errorf("install %s mode: %w: %w", mode.Traits().Name, capture.ErrChanged, err)
	case strings.HasPrefix(code, "42") || code == "25006":
		return fault.Permanentf("install %s mode: %w; set admin_url to a role that owns the tables, on the primary", mode.Traits().Name, err)
	}
	return fmt.Errorf("install %s mode: %w", mode.Traits().Name, pg.Explain(err))
}
