package trigger

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
	"github.com/rowtide/rowtide/internal/schema"
	"github.com/rowtide/rowtide/migrations"
)

// look reads the catalog as the run-time role.
func (s *source) look(ctx context.Context, tables []*capture.Table) (rights access, families []family, err error) {
	err = schema.Inspect(ctx, s.Pool, func(tx pgx.Tx) error {
		if rights, err = readAccess(ctx, tx); err != nil {
			return err
		}
		families, err = survey(ctx, tx, tables)
		return err
	})
	return rights, families, err
}

func (s *source) Probe(ctx context.Context, tables []*capture.Table) ([]capture.Verdict, error) {
	rights, families, err := s.look(ctx, tables)
	if err != nil {
		return nil, err
	}
	verdicts := make([]capture.Verdict, len(tables))
	for i, t := range tables {
		verdicts[i] = s.judge(rights, t, families[i])
	}
	if slices.ContainsFunc(verdicts, func(v capture.Verdict) bool { return v.Readiness == capture.Installable }) {
		err = s.checkAdmin(ctx, tables, families, verdicts)
	}
	return verdicts, err
}

// judge gives the verdict for an admin who may do anything.
func (s *source) judge(rights access, t *capture.Table, f family) capture.Verdict {
	if refusal, refused := refuse(rights, t, f); refused {
		return refusal
	}
	verdict := capture.Verdict{Readiness: capture.Installable, EveryVersion: len(s.wanted(t).Key) == 0}
	logger, _ := s.logger(t, f)
	switch {
	case rights.version < migrations.Version:
		verdict.Reason = "the changelog is not installed"
	case logger.Recipe == nil && len(f[0].Hooks) > 0:
		verdict.Reason = "the table's trigger is missing, was edited, or logs something else than is needed"
	case logger.Recipe == nil:
		verdict.Reason = "the table has no trigger yet"
	case slices.ContainsFunc(f.leaves(), func(r relation) bool { return !r.hook(logger.Function).fires() }):
		verdict.Reason = "the trigger rowtide_" + logger.Function + " is disabled"
	case !f[0].hook(truncateFunction).fires():
		verdict.Reason = "the trigger rowtide_truncate is missing or disabled"
	case !rights.reads:
		verdict.Reason = "role " + rights.role + " may not read the changelog"
	case verdict.EveryVersion:
		verdict.Readiness, verdict.Reason = capture.Ready, "a trigger logs whole rows"
	default:
		verdict.Readiness, verdict.Reason = capture.Ready, "a trigger logs keys"
	}
	return verdict
}

// refuse says what no right would mend.
func refuse(rights access, t *capture.Table, f family) (verdict capture.Verdict, refused bool) {
	switch {
	case rights.standby:
		return capture.Verdict{Reason: "the source is a standby", Fix: "connect to the primary"}, true
	case rights.version > migrations.Version:
		return capture.Verdict{Reason: fmt.Sprintf("the changelog has version %d, from a later release", rights.version), Fix: "upgrade rowtide"}, true
	case t.Kind != capture.Ordinary && t.Kind != capture.Partitioned:
		return capture.Verdict{Reason: "it is a view or a foreign table, whose changes fire no trigger"}, true
	case len(f) == 0:
		return capture.Verdict{Reason: "the table no longer exists"}, true
	case slices.ContainsFunc(f, func(r relation) bool { return r.Kind == "f" }):
		return capture.Verdict{Reason: "it has a foreign table as a partition, whose changes fire no trigger"}, true
	}
	for _, a := range f[0].Columns {
		if a.Virtual && (len(t.Key) == 0 || slices.Contains(t.Key, t.Column(a.Name))) {
			return capture.Verdict{Reason: "a trigger cannot see the virtual column " + a.Name, Fix: "set key to stored columns"}, true
		}
	}
	return verdict, false
}

// checkAdmin refuses what is Installable, but not by this admin.
func (s *source) checkAdmin(ctx context.Context, tables []*capture.Table, families []family, verdicts []capture.Verdict) error {
	admin, err := readAccess(ctx, s.Admin)
	if err != nil {
		return err
	}
	var all, foreign []uint32
	for _, r := range slices.Concat(families...) {
		all = append(all, r.OID)
	}
	err = s.Admin.QueryRow(ctx, `SELECT array(SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[]) AND NOT pg_has_role(relowner, 'USAGE'))`, all).Scan(&foreign)
	if err != nil {
		return err
	}
	for i := range tables {
		v := &verdicts[i]
		if v.Readiness != capture.Installable {
			continue
		}
		var obstacle string
		switch at := slices.IndexFunc(families[i], func(r relation) bool { return slices.Contains(foreign, r.OID) }); {
		case at >= 0:
			obstacle, v.Fix = "does not own "+families[i][at].Name.String(), "set admin_url to the table's owner and run rowtide migrate up"
		case admin.installs:
			continue
		case admin.owner == "":
			obstacle, v.Fix = "may not create schema rowtide", "GRANT CREATE ON DATABASE "+pg.Ident(admin.database)+" TO "+pg.Ident(admin.role)
		default:
			obstacle, v.Fix = "does not own schema rowtide and its objects", "GRANT "+pg.Ident(admin.owner)+" TO "+pg.Ident(admin.role)
		}
		v.Readiness, v.Reason = capture.Refused, v.Reason+", and role "+admin.role+" "+obstacle
	}
	return nil
}
