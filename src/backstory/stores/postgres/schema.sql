-- A read or a commit is one call of a function here: one round trip, and no state kept in the session.
-- The functions' planner settings hold them to their indexes even while the statistics say the tables are empty.

CREATE TABLE backstory_format (version integer NOT NULL);

CREATE TABLE backstory_shelves (
    id bigint GENERATED ALWAYS AS IDENTITY,
    name text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    epoch bigint NOT NULL,
    label bytea NOT NULL
);

CREATE TABLE backstory_items (
    shelf bigint,
    version bigint NOT NULL,
    key text COLLATE "C",
    body bytea NOT NULL,
    PRIMARY KEY (shelf, key)
);

-- The predicate is always true. It keeps the planner from using this index to look up a key.
CREATE INDEX backstory_changes ON backstory_items (shelf, version, key) WHERE version > 0;

CREATE TABLE backstory_claims (name text COLLATE "C" PRIMARY KEY, shelf text NOT NULL);

-- Rows come in numbered parts: 0 is the version, 1 the epoch, 2 the keys, 3 the changes, then one for each span.
-- A STABLE function sees one snapshot throughout.
CREATE FUNCTION backstory_read_2(shelf_name text, keys jsonb, spans jsonb, since bigint)
RETURNS TABLE (part integer, key text, version bigint, body bytea)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held backstory_shelves;
    span jsonb;
    span_part integer := 4;
    wanted text[] := ARRAY(SELECT jsonb_array_elements_text(keys));
BEGIN
    SELECT * INTO held FROM backstory_shelves WHERE name = shelf_name;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN QUERY VALUES (0, '', held.version, ''::bytea), (1, '', held.epoch, ''::bytea);
    RETURN QUERY SELECT 2, i.key, i.version, i.body FROM unnest(wanted) w (key), LATERAL (
        SELECT * FROM backstory_items i WHERE i.shelf = held.id AND i.key = w.key LIMIT 1) i;
    IF since < held.version THEN
        RETURN QUERY SELECT 3, i.key, i.version, i.body FROM backstory_items i
            WHERE i.shelf = held.id AND i.version > since AND i.version > 0 ORDER BY i.version, i.key;
    END IF;
    FOR span IN SELECT jsonb_array_elements(spans) LOOP
        IF (span->>3)::boolean THEN
            RETURN QUERY SELECT span_part, i.key, i.version, i.body FROM backstory_items i
                WHERE i.shelf = held.id AND i.key >= span->>0 AND i.key < span->>1
                ORDER BY i.key DESC LIMIT (span->>2)::bigint;
        ELSE
            RETURN QUERY SELECT span_part, i.key, i.version, i.body FROM backstory_items i
                WHERE i.shelf = held.id AND i.key >= span->>0 AND i.key < span->>1
                ORDER BY i.key LIMIT (span->>2)::bigint;
        END IF;
        span_part := span_part + 1;
    END LOOP;
END $$;

-- Returns the shelf's new version, or NULL if a condition failed.
CREATE FUNCTION backstory_commit_2(shelf_name text, terms jsonb, new_label bytea, bodies bytea[])
RETURNS bigint
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    held backstory_shelves;
    claim text := terms->>'claim';
    span jsonb;
BEGIN
    -- Held until the commit is visible, so versions follow commit order. A new shelf has no row to lock.
    PERFORM pg_advisory_xact_lock(hashtextextended(shelf_name, 'backstory_shelves'::regclass::oid::bigint));
    SELECT * INTO held FROM backstory_shelves WHERE name = shelf_name;
    IF (terms->>'epoch')::bigint <> coalesce(held.epoch, 0)
        OR (terms->>'version')::bigint <> coalesce(held.version, 0)
        OR EXISTS (
            SELECT FROM jsonb_each_text(terms->'expect') e WHERE e.value::bigint <> coalesce(
                (SELECT i.version FROM backstory_items i WHERE i.shelf = held.id AND i.key = e.key), 0))
    THEN
        RETURN NULL;
    END IF;
    IF claim IS NOT NULL THEN
        INSERT INTO backstory_claims VALUES (claim, shelf_name) ON CONFLICT DO NOTHING;
        IF (SELECT shelf FROM backstory_claims WHERE name = claim) <> shelf_name THEN
            RETURN NULL;
        END IF;
    END IF;

    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    INSERT INTO backstory_shelves AS s (name, version, epoch, label)
        VALUES (shelf_name, 1, (terms->>'withdraws')::boolean::integer, coalesce(new_label, ''))
        ON CONFLICT (name) DO UPDATE
        SET version = s.version + 1, epoch = s.epoch + excluded.epoch, label = coalesce(new_label, s.label)
        RETURNING * INTO held;
    FOR span IN SELECT jsonb_array_elements(terms->'deletes') LOOP
        DELETE FROM backstory_items WHERE shelf = held.id AND key >= span->>0 AND key < span->>1;
    END LOOP;
    INSERT INTO backstory_items
        SELECT held.id, held.version, put.key, put.body
        FROM ROWS FROM (jsonb_array_elements_text(terms->'puts'), unnest(bodies)) put (key, body)
        ON CONFLICT (shelf, key) DO UPDATE SET version = excluded.version, body = excluded.body;
    RETURN held.version;
END $$;
