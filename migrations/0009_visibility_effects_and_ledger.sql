-- What an agent shows its users of its workings. Stored agents show none.
ALTER TABLE agents ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;
ALTER TABLE agent_versions ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;

-- What a run has disclosed to its session's owner. The defaults hide the workings of all that is stored.
ALTER TABLE parts ADD COLUMN shown text NOT NULL DEFAULT 'NAME';
ALTER TABLE runs ADD COLUMN task_shown boolean NOT NULL DEFAULT false,
    ADD COLUMN hides_handoffs boolean NOT NULL DEFAULT false;
ALTER TABLE messages ADD COLUMN subagent_shown boolean NOT NULL DEFAULT false,
    ADD COLUMN hides_handoffs boolean NOT NULL DEFAULT false;
ALTER TABLE deltas ADD COLUMN shown text NOT NULL DEFAULT 'NOTHING';

-- An owner goes on seeing the calls that they were asked to answer.
-- migrate: in batches
WITH batch AS (
    SELECT tenant_id, id, message_id, part_id, kind, for_staff, outside_key FROM interrupts
    WHERE $1::text[] IS NULL OR (tenant_id, id) > ($1[1], $1[2]::uuid) ORDER BY tenant_id, id LIMIT 1000
), filled AS (
    UPDATE parts SET shown = CASE batch.kind WHEN 'APPROVAL' THEN 'ARGUMENTS' ELSE 'ALL' END FROM batch
    WHERE parts.tenant_id = batch.tenant_id AND parts.message_id = batch.message_id AND parts.id = batch.part_id
        AND NOT batch.for_staff AND (batch.kind = 'APPROVAL' OR batch.outside_key IS NULL) AND parts.shown = 'NAME'
)
SELECT ARRAY[tenant_id, id::text] FROM batch ORDER BY tenant_id DESC, id DESC LIMIT 1;

-- migrate: in batches
WITH batch AS (
    SELECT tenant_id, id, kind, prompt_id FROM runs
    WHERE $1::text[] IS NULL OR (tenant_id, id) > ($1[1], $1[2]::uuid) ORDER BY tenant_id, id LIMIT 1000
), filled AS (
    UPDATE messages SET hides_handoffs = true FROM batch
    WHERE messages.tenant_id = batch.tenant_id AND messages.id = batch.prompt_id AND batch.kind = 'HANDOFF'
    RETURNING messages.tenant_id, messages.run_id
), outputs AS (
    UPDATE runs SET hides_handoffs = true FROM filled
    WHERE runs.tenant_id = filled.tenant_id AND runs.id = filled.run_id AND runs.output IS NOT NULL
)
SELECT ARRAY[tenant_id, id::text] FROM batch ORDER BY tenant_id DESC, id DESC LIMIT 1;

-- As the function of this name without `showns`, which the release before goes on calling.
CREATE FUNCTION append_deltas(
    tenant_ids text[], session_ids uuid[], run_ids uuid[], lease_numbers integer[],
    message_ids uuid[], part_ids uuid[], revisions integer[], texts text[], showns text[]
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
        FROM unnest(locked_rows, tenant_ids, session_ids, run_ids, lease_numbers, message_ids, part_ids, revisions, texts,
            showns)
            WITH ORDINALITY batch (row, tenant_id, session_id, run_id, lease, message_id, part_id, revision, text,
            shown, place)
    ), numbered AS (
        SELECT *, CASE WHEN is_taken THEN (SELECT event_number FROM sessions WHERE ctid = checked.row)
            + row_number() OVER (PARTITION BY row, is_taken ORDER BY place) END AS number
        FROM checked
    ), counted AS (
        UPDATE sessions SET event_number = ends.number
        FROM (SELECT row, max(number) AS number FROM numbered WHERE is_taken GROUP BY row) ends
        WHERE sessions.ctid = ends.row
    ), inserted AS (
        INSERT INTO deltas (tenant_id, session_id, number, message_id, part_id, revision, text, shown)
        SELECT tenant_id, session_id, number, message_id, part_id, revision, text, shown FROM numbered WHERE is_taken
    )
    SELECT array_agg(number ORDER BY place) INTO numbers FROM numbered;
    PERFORM notify_logs('gql_deltas', tenant_id, array_agg(id || ',' || number))
    FROM unnest(tenant_ids, session_ids, numbers) batch (tenant_id, id, number) WHERE number IS NOT NULL
    GROUP BY tenant_id;
    RETURN numbers;
END $$;

-- Staff rate a reply apart from its owner.
ALTER TABLE messages ADD COLUMN staff_rating text, ADD COLUMN staff_rating_comment text,
    ADD COLUMN staff_rated_at timestamptz;
CREATE INDEX CONCURRENTLY messages_rated_by_staff ON messages (tenant_id, staff_rating, placed_at, id)
    WHERE staff_rating IS NOT NULL;

