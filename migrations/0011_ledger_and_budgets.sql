ALTER TABLE model_calls ADD COLUMN cache_write_tokens bigint NOT NULL DEFAULT 0;

-- The caps for the period that `period` does not name. They share its row, because 0.2.0 writes by this table's key.
ALTER TABLE budgets ADD COLUMN second_tokens numeric, ADD COLUMN second_cost numeric;

-- A row of `budgets` as one budget for each period that it caps.
CREATE FUNCTION budgets_in(stored budgets) RETURNS SETOF budgets
LANGUAGE plpgsql IMMUTABLE ROWS 2 AS $$
BEGIN
    RETURN NEXT stored;
    IF coalesce(stored.second_tokens, stored.second_cost) IS NOT NULL THEN
        stored.period := CASE stored.period WHEN 'DAY' THEN 'MONTH' ELSE 'DAY' END;
        stored.tokens := stored.second_tokens;
        stored.cost := stored.second_cost;
        RETURN NEXT stored;
    END IF;
END $$;

-- The budgets that bind an owner: their own or else the defaults for users, and the tenant's.
CREATE OR REPLACE FUNCTION budgets_of(tenant text, spender text) RETURNS SETOF budgets
LANGUAGE sql STABLE AS $$
    SELECT budget.* FROM (
        (SELECT budgets AS stored FROM budgets
            WHERE tenant_id = tenant AND owner IN (spender, '') AND scope <> 'TENANT' AND spender <> ''
            ORDER BY owner DESC LIMIT 1)
        UNION ALL SELECT budgets FROM budgets WHERE tenant_id = tenant AND owner = '' AND scope = 'TENANT'
    ) binding, budgets_in(stored) budget
$$;

-- The calls that have not ended. One is held while its worker has the lease of its run, or of its title's job.
CREATE VIEW open_calls AS
SELECT tenant_id, id, owner, input_tokens, cost, CASE
    WHEN lease_number IS NULL THEN (SELECT true FROM jobs WHERE tenant_id = calls.tenant_id
        AND session_id = calls.session_id AND kind = 'title' AND lease IS NOT NULL AND due_at > now() LIMIT 1)
    ELSE (SELECT lease_number = calls.lease_number AND lease_expires_at IS NOT NULL FROM runs
        WHERE tenant_id = calls.tenant_id AND id = calls.run_id)
END IS TRUE AS is_held
FROM model_calls calls WHERE NOT counted AND finished_at IS NULL;

-- NULL if the owner's budgets allow this call, and "WAIT" if that depends on calls in flight. Otherwise it is the state
-- of the budget that refuses it, with the `cause`.
CREATE FUNCTION budget_verdict(wanted model_calls, most_in_flight integer) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    budget budgets;
    pending record;
    state jsonb;
    tokens_left numeric;
    cost_left numeric;
    verdict jsonb;
BEGIN
    FOR budget IN SELECT * FROM budgets_of(wanted.tenant_id, wanted.owner) ORDER BY period = 'MONTH' DESC LOOP
        IF wanted.owner <> '' AND state IS NULL THEN
            PERFORM pg_advisory_xact_lock(hashtextextended(concat_ws(E'\n', 'calls', wanted.tenant_id, wanted.owner), 0));
            IF most_in_flight <= (SELECT count(*) FROM open_calls
                WHERE tenant_id = wanted.tenant_id AND owner = wanted.owner AND id <> wanted.id AND is_held)
            THEN
                RETURN '"WAIT"';
            END IF;
        END IF;
        -- Open calls before the sums, so that one that ends in between is seen by at least one of the two.
        SELECT coalesce(sum(input_tokens), 0) AS tokens, coalesce(sum(cost), 0) AS cost INTO pending FROM (
            SELECT id, input_tokens, cost FROM open_calls WHERE tenant_id = wanted.tenant_id AND budget.scope = 'TENANT'
            UNION ALL SELECT id, input_tokens, cost FROM open_calls
            WHERE tenant_id = wanted.tenant_id AND owner = wanted.owner AND budget.scope <> 'TENANT'
        ) others WHERE id <> wanted.id;
        state := budget_state(budget, wanted.owner);
        tokens_left := budget.tokens - (state ->> 'tokens_used')::numeric - wanted.input_tokens;
        cost_left := budget.cost - (state ->> 'cost_used')::numeric - wanted.cost;
        IF (state -> 'exceeded')::boolean THEN
            RETURN state || '{"cause": "USED_UP"}';
        ELSIF budget.cost IS NOT NULL AND wanted.cost IS NULL THEN
            RETURN state || '{"cause": "UNPRICED"}';
        ELSIF tokens_left < 0 OR cost_left < 0 THEN
            RETURN state || '{"cause": "TOO_LARGE"}';
        ELSIF tokens_left < pending.tokens OR cost_left < pending.cost THEN
            verdict := '"WAIT"';
        END IF;
    END LOOP;
    RETURN verdict;
