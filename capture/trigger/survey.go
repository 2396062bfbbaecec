package trigger

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// relation is what the catalog says of a table or of one of its partitions.
type relation struct {
	OID     uint32
	Name    capture.Name
	Kind    string
	File    uint32
	Columns []attribute
	// Hooks are our triggers on it.
	Hooks []hook
}

type attribute struct {
	Number  int16
	Name    string
	Type    uint32
	Virtual bool
}

// hook is one of our triggers.
type hook struct {
	Function string
	// Enabled is pg_trigger.tgenabled.
	Enabled string
	// Mark changes whenever the trigger, or a function behind it, is altered.
	Mark string
	// Recipe is nil for a function that does not log rows, or was edited.
	Recipe *recipe
}

// recipe is what a trigger function logs, as its first line states.
type recipe struct {
	ID int32 `json:"recipe"`
	// Key is empty for whole rows.
	Key    []string
	Pinned bool
}

const truncateFunction = "truncated"

func (h hook) fires() bool  { return h.Enabled == "O" || h.always() }
func (h hook) always() bool { return h.Enabled == "A" }

// hook returns the zero hook if the relation has no trigger with this function.
func (r relation) hook(function string) hook {
	if i := slices.IndexFunc(r.Hooks, func(h hook) bool { return h.Function == function }); i >= 0 {
		return r.Hooks[i]
	}
	return hook{}
}

// family is a table, followed by its partitions at every level.
type family []relation

const surveyQuery = `
	WITH RECURSIVE tree AS (
		SELECT oid AS root, oid, relkind FROM pg_class WHERE oid = ANY ($1::oid[])
		UNION ALL
		SELECT tree.root, c.oid, c.relkind
		FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid AND NOT i.inhdetachpending JOIN pg_class c ON c.oid = i.inhrelid
		WHERE tree.relkind = 'p'
	), ours AS MATERIALIZED (
		SELECT p.oid, p.proname, p.xmin::text AS version,
		       CASE WHEN p.prosecdef AND p.proname = 'log_' || left(encode(sha256(convert_to(p.prosrc, 'UTF8')), 'hex'), 12)
		            THEN substr(split_part(p.prosrc, chr(10), 1), 4)::json END AS recipe
		FROM pg_proc p JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_namespace'::regclass
		WHERE d.refobjid = (SELECT oid FROM pg_namespace WHERE nspname = 'rowtide')
	)
	SELECT tree.root, json_build_object(
		'oid', c.oid::int8, 'name', json_build_object('schema', n.nspname, 'table', c.relname), 'kind', c.relkind, 'file', c.relfilenode::int8,
		'columns', (SELECT json_agg(json_build_object('number', attnum, 'name', attname, 'type', atttypid::int8, 'virtual', attgenerated = 'v') ORDER BY attnum)
		            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
		'hooks', (SELECT json_agg(json_build_object('function', p.proname, 'enabled', g.tgenabled, 'recipe', p.recipe,
		                 'mark', concat_ws('.', g.oid, g.xmin, p.version,
		                                   (SELECT string_agg(version, '.' ORDER BY oid) FROM ours WHERE proname IN ('append', 'append_rows')))) ORDER BY g.oid)
		          FROM pg_trigger g JOIN ours p ON p.oid = g.tgfoid WHERE g.tgrelid = c.oid))
	FROM tree JOIN pg_class c ON c.oid = tree.oid JOIN pg_namespace n ON n.oid = c.relnamespace
	ORDER BY tree.root, tree.oid <> tree.root, tree.oid`

// survey returns each table's family, which is empty if the table is gone. The
// search path must be pinned.
func survey(ctx context.Context, q pg.Querier, tables []*capture.Table) ([]family, error) {
	var (
		root  uint32
		text  []byte
		found = map[uint32]family{}
	)
	rows, _ := q.Query(ctx, surveyQuery, oids(tables))
	_, err := pgx.ForEachRow(rows, []any{&root, &text}, func() error {
		var r relation
		err := json.Unmarshal(text, &r)
		found[root] = append(found[root], r)
		return err
	})
	families := make([]family, len(tables))
	for i, t := range tables {
		families[i] = found[t.OID]
	}
	return families, err
}

func oids(tables []*capture.Table) []uint32 {
	list := make([]uint32, len(tables))
	for i, t := range tables {
		list[i] = t.OID
	}
	return list
}

// leaves returns the relations that store rows.
func (f family) leaves() []relation {
	return slices.DeleteFunc(slices.Clone(f), func(r relation) bool { return r.Kind == "p" })
}

// describes reports whether the table is still as the caller saw it.
func (f family) describes(t *capture.Table) bool {
	return len(f) > 0 && f[0].Name == t.Name &&
		slices.EqualFunc(f[0].Columns, t.Columns, func(a attribute, c capture.Column) bool {
			return a.Number == c.Number && a.Name == c.Name && a.Type == c.TypeOID
		}) &&
		slices.EqualFunc(f.leaves(), t.Leaves, func(r relation, l capture.Leaf) bool { return r.OID == l.OID })
}

// plainTypes print the same under all settings. rowtide.track has the same list.
var plainTypes = []uint32{
	pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.TextOID,
	pgtype.VarcharOID, pgtype.BPCharOID, pgtype.UUIDOID, pgtype.BoolOID,
}

// steadyKey reports that a key needs no pinned settings, though it may have been
// retyped to something that is not among the plainTypes.
func steadyKey(t *capture.Table) bool {
	return !slices.ContainsFunc(t.Key, func(i int) bool {
		base := t.Columns[i].Type
		return !slices.Contains(plainTypes, base.OID) && base.Labels == nil && !strings.HasSuffix(base.Name, ".citext")
	})
}

// wanted is the recipe that a table should have.
func (s *source) wanted(t *capture.Table) (r recipe) {
	if s.RecordRows(t.Name) {
		return r
	}
	for _, i := range t.Key {
		r.Key = append(r.Key, t.Columns[i].Name)
		r.Pinned = r.Pinned || !slices.Contains(plainTypes, t.Columns[i].TypeOID)
	}
	return r
}

// logger returns the row trigger to follow, or the zero hook. Failing the exact
// one, any will do that logs this key or whole rows, as a key trigger does once a
// column that it names is gone.
func (s *source) logger(t *capture.Table, f family) (found hook, exact bool) {
	if len(f) == 0 {
		return found, false
	}
	want := s.wanted(t)
	for _, h := range f[0].Hooks {
		if h.Recipe == nil {
			continue
		}
		sameKey := slices.Equal(h.Recipe.Key, want.Key)
		if sameKey && h.Recipe.Pinned == want.Pinned {
			return h, true
		}
		orphaned := slices.ContainsFunc(h.Recipe.Key, func(name string) bool { return t.Column(name) < 0 })
		if found.Recipe == nil && (sameKey && (h.Recipe.Pinned || steadyKey(t)) || orphaned || len(h.Recipe.Key) == 0) {
			found = h
		}
	}
	return found, false
}

// complete reports that rowtide.track would have nothing to add or enable.
func (f family) complete(function string) bool {
	for i, r := range f {
		if !r.hook(function).always() || (i == 0 || r.Kind != "p") && !r.hook(truncateFunction).always() {
			return false
		}
	}
	return true
}