ALTER TABLE sessions ADD COLUMN has_effects boolean NOT NULL DEFAULT false,
    ADD COLUMN branched_at_sequence integer NOT NULL DEFAULT 0, ADD COLUMN family_id uuid;
CREATE INDEX CONCURRENTLY sessions_by_family ON sessions (family_id, tenant_id) WHERE family_id IS NOT NULL;

-- The calls that acted. conversations/sessions/effects.py describes the columns.
CREATE TABLE effects (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    id uuid NOT NULL,
    origin_id uuid NOT NULL,
    name text NOT NULL,
    digest bigint NOT NULL,
    by_client boolean NOT NULL,
    outcome call_status,
    message_id uuid NOT NULL,
    part_id uuid NOT NULL,
    reply_id uuid,
    step integer NOT NULL,
    run_id uuid,
    turn integer,
    made_at timestamptz NOT NULL,
    PRIMARY KEY (session_id, tenant_id, id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE,
    FOREIGN KEY (reply_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);
CREATE INDEX effects_by_reply ON effects (reply_id);

-- Records these calls of one message, or brings their rows up to date. Without `settled`, their outcome is in doubt.
-- An outside agent may put text into a call's name, so that name is not copied.
CREATE FUNCTION record_effects(tenant text, message uuid, part_ids uuid[], settled boolean) RETURNS void
LANGUAGE plpgsql AS $$ -- which keeps its plan, where a function in SQL would be planned for each call
BEGIN
    INSERT INTO effects (
        tenant_id, session_id, id, origin_id, name, digest, by_client, outcome, message_id, part_id, reply_id, step,
        run_id, turn, made_at
    )
    SELECT tenant, holder.session_id, parts.id, parts.id,
        CASE WHEN parts.outside OR parts.kind = 'COMMAND' THEN '' ELSE parts.name END,
        jsonb_hash_extended(coalesce(parts.arguments, 'null'), 0),
        NOT parts.started OR EXISTS (
            SELECT FROM interrupts
            WHERE tenant_id = tenant AND run_id = runs.id AND part_id = parts.id AND kind = 'CLIENT_TOOL'
        ),
        CASE WHEN settled THEN parts.status END, message, parts.id,
        CASE WHEN holder.in_subrun THEN caller.id ELSE message END,
        coalesce(caller.step, parts.step), runs.id, runs.turn, coalesce(parts.started_at, holder.created_at)
    FROM messages holder
    JOIN parts ON parts.tenant_id = tenant AND parts.message_id = message AND parts.id = ANY (part_ids)
    LEFT JOIN runs ON runs.tenant_id = tenant AND runs.id = holder.run_id
    LEFT JOIN LATERAL (
        SELECT reply.id, called.step FROM runs root
        JOIN messages reply ON reply.tenant_id = tenant AND reply.id = ANY (root.earlier_message_ids || root.reply_id)
        JOIN parts called ON called.tenant_id = tenant AND called.message_id = reply.id
        WHERE holder.in_subrun AND root.tenant_id = tenant AND root.id = runs.root_id
            AND reply.sequence < holder.sequence AND called.subrun_id IS NOT NULL
        ORDER BY reply.sequence DESC, called.step DESC LIMIT 1
    ) caller ON true
    WHERE holder.tenant_id = tenant AND holder.id = message
    ON CONFLICT (session_id, tenant_id, id) DO UPDATE SET outcome = EXCLUDED.outcome, digest = EXCLUDED.digest;
END $$;

-- For a session that came without a record of its effects. Every call that was made counts, but for those of the
-- built-in tools that only read. False if there is none.
CREATE FUNCTION find_effects(tenant text, session uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM record_effects(tenant, messages.id, array_agg(parts.id), parts.status = 'SUCCEEDED')
    FROM messages JOIN parts ON parts.tenant_id = tenant AND parts.message_id = messages.id
    WHERE messages.tenant_id = tenant AND messages.session_id = session AND messages.role = 'ASSISTANT'
        AND parts.kind IN ('TOOL_CALL', 'COMMAND') AND parts.subrun_id IS NULL AND parts.status <> 'DENIED'
        AND parts.call_id NOT LIKE 'script:%'
        AND parts.name NOT IN ('search_knowledge', 'search_sessions', 'read_file', 'list_files', 'ask_user')
        -- A client's tool is answered, and never started.
        AND (parts.started OR parts.status = 'SUCCEEDED' AND messages.run_id IS NOT NULL)
        -- An import marks every call as started, also one that still waited.
        AND (parts.started_at IS NOT NULL OR parts.status IN ('SUCCEEDED', 'FAILED'))
    GROUP BY messages.id, parts.status = 'SUCCEEDED';
    IF FOUND THEN
        UPDATE sessions SET has_effects = true, branched_at_sequence = last_sequence
        WHERE tenant_id = tenant AND id = session;
    END IF;
    RETURN FOUND;
END $$;

-- migrate: in batches
WITH batch AS (
    SELECT id, tenant_id FROM sessions WHERE $1::uuid IS NULL OR id > $1 ORDER BY id LIMIT 100
), searched AS MATERIALIZED (
    SELECT id, find_effects(tenant_id, id) FROM sessions WHERE id = ANY (ARRAY(SELECT id FROM batch))
)
SELECT id FROM searched ORDER BY id DESC LIMIT 1;

ALTER TABLE model_calls ADD COLUMN cache_write_tokens bigint NOT NULL DEFAULT 0;

-- For erasing an owner: the sessions of a sender, and the events that outlive deleted sessions.
CREATE INDEX CONCURRENTLY messages_by_sender ON messages (sender, tenant_id) WHERE sender IS NOT NULL;
CREATE INDEX CONCURRENTLY events_of_deleted_sessions ON events (owner, tenant_id) WHERE kind = 'SESSION_DELETED';

-- Each hit of search_sessions names the message that it quotes, so that it can go with that message.
CREATE INDEX CONCURRENTLY parts_by_search_hit ON parts USING gin (result jsonb_path_ops) WHERE name = 'search_sessions';

-- Stored hits get those names. One whose message is no longer in its transcript goes.
-- migrate: in batches
WITH batch AS (
    SELECT message_id FROM parts WHERE message_id > coalesce($1::uuid, '00000000-0000-0000-0000-000000000000')
    ORDER BY message_id LIMIT 2000
), named AS (
    UPDATE parts SET result = (
        SELECT coalesce(jsonb_agg(hit || jsonb_build_object('sessionId', session_id, 'messageId', id) ORDER BY place), '[]')
        FROM jsonb_array_elements(result) WITH ORDINALITY hits (hit, place), LATERAL (
            SELECT quoted.session_id, quoted.id FROM messages quoting
            JOIN messages quoted ON quoted.tenant_id = quoting.tenant_id AND quoted.owner = quoting.owner
                AND quoted.selected AND quoted.created_at > '-infinity' AND quoted.session_id <> quoting.session_id
                AND quoted.placed_at >= (hit ->> 'date')::date - 1 AND quoted.placed_at < (hit ->> 'date')::date + 9
            WHERE quoting.tenant_id = parts.tenant_id AND quoting.id = parts.message_id
            AND (quoted.created_at AT TIME ZONE 'UTC')::date::text = hit ->> 'date' AND lower(quoted.role) = hit ->> 'role'
            AND strpos(quoted.content, btrim(hit ->> 'text', '…')) > 0 LIMIT 1
        ) found
    )
    WHERE message_id = ANY (ARRAY(SELECT message_id FROM batch)) AND name = 'search_sessions' AND NOT outside
    AND result -> 0 ?& '{date,role,text}' AND NOT result -> 0 ? 'messageId'
    AND result -> 0 ->> 'date' ~ '^\d{4}-\d\d-\d\d$' AND result -> 0 ->> 'role' IN ('user', 'assistant')
)
SELECT message_id FROM batch ORDER BY message_id DESC LIMIT 1;

-- model_calls is the one ledger of tokens. Only 0.2.0 uses the counts in `runs` and `sessions`.
-- A row whose run_id is all zeros holds the tokens of runs that a session no longer has. A row without a model holds
-- tokens whose calls are not known, as in an import.
ALTER TABLE sessions ALTER input_tokens SET DEFAULT 0, ALTER output_tokens SET DEFAULT 0;

-- When retention takes a session's old runs, their calls leave one row for each model and kind of call.
CREATE FUNCTION fold_deleted_call() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO model_calls AS folded (tenant_id, id, session_id, run_id, owner, model, purpose, started_at, finished_at,
        input_tokens, output_tokens, cached_input_tokens, cache_write_tokens, cost, usage_estimated, counted)
    SELECT tenant_id, md5(concat_ws(' ', id, OLD.purpose, OLD.usage_estimated, OLD.model))::uuid, id,
        '00000000-0000-0000-0000-000000000000', '', OLD.model, OLD.purpose, OLD.started_at, OLD.finished_at,
        OLD.input_tokens, OLD.output_tokens, OLD.cached_input_tokens, OLD.cache_write_tokens, OLD.cost,
        OLD.usage_estimated, true
    FROM sessions WHERE tenant_id = OLD.tenant_id AND id = OLD.session_id
    ON CONFLICT (id, tenant_id) DO UPDATE SET
        input_tokens = folded.input_tokens + OLD.input_tokens, output_tokens = folded.output_tokens + OLD.output_tokens,
        cached_input_tokens = folded.cached_input_tokens + OLD.cached_input_tokens,
        cache_write_tokens = folded.cache_write_tokens + OLD.cache_write_tokens, cost = folded.cost + OLD.cost;
    RETURN NULL;
END $$;

CREATE TRIGGER calls_leave_their_sums AFTER DELETE ON model_calls FOR EACH ROW
WHEN (OLD.input_tokens + OLD.output_tokens > 0 AND OLD.finished_at IS NOT NULL
    AND OLD.run_id <> '00000000-0000-0000-0000-000000000000')
EXECUTE FUNCTION fold_deleted_call();

-- The calls that are yet to be counted let go of the session's ids, which an import may bring back.
CREATE FUNCTION release_calls_of_session() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE model_calls
    SET session_id = '00000000-0000-0000-0000-000000000000', run_id = '00000000-0000-0000-0000-000000000000'
    WHERE session_id = OLD.id AND tenant_id = OLD.tenant_id AND NOT counted;
    DELETE FROM model_calls WHERE session_id = OLD.id AND tenant_id = OLD.tenant_id;
    RETURN NULL;
END $$;

CREATE TRIGGER sessions_take_their_calls AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION release_calls_of_session();

-- What a run counts beyond its calls: it was imported, or its worker died. A call that is still open brings its own.
-- migrate: in batches
WITH batch AS (
    SELECT id FROM runs WHERE id > coalesce($1::uuid, '00000000-0000-0000-0000-000000000000') ORDER BY id LIMIT 1000
), carried AS (
    INSERT INTO model_calls (tenant_id, id, session_id, run_id, owner, model, purpose, started_at, finished_at,
        input_tokens, output_tokens, cached_input_tokens, usage_estimated, counted)
    SELECT tenant_id, md5('carried' || id)::uuid, session_id, id, '', '', 'STEP', created_at, created_at,
        greatest(input_tokens - read, 0), greatest(output_tokens - written, 0), 0, false, true
    FROM runs, LATERAL (
        SELECT coalesce(sum(calls.input_tokens) FILTER (WHERE NOT usage_estimated), 0) AS read,
            coalesce(sum(calls.output_tokens) FILTER (WHERE NOT usage_estimated), 0) AS written,
            count(*) FILTER (WHERE NOT usage_estimated) AS reported,
            count(*) FILTER (WHERE calls.finished_at IS NULL AND calls.lease_number = runs.lease_number
                AND runs.lease_expires_at IS NOT NULL) AS in_flight
        FROM model_calls calls WHERE calls.tenant_id = runs.tenant_id AND calls.session_id = runs.session_id
        AND calls.run_id = runs.id AND purpose <> 'TITLE'
    ) ledger
    WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND coalesce(input_tokens, output_tokens) IS NOT NULL AND in_flight = 0
    AND (input_tokens > read OR output_tokens > written OR reported = 0)
    ON CONFLICT DO NOTHING
)
SELECT id FROM batch ORDER BY id DESC LIMIT 1;

-- What a session counts beyond its runs, because retention has taken some.
-- migrate: in batches
WITH batch AS (
    SELECT id FROM sessions WHERE id > coalesce($1::uuid, '00000000-0000-0000-0000-000000000000') ORDER BY id LIMIT 200
), carried AS (
    INSERT INTO model_calls (tenant_id, id, session_id, run_id, owner, model, purpose, started_at, finished_at,
        input_tokens, output_tokens, cached_input_tokens, usage_estimated, counted)
    SELECT tenant_id, md5('carried' || id)::uuid, id, '00000000-0000-0000-0000-000000000000', '', '', 'STEP',
        created_at, created_at, greatest(input_tokens - read, 0), greatest(output_tokens - written, 0), 0, false, true
    FROM sessions, LATERAL (
        SELECT coalesce(sum(known.input_tokens), 0) AS read, coalesce(sum(known.output_tokens), 0) AS written FROM (
            SELECT runs.input_tokens, runs.output_tokens FROM runs
            WHERE runs.tenant_id = sessions.tenant_id AND runs.session_id = sessions.id
            UNION ALL SELECT calls.input_tokens, calls.output_tokens FROM model_calls calls
            WHERE calls.tenant_id = sessions.tenant_id AND calls.session_id = sessions.id
            AND run_id = '00000000-0000-0000-0000-000000000000' AND NOT usage_estimated AND purpose <> 'TITLE'
        ) known
    ) ledger
    WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND (input_tokens > read OR output_tokens > written)
    ON CONFLICT DO NOTHING
)
SELECT id FROM batch ORDER BY id DESC LIMIT 1;

-- What started a turn.
ALTER TABLE runs ADD COLUMN trigger text;

-- The keys that the latest manifest set on an agent, a team or a knowledge base. The next one resets those that it drops,
-- and leaves all others alone.
CREATE TABLE manifest_keys (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    keys text[] NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
