-- The changelog of rowtide's trigger mode. This file can be run again.
DO $$ BEGIN
    IF pg_catalog.to_regnamespace('rowtide') IS NULL THEN -- IF NOT EXISTS would ask for the right to create it
        CREATE SCHEMA rowtide;
    END IF;
END $$;

-- Writers append to one of two segments, while the other waits to be truncated.
CREATE TABLE IF NOT EXISTS rowtide.changelog_0 (
    id        bigint NOT NULL,
    xid       xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
    logged_at timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    relid     oid NOT NULL,
    recipe    integer NOT NULL, -- which trigger function wrote it; 0 for a truncate
    op        "char" NOT NULL,  -- I, U, D or T
    old       text,             -- a key or a row as record text; an unchanged key is only in new
    new       text,
    -- The rest is set only with whole rows.
    layout    text[],           -- 'number type name' for each field
    nested    boolean,          -- written from within another trigger
    relation  text,
    username  text
);
CREATE TABLE IF NOT EXISTS rowtide.changelog_1 (LIKE rowtide.changelog_0 INCLUDING DEFAULTS);
CREATE INDEX IF NOT EXISTS changelog_0_xid ON rowtide.changelog_0 (xid);
CREATE INDEX IF NOT EXISTS changelog_1_xid ON rowtide.changelog_1 (xid);
CREATE INDEX IF NOT EXISTS changelog_0_id ON rowtide.changelog_0 (id);
CREATE INDEX IF NOT EXISTS changelog_1_id ON rowtide.changelog_1 (id);
CREATE OR REPLACE VIEW rowtide.changelog AS
    SELECT * FROM rowtide.changelog_0 UNION ALL SELECT * FROM rowtide.changelog_1;

-- All that a trigger must know is in sequences: reading a table would make
-- SERIALIZABLE writers conflict.
CREATE SEQUENCE IF NOT EXISTS rowtide.entry;           -- numbers every change, logged or not
CREATE SEQUENCE IF NOT EXISTS rowtide.dropped;         -- counts the changes that were not logged
CREATE SEQUENCE IF NOT EXISTS rowtide.gate MINVALUE 0; -- 2 * the last id to log + the segment to write

CREATE OR REPLACE FUNCTION rowtide.gate_value() RETURNS bigint LANGUAGE sql AS
$$ SELECT coalesce(pg_catalog.pg_sequence_last_value('rowtide.gate'), 100000000) $$;

CREATE OR REPLACE VIEW rowtide.counters AS
    SELECT coalesce(pg_catalog.pg_sequence_last_value('rowtide.entry'), 0) AS entry,
           coalesce(pg_catalog.pg_sequence_last_value('rowtide.dropped'), 0) AS dropped,
           rowtide.gate_value() / 2 AS ceiling, rowtide.gate_value() % 2 AS segment;

CREATE TABLE IF NOT EXISTS rowtide.consumers (
    name        text PRIMARY KEY,
    position    pg_snapshot, -- it has read the transactions visible in this; NULL holds nothing back
    keep        interval NOT NULL DEFAULT '0',
    max_entries bigint NOT NULL,
    seen_at     timestamptz
);

-- Who needs which trigger. A trigger goes with its last row here.
CREATE TABLE IF NOT EXISTS rowtide.tracked (
    consumer text,
    relation regclass,
    function text NOT NULL,
    PRIMARY KEY (consumer, relation)
);

CREATE TABLE IF NOT EXISTS rowtide.state (
    single    boolean PRIMARY KEY DEFAULT true CHECK (single),
    origin    text NOT NULL,                -- differs in a restored copy
    inherited bigint NOT NULL DEFAULT 0,    -- entries up to this id carry another cluster's transaction ids
    horizon   xid8 NOT NULL DEFAULT '0',    -- transactions up to this one may have been pruned,
    spared    xid8[] NOT NULL DEFAULT '{}', -- except for these
    pruned    bigint NOT NULL DEFAULT 0,    -- entries removed so far
    turned    bigint NOT NULL DEFAULT 0     -- entries logged before the segments last changed places
);

