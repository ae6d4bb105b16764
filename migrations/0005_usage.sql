-- What a session's owner thought of a reply.
ALTER TABLE messages ADD COLUMN rating text, ADD COLUMN rating_comment text, ADD COLUMN rated_at timestamptz;
CREATE INDEX CONCURRENTLY messages_rated ON messages (tenant_id, rating, placed_at, id) WHERE rating IS NOT NULL;
CREATE INDEX CONCURRENTLY messages_rated_by_owner ON messages (tenant_id, owner, rating, placed_at, id)
    WHERE rating IS NOT NULL;
CREATE INDEX CONCURRENTLY messages_rated_in_session ON messages (session_id, tenant_id, rating, sequence)
    WHERE rating IS NOT NULL;

-- The span that queued the run, as a W3C traceparent.
ALTER TABLE runs ADD COLUMN traceparent text;

-- One request to a model. It holds no text, and has no foreign key because it must be counted even if its run goes.
CREATE TABLE model_calls (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    session_id uuid NOT NULL,
    run_id uuid NOT NULL,
    lease_number integer,
    owner text NOT NULL,
    agent_id uuid,
    model text NOT NULL,
    purpose text NOT NULL,
    started_at timestamptz NOT NULL,
    first_output_at timestamptz,
    finished_at timestamptz,
    finish_reason text,
    error_code text,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    cost numeric,
    usage_estimated boolean NOT NULL,
    -- Whether it has been added to usage_days.
    counted boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id, tenant_id)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX model_calls_by_run ON model_calls (session_id, run_id);
CREATE INDEX model_calls_uncounted ON model_calls (tenant_id, owner) WHERE NOT counted;

-- All of a call that is text. `request` refers to stored messages, and `copies_messages` is set if it also quotes any.
CREATE TABLE model_requests (
    tenant_id text NOT NULL,
    call_id uuid NOT NULL,
    run_id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    request jsonb NOT NULL,
    copies_messages boolean NOT NULL,
    error_message text,
    PRIMARY KEY (run_id, tenant_id, call_id),
    FOREIGN KEY (run_id, tenant_id) REFERENCES runs ON DELETE CASCADE
);
CREATE INDEX model_requests_by_age ON model_requests (created_at);

CREATE FUNCTION delete_counted_calls() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM model_calls WHERE session_id = OLD.session_id AND run_id = OLD.id AND tenant_id = OLD.tenant_id AND counted;
    RETURN NULL;
END $$;

CREATE TRIGGER runs_take_their_calls AFTER DELETE ON runs FOR EACH ROW EXECUTE FUNCTION delete_counted_calls();

-- Sums by UTC day. Each call is in two rows: its owner's, and the whole tenant's, whose owner is empty.
CREATE TABLE usage_days (
    tenant_id text NOT NULL,
    whole_tenant boolean NOT NULL,
    owner text NOT NULL,
    day date NOT NULL,
    -- Empty for a call without an agent.
    agent_id text NOT NULL,
    model text NOT NULL,
    calls bigint NOT NULL,
    failed_calls bigint NOT NULL,
    estimated_calls bigint NOT NULL,
    unpriced_calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_input_tokens bigint NOT NULL,
    cost numeric,
    PRIMARY KEY (tenant_id, whole_tenant, owner, day, agent_id, model)
) WITH (fillfactor = 80);

-- The finished calls that usage_days lacks so far, in its shape.
CREATE VIEW uncounted_usage AS
SELECT tenant_id, owner, (started_at AT TIME ZONE 'UTC')::date AS day, coalesce(agent_id::text, '') AS agent_id, model,
    1::bigint AS calls, coalesce(error_code <> 'ABORTED', false)::integer::bigint AS failed_calls,
    usage_estimated::integer::bigint AS estimated_calls,
    (cost IS NULL AND input_tokens + output_tokens > 0)::integer::bigint AS unpriced_calls,
    input_tokens, output_tokens, cached_input_tokens, cost, id, finished_at
FROM model_calls WHERE NOT counted AND finished_at IS NOT NULL;

-- All usage up to this moment.
CREATE VIEW owner_usage AS
SELECT tenant_id, owner, day, agent_id, model, calls, failed_calls, estimated_calls, unpriced_calls,
    input_tokens, output_tokens, cached_input_tokens, cost FROM usage_days WHERE NOT whole_tenant
UNION ALL SELECT tenant_id, owner, day, agent_id, model, calls, failed_calls, estimated_calls, unpriced_calls,
    input_tokens, output_tokens, cached_input_tokens, cost FROM uncounted_usage;

CREATE VIEW tenant_usage AS
SELECT tenant_id, day, agent_id, model, calls, failed_calls, estimated_calls, unpriced_calls,
    input_tokens, output_tokens, cached_input_tokens, cost FROM usage_days WHERE whole_tenant AND owner = ''
UNION ALL SELECT tenant_id, day, agent_id, model, calls, failed_calls, estimated_calls, unpriced_calls,
    input_tokens, output_tokens, cached_input_tokens, cost FROM uncounted_usage;

-- `owner` is empty unless the scope is OWNER.
CREATE TABLE budgets (
    tenant_id text NOT NULL,
    scope text NOT NULL CHECK (scope IN ('OWNER', 'EACH_USER', 'TENANT')),
    owner text NOT NULL,
    period text NOT NULL CHECK (period IN ('DAY', 'MONTH')),
    tokens numeric,
    cost numeric,
    PRIMARY KEY (tenant_id, owner, scope)
);

