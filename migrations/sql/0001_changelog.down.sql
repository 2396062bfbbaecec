-- Removes the changelog unless somebody still uses it. Nothing cascades: an
-- object of yours that depends on it makes this fail.
DO $$
BEGIN
    IF pg_catalog.to_regclass('rowtide.tracked') IS NULL THEN
        RETURN;
    END IF;
    LOCK rowtide.state, rowtide.tracked IN EXCLUSIVE MODE;
    PERFORM rowtide.tidy(NULL);
    IF EXISTS (SELECT FROM rowtide.consumers) OR EXISTS (SELECT FROM rowtide.tracked) THEN
        RETURN;
    END IF;
    PERFORM rowtide.tidy(relation) FROM (
        SELECT DISTINCT g.tgrelid::regclass AS relation FROM pg_catalog.pg_trigger g JOIN pg_catalog.pg_proc p ON p.oid = g.tgfoid
        WHERE p.pronamespace = 'rowtide'::regnamespace) AS leftovers;
    DROP VIEW rowtide.audit, rowtide.changelog;
    DROP FUNCTION rowtide.schema_version, rowtide.grant_reader, rowtide.fields, rowtide.prune, rowtide.acknowledge,
        rowtide.attend, rowtide.enroll, rowtide.set_gate, rowtide.untrack, rowtide.track, rowtide.tidy, rowtide.logger,
        rowtide.truncated, rowtide.append_rows, rowtide.append;
    DROP VIEW rowtide.counters;
    DROP FUNCTION rowtide.gate_value;
    DROP TABLE rowtide.changelog_0, rowtide.changelog_1, rowtide.consumers, rowtide.tracked, rowtide.state;
    DROP TABLE IF EXISTS rowtide.versions;
    DROP SEQUENCE rowtide.entry, rowtide.dropped, rowtide.gate;
    BEGIN
        DROP SCHEMA rowtide;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
        RAISE NOTICE 'schema rowtide stays: it holds other objects, or has another owner';
    END;
END $$;