-- Writing

CREATE OR REPLACE FUNCTION rowtide.append(
    recipe integer, op text, relid oid, old text, new text, layout text[], relation text
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    id bigint := nextval('rowtide.entry');
    gate bigint := rowtide.gate_value();
BEGIN
    IF id > gate / 2 OR op IS NULL THEN
        PERFORM nextval('rowtide.dropped');
    ELSIF gate % 2 = 0 THEN
        INSERT INTO rowtide.changelog_0 VALUES (id, DEFAULT, DEFAULT, relid, recipe, op::"char", old, new,
            layout, pg_trigger_depth() > 1, relation, session_user);
    ELSE
        INSERT INTO rowtide.changelog_1 VALUES (id, DEFAULT, DEFAULT, relid, recipe, op::"char", old, new,
            layout, pg_trigger_depth() > 1, relation, session_user);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION rowtide.append_rows(
    recipe integer, op text, relid oid, schema_name name, table_name name, old anyelement, new anyelement
) RETURNS void LANGUAGE plpgsql
SET DateStyle = 'ISO, MDY' SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601'
SET extra_float_digits = 3 SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
DECLARE
    old_text text;
    new_text text;
BEGIN
    BEGIN
        old_text := old::text;
        new_text := new::text;
        IF coalesce(octet_length(old_text), 0)::bigint + coalesce(octet_length(new_text), 0) > 500000000 THEN
            op := NULL;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        op := NULL; -- too large to log: a gap, rather than a failed write
    END;
    -- The writer's snapshot may predate an ALTER TABLE. has_column_privilege looks
    -- past it and is NULL for a dropped column; columns that were added come last.
    PERFORM rowtide.append(recipe, op, relid, old_text, new_text, ARRAY(
        SELECT concat(a.attnum, ' ', a.atttypid, ' ', a.attname) FROM pg_attribute a
        WHERE a.attrelid = relid AND a.attnum > 0 AND has_column_privilege(relid, a.attnum, 'SELECT') IS NOT NULL
        ORDER BY a.attnum), format('%I.%I', schema_name, table_name));
END $$;

CREATE OR REPLACE FUNCTION rowtide.truncated() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM rowtide.append(0, TG_OP, TG_RELID, NULL, NULL, NULL, format('%I.%I', TG_TABLE_SCHEMA, TG_TABLE_NAME));
    RETURN NULL;
END $$;

-- Returns the name of the trigger function that logs these key columns, or whole
-- rows if there are none, and makes it if need be. The name is a digest of the
-- body, whose first line says what it logs.
CREATE OR REPLACE FUNCTION rowtide.logger(key text[], pinned boolean) RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recipe integer := 1 + ('x' || left(encode(sha256(convert_to(concat(key, pinned), 'UTF8')), 'hex'), 7))::bit(28)::integer;
    log_rows text := format('PERFORM rowtide.append_rows(%s, TG_OP, TG_RELID, TG_TABLE_SCHEMA, TG_TABLE_NAME, OLD, NEW);', recipe);
    body text := '-- ' || json_build_object('recipe', recipe, 'key', key, 'pinned', pinned) || chr(10);
    function text;
BEGIN
    IF cardinality(key) = 0 THEN
        body := body || format('BEGIN %s RETURN NULL; END', log_rows);
    ELSE
        body := body || format($body$DECLARE
    old_key text;
    new_key text;
    id bigint;
    gate bigint;
BEGIN
    BEGIN
        new_key := CASE WHEN TG_OP <> 'DELETE' THEN ROW(%2$s)::text END;
        old_key := CASE WHEN TG_OP <> 'INSERT' THEN nullif(ROW(%1$s)::text, new_key) END;
    EXCEPTION WHEN OTHERS THEN -- a key column was renamed, retyped or dropped
        %3$s
        RETURN NULL;
    END;
    id := nextval('rowtide.entry');
    gate := rowtide.gate_value();
    IF id > gate / 2 THEN
        PERFORM nextval('rowtide.dropped');
    ELSIF gate %% 2 = 0 THEN
        INSERT INTO rowtide.changelog_0 VALUES (id, DEFAULT, DEFAULT, TG_RELID, %4$s, TG_OP::"char", old_key, new_key);
    ELSE
        INSERT INTO rowtide.changelog_1 VALUES (id, DEFAULT, DEFAULT, TG_RELID, %4$s, TG_OP::"char", old_key, new_key);
    END IF;
    RETURN NULL;
END$body$,
            (SELECT string_agg('OLD."' || replace(k, '"', '""') || '"', ', ') FROM unnest(key) k),
            (SELECT string_agg('NEW."' || replace(k, '"', '""') || '"', ', ') FROM unnest(key) k), log_rows, recipe);
    END IF;
    function := 'log_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 12);
    IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'rowtide'::regnamespace AND proname = function AND prosrc = body AND prosecdef) THEN
        EXECUTE format('CREATE OR REPLACE FUNCTION rowtide.%I() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
            'SET search_path = pg_catalog, pg_temp %s AS %L', function,
            CASE WHEN pinned THEN 'SET DateStyle = ''ISO, MDY'' SET TimeZone = ''UTC'' SET IntervalStyle = ''iso_8601'' '
                'SET extra_float_digits = 3 SET bytea_output = ''hex'' SET lc_monetary = ''C''' END, body);
        EXECUTE format('REVOKE ALL ON FUNCTION rowtide.%I() FROM PUBLIC', function);
        -- It must be able to write the changelog, whoever installs it.
        EXECUTE format('ALTER FUNCTION rowtide.%I() OWNER TO %s', function,
            (SELECT relowner::regrole FROM pg_class WHERE oid = 'rowtide.changelog_0'::regclass));
    END IF;
    RETURN function;
