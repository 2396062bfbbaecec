package logical

import (
	"fmt"
	"strings"

	"github.com/rowtide/rowtide/capture"
	"github.com/rowtide/rowtide/internal/pg"
)

// The statements here look at the catalog when they run, so they can be run
// again, and on another copy of the database or another version of the server.

const allOperations = "publish = 'insert, update, delete, truncate'"

func publishGeneratedSQL(publication string) string {
	return "ALTER PUBLICATION " + pg.Ident(publication) + " SET (publish_generated_columns = stored)"
}

// createPublicationSQL alters only what is wrong, because an edit counts as a gap.
func createPublicationSQL(publication string) string {
	return block(fmt.Sprintf(`
BEGIN
  IF NOT EXISTS (%[1]s) THEN
    CREATE PUBLICATION %[2]s;
  END IF;
  IF EXISTS (%[1]s
             AND (pubviaroot OR NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate))) THEN
    ALTER PUBLICATION %[2]s SET (%[3]s, publish_via_partition_root = false);
  END IF;
  IF EXISTS (%[1]s AND to_jsonb(p) ->> 'pubgencols' <> 's') THEN
    EXECUTE %[4]s;
  END IF;
END`, "SELECT FROM pg_catalog.pg_publication p WHERE pubname = "+pg.Literal(publication),
		pg.Ident(publication), allOperations, pg.Literal(publishGeneratedSQL(publication))))
}

func dropPublicationSQL(publication string) string {
	return "DROP PUBLICATION IF EXISTS " + pg.Ident(publication) + ";"
}

func listingSQL(publication string, table capture.Name) string {
	return fmt.Sprintf(`SELECT FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
             WHERE p.pubname = %s AND r.prrelid = to_regclass(%s)`, pg.Literal(publication), pg.Literal(pg.Qualified(table)))
}

func publishSQL(publication string, table capture.Name) string {
	return block(fmt.Sprintf(`
BEGIN
  IF EXISTS (%[1]s
               AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL) THEN
    ALTER PUBLICATION %[2]s DROP TABLE ONLY %[3]s;
  END IF;
  IF NOT EXISTS (%[1]s) THEN
    ALTER PUBLICATION %[2]s ADD TABLE ONLY %[3]s;
  END IF;
END`, listingSQL(publication, table), pg.Ident(publication), pg.Qualified(table)))
}

func unpublishSQL(publication string, table capture.Name) string {
	return block(fmt.Sprintf(`
BEGIN
  IF EXISTS (%s) THEN
    ALTER PUBLICATION %s DROP TABLE ONLY %s;
  END IF;
END`, listingSQL(publication, table), pg.Ident(publication), pg.Qualified(table)))
}

// withNotes runs statements that may change the variable notes, which is the
// publication's notes by relation. The table's OID is in the variable target.
func withNotes(publication string, table capture.Name, statements string) string {
	return block(fmt.Sprintf(`
DECLARE
  publication_name text := %[1]s;
  target oid := to_regclass(%[2]s);
  saved text := (SELECT obj_description(oid, 'pg_publication') FROM pg_catalog.pg_publication WHERE pubname = publication_name);
  notes jsonb := '{}';
  former jsonb;
BEGIN
  IF saved LIKE '{"version": %[3]d, "replica_identity": %%' THEN
    notes := saved::jsonb -> 'replica_identity';
  END IF;%[4]s
  EXECUTE format('COMMENT ON PUBLICATION %%I IS %%L', publication_name, jsonb_build_object('version', %[3]d, 'replica_identity', notes));
END`, pg.Literal(publication), pg.Literal(pg.Qualified(table)), notesVersion, statements))
}

func setIdentitySQL(publication string, table capture.Name) string {
	return withNotes(publication, table, fmt.Sprintf(`
  SELECT jsonb_strip_nulls(jsonb_build_object('kind', c.relreplident, 'index', x.relname)) INTO former
  FROM pg_catalog.pg_class c
  LEFT JOIN pg_catalog.pg_index i ON i.indrelid = c.oid AND i.indisreplident
  LEFT JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
  WHERE c.oid = target;
  IF former ->> 'kind' = 'f' THEN
    RETURN;
  END IF;
  ALTER TABLE ONLY %s REPLICA IDENTITY FULL;
  notes := notes || jsonb_build_object(target, former);`, pg.Qualified(table)))
}

func copyNoteSQL(publication string, table capture.Name, former formerIdentity) string {
	return withNotes(publication, table, fmt.Sprintf(`
  notes := notes || jsonb_build_object(target, jsonb_strip_nulls(jsonb_build_object('kind', %s, 'index', nullif(%s, ''))));`,
		pg.Literal(former.Kind), pg.Literal(former.Index)))
}

// restoreIdentitySQL leaves FULL in place while any publication has the table's
// updates or deletes, since those could fail or lose their key.
func restoreIdentitySQL(publication string, table capture.Name) string {
	return withNotes(publication, table, `
  former := notes -> target::text;
  IF former IS NULL THEN
    RETURN;
  END IF;
  IF EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = target AND relreplident = 'f') AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_publication_tables t JOIN pg_catalog.pg_publication p USING (pubname)
    JOIN pg_catalog.pg_namespace n ON n.nspname = t.schemaname
    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
    WHERE (p.pubupdate OR p.pubdelete) AND (c.oid = target OR c.oid IN (SELECT relid FROM pg_partition_ancestors(target)))
  ) THEN
    EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', target::regclass, coalesce(
      (SELECT format('USING INDEX %I', x.relname) FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class x ON x.oid = i.indexrelid
       WHERE i.indrelid = target AND x.relname = former ->> 'index'),
      CASE former ->> 'kind' WHEN 'n' THEN 'NOTHING' ELSE 'DEFAULT' END));
  END IF;
  notes := notes - target::text;`)
}

// block makes a DO statement whose quotes no name in the body can close.
func block(body string) string {
	tag := "$rowtide"
	for strings.Contains(body, tag+"$") {
		tag += "_"
	}
	return "DO " + tag + "$" + body + "\n" + tag + "$;"
}