END $$;

-- Records a call before it is sent, if it may be sent. Returns "STARTED", "LEASE_LOST" or a verdict of the budgets.
-- It is safe to repeat. Only 0.2.0 calls start_model_call and start_model_calls.
CREATE FUNCTION admit_model_call(columns jsonb, request jsonb, copies_messages boolean, most_in_flight integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    started model_calls := jsonb_populate_record(NULL::model_calls, columns);
    verdict jsonb;
BEGIN
    IF started.purpose = 'TITLE' THEN
        -- A session has one job for its title, so an earlier call is from a worker that has lost that job.
        UPDATE model_calls SET finished_at = now(), error_code = 'WORKER_LOST' WHERE session_id = started.session_id
        AND tenant_id = started.tenant_id AND purpose = 'TITLE' AND finished_at IS NULL AND id <> started.id;
    END IF;
    verdict := budget_verdict(started, most_in_flight);
    IF verdict IS NOT NULL THEN
        RETURN verdict;
    END IF;
    -- The locks keep a deletion from passing over the text that is stored here.
    IF started.lease_number IS NULL THEN
        PERFORM FROM runs, messages WHERE runs.tenant_id = started.tenant_id AND runs.id = started.run_id
        AND messages.tenant_id = started.tenant_id AND messages.id = runs.prompt_id AND NOT messages.deleted FOR SHARE;
    ELSE
        PERFORM FROM runs WHERE tenant_id = started.tenant_id AND id = started.run_id
        AND lease_number = started.lease_number AND lease_expires_at IS NOT NULL
        -- A run that was claimed with its message has passed no check since it read its agent.
        AND NOT EXISTS (SELECT FROM agents WHERE tenant_id = started.tenant_id AND id = started.agent_id AND deleted)
        FOR SHARE;
    END IF;
    IF NOT FOUND THEN
        RETURN '"LEASE_LOST"';
    END IF;
    -- By name, so that a column which a later release adds gets its default.
    INSERT INTO model_calls (tenant_id, id, session_id, run_id, lease_number, owner, agent_id, model, purpose, started_at,
        input_tokens, output_tokens, cached_input_tokens, cost, usage_estimated)
    VALUES (started.tenant_id, started.id, started.session_id, started.run_id, started.lease_number, started.owner,
        started.agent_id, started.model, started.purpose, started.started_at, started.input_tokens, started.output_tokens,
        started.cached_input_tokens, started.cost, started.usage_estimated) ON CONFLICT DO NOTHING;
    INSERT INTO model_requests (tenant_id, call_id, run_id, created_at, request, copies_messages)
    VALUES (started.tenant_id, started.id, started.run_id, now(), request, copies_messages) ON CONFLICT DO NOTHING;
    RETURN '"STARTED"';
END $$;

-- admit_model_call for an array of its first three arguments. Other calls wait meanwhile, so it gives up a wait soon.
CREATE FUNCTION admit_model_calls(asked jsonb, most_in_flight integer) RETURNS jsonb[]
LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
BEGIN
    RETURN ARRAY(
        SELECT admit_model_call(one -> 0, one -> 1, (one -> 2)::boolean, most_in_flight)
        FROM jsonb_array_elements(asked) one
    );
END $$;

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