-- The period for which budget.exceeded was last sent, by owner; the empty owner stands for the whole tenant.
CREATE TABLE budget_notices (
    tenant_id text NOT NULL,
    owner text NOT NULL,
    resets_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, owner)
);

-- A budget, and what `spender` (for a tenant's budget, everyone) has used of it in the present period.
CREATE FUNCTION budget_state(budget budgets, spender text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since date := date_trunc(budget.period, now() AT TIME ZONE 'UTC');
    tokens_used numeric;
    cost_used numeric;
BEGIN
    IF budget.scope = 'TENANT' THEN
        SELECT coalesce(sum(input_tokens + output_tokens), 0), coalesce(sum(cost), 0) INTO tokens_used, cost_used
        FROM tenant_usage WHERE tenant_id = budget.tenant_id AND day >= since;
    ELSE
        SELECT coalesce(sum(input_tokens + output_tokens), 0), coalesce(sum(cost), 0) INTO tokens_used, cost_used
        FROM owner_usage WHERE tenant_id = budget.tenant_id AND owner = spender AND day >= since;
    END IF;
    RETURN jsonb_build_object(
        'scope', budget.scope, 'owner', CASE WHEN budget.scope <> 'TENANT' THEN spender END, 'period', budget.period,
        'tokens', budget.tokens, 'cost', budget.cost, 'tokens_used', tokens_used, 'cost_used', cost_used,
        'resets_at', (since + ('1 ' || budget.period)::interval) AT TIME ZONE 'UTC',
        'exceeded', coalesce(tokens_used >= budget.tokens OR cost_used >= budget.cost, false)
    );
END $$;

-- The budgets that bind an owner: their own or else the default for users, and the tenant's.
CREATE FUNCTION budgets_of(tenant text, spender text) RETURNS SETOF budgets
LANGUAGE sql STABLE AS $$
    (SELECT * FROM budgets WHERE tenant_id = tenant AND owner IN (spender, '') AND scope <> 'TENANT' AND spender <> ''
        ORDER BY owner DESC LIMIT 1)
    UNION ALL SELECT * FROM budgets WHERE tenant_id = tenant AND owner = '' AND scope = 'TENANT'
$$;

-- Of those that are used up, the one that resets last.
CREATE FUNCTION exceeded_budget(tenant text, spender text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT state FROM budgets_of(tenant, spender) budget, budget_state(budget, spender) state
        WHERE (state -> 'exceeded')::boolean ORDER BY budget.period = 'MONTH' DESC LIMIT 1
    );
END $$;

-- Records a call before it is sent, if it may be sent. Returns "STARTED", "LEASE_LOST", "TOO_MANY_CALLS" or the budget
-- that is used up. It is safe to repeat.
CREATE FUNCTION start_model_call(columns jsonb, request jsonb, copies_messages boolean, most_in_flight integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    started model_calls := jsonb_populate_record(NULL::model_calls, columns);
    exceeded jsonb;
BEGIN
    IF EXISTS (SELECT FROM budgets_of(started.tenant_id, started.owner)) THEN
        IF started.owner <> '' THEN
            PERFORM pg_advisory_xact_lock(hashtextextended(concat_ws(E'\n', 'calls', started.tenant_id, started.owner), 0));
            -- Calls before budgets, so that one that ends in between is seen by at least one of the two.
            IF most_in_flight <= (
                SELECT count(*) FROM model_calls WHERE tenant_id = started.tenant_id AND owner = started.owner
                AND NOT counted AND finished_at IS NULL AND id <> started.id
            ) THEN
                RETURN '"TOO_MANY_CALLS"';
            END IF;
        END IF;
        exceeded := exceeded_budget(started.tenant_id, started.owner);
        IF exceeded IS NOT NULL THEN
            RETURN exceeded;
        END IF;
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

-- start_model_call for an array of its first three arguments. Other calls wait meanwhile, so it gives up a wait soon.
CREATE FUNCTION start_model_calls(asked jsonb, most_in_flight integer) RETURNS jsonb[]
LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
BEGIN
    RETURN ARRAY(
        SELECT start_model_call(one -> 0, one -> 1, (one -> 2)::boolean, most_in_flight)
        FROM jsonb_array_elements(asked) one
    );
END $$;

-- The tokens of each earlier run become one call without a price.
-- migrate: in batches
WITH batch AS (
    SELECT id FROM runs WHERE id > coalesce($1::uuid, '00000000-0000-0000-0000-000000000000') ORDER BY id LIMIT 1000
), carried AS (
    INSERT INTO model_calls (tenant_id, id, session_id, run_id, owner, agent_id, model, purpose, started_at, finished_at,
        input_tokens, output_tokens, cached_input_tokens, usage_estimated)
    SELECT tenant_id, md5('call' || id)::uuid, session_id, id, owner, agent_id, coalesce((
            SELECT model FROM agent_versions versions
            WHERE versions.tenant_id = runs.tenant_id AND versions.id = runs.agent_id AND version = runs.agent_version
        ), provider), 'STEP', coalesce(started_at, created_at), coalesce(finished_at, now()),
        coalesce(input_tokens, 0), coalesce(output_tokens, 0), 0, false
    FROM runs WHERE id = ANY (ARRAY(SELECT id FROM batch)) AND coalesce(input_tokens, output_tokens) IS NOT NULL
    ON CONFLICT DO NOTHING
)
SELECT id FROM batch ORDER BY id DESC LIMIT 1;
