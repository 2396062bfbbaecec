package trigger

import (
	"context"

	"github.com/rowtide/rowtide/internal/pg"
)

// access is what one role finds of schema rowtide, and may do with it.
type access struct {
	role, database string
	standby        bool
	// version is zero if the changelog is not installed.
	version int
	// owner is the changelog's, or else the schema's.
	owner           string
	reads, installs bool
}

// readAccess asks only the catalog, so it needs no rights.
func readAccess(ctx context.Context, q pg.Querier) (a access, err error) {
	err = q.QueryRow(ctx, `
		SELECT current_user::text, current_database()::text, pg_is_in_recovery(),
		       coalesce(substring(v.prosrc FROM '[0-9]+')::int, 0), coalesce(pg_get_userbyid(coalesce(v.proowner, n.nspowner))::text, ''),
		       v.oid IS NOT NULL AND has_schema_privilege(n.oid, 'USAGE')
		         AND (SELECT count(*) = 10 FROM pg_catalog.pg_class c WHERE c.relnamespace = n.oid AND has_table_privilege(c.oid, 'SELECT')
		              AND c.relname = ANY ('{changelog,changelog_0,changelog_1,counters,consumers,tracked,state,entry,dropped,gate}'))
		         AND (SELECT count(*) = 4 FROM pg_catalog.pg_proc p WHERE p.proname = ANY ('{attend,acknowledge,prune,gate_value}')
		              AND p.pronamespace = n.oid AND has_function_privilege(p.oid, 'EXECUTE')),
		       CASE WHEN n.oid IS NULL THEN has_database_privilege(current_database(), 'CREATE')
		            ELSE has_schema_privilege(n.oid, 'CREATE') AND coalesce(pg_has_role(v.proowner, 'USAGE'), true) END
		FROM (SELECT) AS one LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = 'rowtide'
		LEFT JOIN pg_catalog.pg_proc v ON v.pronamespace = n.oid AND v.proname = 'schema_version'`,
	).Scan(&a.role, &a.database, &a.standby, &a.version, &a.owner, &a.reads, &a.installs)
	return a, err
}
