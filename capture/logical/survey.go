package logical

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/schema"
)

// survey is what the catalog says, at one moment, about capturing some tables.
type survey struct {
	server       server
	publications []*publication
	// publication is the consumer's, or nil.
	publication *publication
	// relations holds the tables, their leaves, all that the consumer's
	// publication lists or has a note on, and the ancestors of these.
	relations map[uint32]*relation
}

type server struct {
	Version                  int
	Database, Role, WALLevel string
	Standby                  bool
	// Rights changes when the role gains or loses a right to replicate.
	Rights              string
	SynchronousStandbys string
	MaxSlots            int
	SenderTimeoutMillis int64
	UnlimitedWAL        bool
	// ProviderRole grants the replication right on a managed server.
	ProviderRole string
}

func (s server) senderTimeout() time.Duration {
	return time.Duration(s.SenderTimeoutMillis) * time.Millisecond
}

// publishesGenerated reports whether a publication can carry stored generated columns.
func (s server) publishesGenerated() bool { return s.Version >= 180000 }

type relation struct {
	OID, Namespace uint32
	// Parent is the table that this one is a partition of, or zero.
	Parent          uint32
	Schema, Table   string
	Kind            string
	Logged          bool
	Identity        string   // pg_class.relreplident
	PrimaryKey      []string // unless it is deferrable, and so no identity
	IdentityIndex   []string
	Stored, Virtual []string // generated columns
}

func (r *relation) name() capture.Name { return capture.Name{Schema: r.Schema, Table: r.Table} }

func (r *relation) full() bool { return r.Identity == "f" }

const serverQuery = `
	SELECT current_setting('server_version_num')::int, current_database()::text, session_user::text,
	       current_setting('wal_level'), pg_is_in_recovery(),
	       concat(r.rolsuper OR r.rolreplication, pg_has_role(r.oid, provider.oid, 'MEMBER')),
	       current_setting('synchronous_standby_names'), current_setting('max_replication_slots')::int,
	       (SELECT setting::int8 FROM pg_settings WHERE name = 'wal_sender_timeout'),
	       current_setting('max_slot_wal_keep_size') = '-1', coalesce(provider.rolname::text, '')
	FROM pg_roles r LEFT JOIN pg_roles provider ON provider.rolname = 'rds_replication'
	WHERE r.rolname = session_user`

const relationsQuery = `
	WITH RECURSIVE wanted (oid) AS (
		SELECT unnest($1::oid[])
		UNION
		SELECT i.inhparent FROM wanted w JOIN pg_inherits i ON i.inhrelid = w.oid
	)
	SELECT c.oid, c.relnamespace,
	       coalesce((SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition), 0),
	       n.nspname::text, c.relname::text, c.relkind::text, c.relpersistence = 'p', c.relreplident::text,
	       k.primary_key, k.identity_index, g.stored, g.virtual
	FROM wanted JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace,
	LATERAL (
		SELECT array_agg(a.attname::text) FILTER (WHERE i.indisprimary) AS primary_key,
		       array_agg(a.attname::text) FILTER (WHERE i.indisreplident) AS identity_index
		FROM pg_index i JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
		WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
	) k,
	LATERAL (
		SELECT array_agg(attname::text) FILTER (WHERE attgenerated = 's') AS stored,
		       array_agg(attname::text) FILTER (WHERE attgenerated = 'v') AS virtual
		FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
	) g`

func (s *source) survey(ctx context.Context, tables []*capture.Table) (*survey, error) {
	var found *survey
	err := schema.Inspect(ctx, s.Pool, func(tx pgx.Tx) (err error) {
		found, err = s.surveyIn(ctx, tx, tables)
		return err
	})
	return found, err
}

func (s *source) surveyIn(ctx context.Context, tx pgx.Tx, tables []*capture.Table) (*survey, error) {
	var (
		v   = &survey{relations: map[uint32]*relation{}}
		err error
	)
	rows, _ := tx.Query(ctx, serverQuery)
	if v.server, err = pgx.CollectOneRow(rows, pgx.RowToStructByPos[server]); err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	if v.publications, err = readPublications(ctx, tx, v.server); err != nil {
		return nil, fmt.Errorf("read the publications: %w", err)
	}
	var oids []uint32
	for _, p := range v.publications {
		if p.name == s.publicationName() {
			v.publication = p
		}
	}
	if v.publication != nil && s.ownsPublication() {
		oids = v.publication.mentioned()
	}
	for _, table := range tables {
		oids = append(oids, tree(table)...)
	}
	rows, _ = tx.Query(ctx, relationsQuery, oids)
	relations, err := pgx.CollectRows(rows, pgx.RowToAddrOfStructByPos[relation])
	if err != nil {
		return nil, fmt.Errorf("read the replica identities: %w", err)
	}
	for _, r := range relations {
		v.relations[r.OID] = r
	}
	for _, table := range tables {
		for _, oid := range tree(table) {
			if v.relations[oid] == nil {
				return nil, fmt.Errorf("table %s, or a partition of it, was dropped: %w", table.Name, capture.ErrChanged)
			}
		}
	}
	return v, nil
}

// tree returns the OIDs of a table and its leaves.
func tree(table *capture.Table) []uint32 {
	oids := []uint32{table.OID}
	for _, leaf := range table.Leaves {
		if leaf.OID != table.OID {
			oids = append(oids, leaf.OID)
		}
	}
	return oids
}

func (v *survey) leaves(table *capture.Table) []*relation {
	leaves := make([]*relation, len(table.Leaves))
	for i, leaf := range table.Leaves {
		leaves[i] = v.relations[leaf.OID]
	}
	return leaves
}