END $$;

-- Installing

-- Drops the triggers of a table and its partitions that nobody needs.
CREATE OR REPLACE FUNCTION rowtide.tidy(tab regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unused record;
BEGIN
    DELETE FROM rowtide.tracked t WHERE NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = t.relation);
    FOR unused IN
        SELECT g.tgname FROM pg_trigger g JOIN pg_proc p ON p.oid = g.tgfoid
        WHERE g.tgrelid = tab AND g.tgparentid = 0 AND p.pronamespace = 'rowtide'::regnamespace AND starts_with(p.proname, 'log_')
          AND NOT EXISTS (SELECT FROM rowtide.tracked t WHERE t.relation = tab AND t.function = p.proname)
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', unused.tgname, tab);
    END LOOP;
    FOR unused IN
        SELECT g.tgname, g.tgrelid::regclass AS relation FROM pg_trigger g
        WHERE g.tgfoid = 'rowtide.truncated'::regproc AND g.tgrelid IN (SELECT tab UNION SELECT relid FROM pg_partition_tree(tab))
          AND NOT EXISTS (SELECT FROM pg_trigger r JOIN pg_proc p ON p.oid = r.tgfoid
                          WHERE r.tgrelid = g.tgrelid AND p.pronamespace = 'rowtide'::regnamespace AND starts_with(p.proname, 'log_'))
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', unused.tgname, unused.relation);
    END LOOP;
    FOR unused IN
        SELECT p.oid::regprocedure AS function FROM pg_proc p
        WHERE p.pronamespace = 'rowtide'::regnamespace AND p.proname ~ '^log_[0-9a-f]{12}$'
          AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', unused.function);
    END LOOP;
END $$;

