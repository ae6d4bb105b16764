-- Set where a MESSAGE_CHANGED event concerns one part of a streaming reply.
ALTER TABLE events ADD COLUMN part_id uuid, ADD COLUMN revision integer, ADD COLUMN superseded boolean;

-- When a tool call or a command was made, and when it ended.
ALTER TABLE parts ADD COLUMN started_at timestamptz, ADD COLUMN finished_at timestamptz;
-- How long a run that had started lay failed or aborted before it was retried.
ALTER TABLE runs ADD COLUMN idle_seconds double precision;

-- No foreign key: a fork outlives its original, and an import may bring either one first.
ALTER TABLE sessions ADD COLUMN forked_from_id uuid;

-- As live_parts, but it does not read what calls were given or gave back.
CREATE FUNCTION live_text(tenant text, session uuid, message uuid, folded_through bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    part parts;
    found_parts jsonb[] := '{}';
BEGIN
    FOR part IN SELECT * FROM parts WHERE tenant_id = tenant AND message_id = message ORDER BY position LOOP
        part.arguments := NULL;
        part.result := NULL;
        part.provider_data := NULL;
        IF part.kind = 'TOOL_CALL' THEN
            part.text := '';
        END IF;
        found_parts := array_append(found_parts, to_jsonb(part));
    END LOOP;
    RETURN jsonb_build_array(
        to_jsonb(found_parts),
        (SELECT coalesce(jsonb_agg(jsonb_build_array(part_id, revision, text) ORDER BY number), '[]') FROM deltas
         WHERE tenant_id = tenant AND session_id = session AND number > folded_through AND message_id = message)
    );
END $$;

-- The three functions below take the place of notify_sessions, number_events and write_deltas. Those stay for the
-- replicas of the release before.

-- Each of `ends` is a session's id, a comma and the number of its last entry, by which a process that has that entry
-- saves a read. A payload joins them by commas, and adds a space and the tenant. 100 stay within NOTIFY's 8,000 bytes.
CREATE FUNCTION notify_logs(channel text, tenant text, ends text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR start IN 1 .. coalesce(cardinality(ends), 0) BY 100 LOOP
        PERFORM pg_notify(channel, array_to_string(ends[start : start + 99], ',') || ' ' || tenant);
    END LOOP;
END $$;

-- Gives a tenant's committed events their place in its feed. False if another caller was at it and `wait` is false.
-- It looks no further back than `since`: while a snapshot is held, the index keeps an entry for every numbered event.
CREATE FUNCTION number_events_since(tenant text, since timestamptz, wait boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    head bigint;
    head_stamp bigint;
    tenant_row tid;
    ends text[];
BEGIN
    PERFORM FROM events WHERE tenant_id = tenant AND published AND position IS NULL AND created_at >= since
    ORDER BY created_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN true;
    ELSIF wait THEN
        SELECT feed_position, ctid INTO head, tenant_row FROM tenants WHERE id = tenant FOR UPDATE;
    ELSE
        SELECT feed_position, ctid INTO head, tenant_row FROM tenants WHERE id = tenant FOR UPDATE SKIP LOCKED;
    END IF;
    IF head IS NULL THEN
        RETURN false;
    END IF;
    -- A statement of its own, so that its snapshot is taken under the lock. The running maximum keeps each session's
    -- order if the clock steps back. An event behind one from before `since` is left for the call that numbers that.
    WITH pending AS (
        SELECT ctid AS row, session_id, number, max(created_at) OVER in_session AS at,
            bool_or(follows_a_gap) OVER in_session AS must_wait
        FROM (
            SELECT ctid, session_id, number, created_at, (
                SELECT position IS NULL AND created_at < since FROM events earlier
                WHERE session_id = events.session_id AND tenant_id = tenant AND number < events.number AND published
                ORDER BY number DESC LIMIT 1
            ) AS follows_a_gap
            FROM events WHERE tenant_id = tenant AND published AND position IS NULL AND created_at >= since
            ORDER BY created_at
        ) unnumbered
        WINDOW in_session AS (PARTITION BY session_id ORDER BY number)
    ), numbered AS (
        UPDATE events SET position = head + ranked.rank
        FROM (SELECT row, row_number() OVER (ORDER BY at, number) AS rank FROM pending WHERE must_wait IS NOT TRUE) ranked
        WHERE events.ctid = ranked.row
        RETURNING position, stamp, session_id, number
    )
    SELECT max(position), (array_agg(stamp ORDER BY position DESC))[1],
        ARRAY(SELECT session_id || ',' || max(number) FROM numbered GROUP BY session_id)
    INTO head, head_stamp, ends FROM numbered;
    IF head IS NOT NULL THEN
        UPDATE tenants SET feed_position = head, feed_stamp = head_stamp WHERE ctid = tenant_row;
        PERFORM notify_logs('gql_events', tenant, ends);
    END IF;
    RETURN true;
END $$;

-- Writes the deltas of many runs at once, and returns the number of each in its session. That is null where it passed
-- over one: its session was locked, or its lease is no longer the writer's.
CREATE FUNCTION append_deltas(
    tenant_ids text[], session_ids uuid[], run_ids uuid[], lease_numbers integer[],
    message_ids uuid[], part_ids uuid[], revisions integer[], texts text[]
) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    locked_rows tid[];
    numbers bigint[];
BEGIN
    SELECT array_agg(locked.ctid ORDER BY wanted.place) INTO locked_rows
    FROM unnest(tenant_ids, session_ids) WITH ORDINALITY wanted (tenant_id, id, place)
    LEFT JOIN LATERAL (
        SELECT ctid FROM sessions WHERE tenant_id = wanted.tenant_id AND id = wanted.id FOR NO KEY UPDATE SKIP LOCKED
    ) locked ON true;
    -- A statement of its own, so that leases are checked under the sessions' locks.
    WITH checked AS MATERIALIZED (
        SELECT batch.*, row IS NOT NULL AND (
            SELECT lease_number = batch.lease AND lease_expires_at IS NOT NULL FROM runs
            WHERE tenant_id = batch.tenant_id AND id = batch.run_id
        ) AS is_taken
        FROM unnest(locked_rows, tenant_ids, session_ids, run_ids, lease_numbers, message_ids, part_ids, revisions, texts)
            WITH ORDINALITY batch (row, tenant_id, session_id, run_id, lease, message_id, part_id, revision, text, place)
    ), numbered AS (
        SELECT *, CASE WHEN is_taken THEN (SELECT event_number FROM sessions WHERE ctid = checked.row)
            + row_number() OVER (PARTITION BY row, is_taken ORDER BY place) END AS number
        FROM checked
    ), counted AS (
        UPDATE sessions SET event_number = ends.number
        FROM (SELECT row, max(number) AS number FROM numbered WHERE is_taken GROUP BY row) ends
        WHERE sessions.ctid = ends.row
    ), inserted AS (
        INSERT INTO deltas (tenant_id, session_id, number, message_id, part_id, revision, text)
        SELECT tenant_id, session_id, number, message_id, part_id, revision, text FROM numbered WHERE is_taken
    )
    SELECT array_agg(number ORDER BY place) INTO numbers FROM numbered;
    PERFORM notify_logs('gql_deltas', tenant_id, array_agg(id || ',' || number))
    FROM unnest(tenant_ids, session_ids, numbers) batch (tenant_id, id, number) WHERE number IS NOT NULL
    GROUP BY tenant_id;
    RETURN numbers;
END $$;