-- Logs a table's changes: its keys, or whole rows. The key defaults to the primary
-- key, and a table with none logs whole rows. What is in order is left untouched.
CREATE OR REPLACE FUNCTION rowtide.track(
    tab regclass, record text DEFAULT 'keys', key text[] DEFAULT NULL, consumer text DEFAULT 'manual'
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    logger text;
    pinned boolean;
    part regclass;
    switch name;
BEGIN
    IF record IS NULL OR record NOT IN ('keys', 'rows') THEN
        RAISE 'record is %; it must be keys or rows', quote_nullable(record) USING ERRCODE = 'invalid_parameter_value';
    ELSIF NOT EXISTS (SELECT FROM pg_class WHERE oid = tab AND relkind IN ('r', 'p') AND relnamespace <> 'rowtide'::regnamespace) THEN
        RAISE '% is not a table that can be tracked', tab USING ERRCODE = 'wrong_object_type';
    END IF;
    LOCK rowtide.tracked IN EXCLUSIVE MODE;
    key := CASE WHEN record = 'rows' THEN '{}' ELSE coalesce(key, ARRAY(
        SELECT a.attname::text FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (attnum, n), pg_attribute a
        WHERE c.conrelid = tab AND c.contype = 'p' AND a.attrelid = tab AND a.attnum = k.attnum ORDER BY k.n)) END;
    IF NOT key <@ ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = tab AND attnum > 0) THEN
        RAISE 'table % lacks a column of the key %', tab, key USING ERRCODE = 'undefined_column';
    END IF;
    -- Each setting costs every write, so they are pinned only for types whose text may depend on them.
    pinned := EXISTS (SELECT FROM pg_attribute WHERE attrelid = tab AND attname = ANY (key)
                      AND atttypid <> ALL ('{int2,int4,int8,numeric,text,varchar,bpchar,uuid,bool}'::regtype[]));
    logger := rowtide.logger(key, pinned);

    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = tab AND tgfoid = ('rowtide.' || logger)::regproc) THEN
        EXECUTE format('CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION rowtide.%I()',
            'rowtide_' || logger, tab, logger);
    END IF;
    -- Partitions inherit the row trigger, but not this one.
    FOR part IN SELECT tab UNION SELECT relid FROM pg_partition_tree(tab) WHERE isleaf LOOP
        IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part AND tgfoid = 'rowtide.truncated'::regproc) THEN
            EXECUTE format('CREATE TRIGGER rowtide_truncate AFTER TRUNCATE ON %s EXECUTE FUNCTION rowtide.truncated()', part);
        END IF;
    END LOOP;
    FOR part IN SELECT tab UNION ALL SELECT relid FROM pg_partition_tree(tab) LOOP
        FOR switch IN SELECT tgname FROM pg_trigger WHERE tgrelid = part AND tgenabled <> 'A'
                      AND tgfoid IN (('rowtide.' || logger)::regproc, 'rowtide.truncated'::regproc) LOOP
            EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', part, switch);
        END LOOP;
    END LOOP;

    INSERT INTO rowtide.tracked VALUES (consumer, tab, logger)
    ON CONFLICT ON CONSTRAINT tracked_pkey DO UPDATE SET function = excluded.function;
    PERFORM rowtide.tidy(tab);
END $$;

CREATE OR REPLACE FUNCTION rowtide.untrack(tab regclass, consumer text DEFAULT 'manual') RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK rowtide.tracked IN EXCLUSIVE MODE;
    DELETE FROM rowtide.tracked t WHERE t.consumer = untrack.consumer AND t.relation = tab;
    PERFORM rowtide.tidy(tab);
END $$;

-- Reading and pruning. These expect READ COMMITTED, and take turns by locking rowtide.state.

CREATE OR REPLACE FUNCTION rowtide.set_gate(segment bigint) RETURNS void LANGUAGE sql
SET search_path = pg_catalog, pg_temp AS $$
    SELECT setval('rowtide.gate', segment_and_ceiling) FROM (
        SELECT set_gate.segment + 2 * (s.pruned + c.dropped + coalesce((SELECT max(max_entries) FROM rowtide.consumers), 50000000))
        FROM rowtide.state s, rowtide.counters c) AS next (segment_and_ceiling)
$$;

CREATE OR REPLACE FUNCTION rowtide.enroll(consumer text, max_entries bigint) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    here text := (SELECT system_identifier FROM pg_control_system()) || '/' || 'rowtide.changelog_0'::regclass::oid;
BEGIN
    LOCK rowtide.state IN EXCLUSIVE MODE;
    INSERT INTO rowtide.state (origin) VALUES (here) ON CONFLICT DO NOTHING;
    UPDATE rowtide.state SET origin = here, inherited = (SELECT entry FROM rowtide.counters), horizon = DEFAULT, spared = DEFAULT
    WHERE origin <> here;
    IF FOUND THEN
        UPDATE rowtide.consumers SET position = NULL WHERE position IS NOT NULL;
    END IF;
    INSERT INTO rowtide.consumers (name, max_entries) VALUES (consumer, max_entries)
    ON CONFLICT (name) DO UPDATE SET max_entries = excluded.max_entries;
    PERFORM rowtide.set_gate(segment) FROM rowtide.counters;
END $$;

-- Starts keeping entries for a consumer: those after a snapshot, or else from now on.
CREATE OR REPLACE FUNCTION rowtide.attend(
    consumer text, after pg_snapshot, keep interval, max_entries bigint, relations oid[], functions text[]
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM rowtide.enroll(consumer, max_entries);
    UPDATE rowtide.consumers SET position = coalesce(after, pg_current_snapshot()), keep = attend.keep, seen_at = now()
    WHERE name = consumer;
    INSERT INTO rowtide.tracked SELECT consumer, * FROM unnest(relations, functions)
    ON CONFLICT ON CONSTRAINT tracked_pkey DO UPDATE SET function = excluded.function WHERE tracked.function <> excluded.function;
END $$;

-- Moves a consumer's position. NULL stops keeping entries for it.
CREATE OR REPLACE FUNCTION rowtide.acknowledge(consumer text, after pg_snapshot) RETURNS void LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    UPDATE rowtide.consumers SET position = after, seen_at = now() WHERE name = consumer
$$;

-- Empties the resting segment if all have read it and its retention is over; then,
-- if asked to, has the segments change places. Returns whether entries wait in the
-- resting segment. A full changelog waits for nobody but the caller, so that one
-- absent consumer cannot stop the logging for all.
CREATE OR REPLACE FUNCTION rowtide.prune(consumer text, turn boolean) RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    counters rowtide.counters;
    was rowtide.state;
    resting regclass;
    is_full boolean;
    positions pg_snapshot[];
    unread xid8[];
    newest timestamptz;
    highest xid8;
    needed boolean;
BEGIN
    LOCK rowtide.state IN EXCLUSIVE MODE;
    SELECT * INTO counters FROM rowtide.counters;
    SELECT * INTO was FROM rowtide.state;
    resting := 'rowtide.changelog_' || 1 - counters.segment;
    is_full := counters.entry >= counters.ceiling;
    positions := pg_current_snapshot() || ARRAY(
        SELECT position FROM rowtide.consumers WHERE position IS NOT NULL AND (name = consumer OR NOT is_full));
    unread := ARRAY(SELECT DISTINCT pg_snapshot_xip(p) FROM unnest(positions) p);

    -- Look first, so as to lock only with good prospects; then look again under the lock.
    FOR locked IN 0..1 LOOP
        EXECUTE format('SELECT (SELECT logged_at FROM %1$s ORDER BY id DESC LIMIT 1), '
            '(SELECT xid FROM %1$s WHERE id + 0 > $1 ORDER BY xid DESC LIMIT 1), '
            'EXISTS (SELECT FROM %1$s WHERE id + 0 > $1 AND xid = ANY ($2))', resting)
        INTO newest, highest, needed USING was.inherited, unread;
        EXIT WHEN newest IS NULL;
        IF needed OR highest >= ANY (SELECT pg_snapshot_xmax(p) FROM unnest(positions) p)
            OR NOT is_full AND newest > clock_timestamp() - (SELECT max(keep) FROM rowtide.consumers) THEN
            RETURN true;
        ELSIF locked = 0 THEN
            BEGIN
                EXECUTE format('LOCK %s NOWAIT', resting);
            EXCEPTION WHEN lock_not_available THEN
                RETURN true;
            END;
        ELSE
            EXECUTE format('TRUNCATE %s', resting);
            UPDATE rowtide.state SET horizon = greatest(horizon, highest),
                spared = ARRAY(SELECT x FROM unnest(unread) x WHERE x > was.horizon OR x = ANY (was.spared))
            WHERE single;
        END IF;
    END LOOP;

    EXECUTE format('SELECT EXISTS (SELECT FROM rowtide.changelog_%s)', counters.segment) INTO needed;
    turn := turn AND needed;
    -- Changes that were rolled back have used up ids too.
    UPDATE rowtide.state SET pruned = CASE WHEN needed THEN turned ELSE counters.entry - counters.dropped END,
        turned = CASE WHEN turn OR NOT needed THEN counters.entry - counters.dropped ELSE turned END
    WHERE turn OR pruned <> turned OR NOT needed AND turned <> counters.entry - counters.dropped;
    IF FOUND OR is_full THEN
        PERFORM rowtide.set_gate(CASE WHEN turn THEN 1 - counters.segment ELSE counters.segment END);
    END IF;
    RETURN turn;
END $$;

-- Auditing

-- Turns a logged row into an object of each column's text, under the names of that time.
CREATE OR REPLACE FUNCTION rowtide.fields(image text, layout text[]) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(
        coalesce(substring(layout[n] FROM '^[0-9]+ [0-9]+ (.*)$'), '?column' || n || '?'),
        CASE WHEN starts_with(field[1], '"')
             THEN replace(replace(substr(field[1], 2, length(field[1]) - 2), '""', '"'), repeat(chr(92), 2), chr(92))
             ELSE nullif(field[1], '') END)
    FROM regexp_matches(substr(image, 2, length(image) - 2) || ',', '((?:"[^"]*")+|[^,"]*),', 'g') WITH ORDINALITY AS f (field, n)
$$;

CREATE OR REPLACE VIEW rowtide.audit AS
    SELECT id, logged_at, xid, username, relation,
           CASE op WHEN 'I' THEN 'insert' WHEN 'U' THEN 'update' WHEN 'D' THEN 'delete' ELSE 'truncate' END AS operation,
           rowtide.fields(old, layout) AS old, rowtide.fields(new, layout) AS new
    FROM rowtide.changelog WHERE relation IS NOT NULL;

-- Rights

-- Gives a role what rowtide run needs.
CREATE OR REPLACE FUNCTION rowtide.grant_reader(reader name) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- GRANT takes no lock, and of two at once the later fails.
    LOCK rowtide.tracked IN EXCLUSIVE MODE;
    EXECUTE format('GRANT USAGE ON SCHEMA rowtide TO %1$I; '
        'GRANT SELECT ON rowtide.changelog, rowtide.changelog_0, rowtide.changelog_1, rowtide.audit, rowtide.counters, '
        'rowtide.consumers, rowtide.tracked, rowtide.state, rowtide.entry, rowtide.dropped, rowtide.gate TO %1$I; '
        'GRANT EXECUTE ON FUNCTION rowtide.attend, rowtide.acknowledge, rowtide.prune, rowtide.gate_value, rowtide.fields TO %1$I', reader);
END $$;

-- The first time, take back what PUBLIC and default privileges were given.
DO $$
DECLARE
    given record;
BEGIN
    IF pg_catalog.to_regproc('rowtide.schema_version') IS NOT NULL THEN
        RETURN;
    END IF;
    CREATE FUNCTION rowtide.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT 1';
    REVOKE ALL ON ALL FUNCTIONS IN SCHEMA rowtide FROM PUBLIC;
    FOR given IN
        SELECT DISTINCT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee
        FROM pg_catalog.pg_default_acl d, pg_catalog.aclexplode(d.defaclacl) a
        WHERE pg_catalog.pg_get_userbyid(d.defaclrole) = current_user AND a.grantee <> d.defaclrole
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON ALL TABLES IN SCHEMA rowtide FROM %1$s; REVOKE ALL ON ALL SEQUENCES IN SCHEMA rowtide FROM %1$s; '
            'REVOKE ALL ON ALL FUNCTIONS IN SCHEMA rowtide FROM %1$s; REVOKE ALL ON SCHEMA rowtide FROM %1$s', given.grantee);
    END LOOP;
END $$;
