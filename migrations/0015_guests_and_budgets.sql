-- A visitor who was given a token. Their name as an owner is 'gql-guest:' and this id.
CREATE TABLE guests (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    hash text NOT NULL,
    -- A digest of the network that asked for the token, for as long as the limit on issuing counts it.
    network text,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    -- The user whose account the guest's chats have moved to.
    claimed_by text,
    PRIMARY KEY (tenant_id, id)
);
CREATE UNIQUE INDEX guests_by_hash ON guests (hash);
CREATE INDEX guests_lately ON guests (created_at) WHERE network IS NOT NULL;
CREATE INDEX guests_by_expiry ON guests (expires_at) WHERE claimed_by IS NULL;
CREATE INDEX guests_by_claimant ON guests (tenant_id, claimed_by) WHERE claimed_by IS NOT NULL;

-- A run that began before a claim goes on under the guest's name, so what it stores for its owner is forwarded.
-- The lock makes a claim wait for such a row, and then move it.
CREATE FUNCTION forward_to_claimant() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.owner ~ '^gql-guest:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        NEW.owner := coalesce((
            SELECT claimed_by FROM guests WHERE tenant_id = NEW.tenant_id AND id = right(NEW.owner, 36)::uuid FOR SHARE
        ), NEW.owner);
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER files_follow_their_guest BEFORE INSERT ON files FOR EACH ROW
WHEN (starts_with(NEW.owner, 'gql-guest:')) EXECUTE FUNCTION forward_to_claimant();

CREATE TRIGGER memories_follow_their_guest BEFORE INSERT ON memories FOR EACH ROW
WHEN (starts_with(NEW.owner, 'gql-guest:')) EXECUTE FUNCTION forward_to_claimant();

CREATE TRIGGER schedules_follow_their_guest BEFORE INSERT ON schedules FOR EACH ROW
WHEN (starts_with(NEW.owner, 'gql-guest:')) EXECUTE FUNCTION forward_to_claimant();

-- The budget of all guests together has the scope GUESTS, and each one's share of it EACH_GUEST. Neither has an owner.
DO $$ BEGIN
    ALTER TABLE budgets DROP CONSTRAINT budgets_scope_check;
    ALTER TABLE budgets ADD CONSTRAINT budgets_scope_check
        CHECK (scope IN ('OWNER', 'EACH_USER', 'TENANT', 'GUESTS', 'EACH_GUEST')) NOT VALID;
END $$;
ALTER TABLE budgets VALIDATE CONSTRAINT budgets_scope_check;

-- The part of usage_days that guests spent. Neither a claim nor an erasure takes anything out of it.
CREATE TABLE guest_days (
    tenant_id text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL,
    cost numeric NOT NULL,
    PRIMARY KEY (tenant_id, day)
);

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

-- The budgets that bind an owner: their own or else the defaults for users, the tenant's, and for a guest the guests'.
-- A guest's share of that also gives way to a budget of their own.
CREATE OR REPLACE FUNCTION budgets_of(tenant text, spender text) RETURNS SETOF budgets
LANGUAGE sql STABLE AS $$
    SELECT budget.* FROM (
        (SELECT budgets AS stored FROM budgets
            WHERE tenant_id = tenant AND owner IN (spender, '') AND scope IN ('OWNER', 'EACH_USER') AND spender <> ''
            ORDER BY owner DESC LIMIT 1)
        UNION ALL SELECT budgets FROM budgets WHERE tenant_id = tenant AND owner = '' AND scope = 'TENANT'
        UNION ALL SELECT budgets FROM budgets
            WHERE starts_with(spender, 'gql-guest:') AND tenant_id = tenant AND owner = '' AND (
                scope = 'GUESTS' OR scope = 'EACH_GUEST'
                AND NOT EXISTS (SELECT FROM budgets own WHERE own.tenant_id = tenant AND own.owner = spender)
            )
    ) binding, budgets_in(stored) budget
$$;

-- A budget, and what those whom it binds have used of it in the present period.
CREATE OR REPLACE FUNCTION budget_state(budget budgets, spender text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since date := date_trunc(budget.period, now() AT TIME ZONE 'UTC');
    tokens_used numeric;
    cost_used numeric;
BEGIN
    IF budget.scope = 'TENANT' THEN
        SELECT greatest(sum(tokens), 0), greatest(sum(cost), 0) INTO tokens_used, cost_used FROM (
            SELECT input_tokens + output_tokens AS tokens, cost FROM tenant_usage
            WHERE tenant_id = budget.tenant_id AND day >= since
            UNION ALL SELECT -tokens, -cost FROM unbudgeted_days WHERE tenant_id = budget.tenant_id AND day >= since
        ) used;
    ELSIF budget.scope = 'GUESTS' THEN
        spender := 'gql-guest:';
        SELECT coalesce(sum(tokens), 0), coalesce(sum(cost), 0) INTO tokens_used, cost_used FROM (
            SELECT tokens, cost FROM guest_days WHERE tenant_id = budget.tenant_id AND day >= since
            UNION ALL SELECT input_tokens + output_tokens, cost FROM uncounted_usage
            WHERE tenant_id = budget.tenant_id AND starts_with(owner, 'gql-guest:') AND day >= since
        ) used;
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

-- The calls that have not ended. One is held while its worker has the lease of its run, or of the job that made it.
CREATE VIEW open_calls AS
SELECT tenant_id, id, owner, input_tokens, cost, CASE
    WHEN purpose = 'JUDGE' THEN (SELECT true FROM jobs WHERE kind = 'experiment' AND lease IS NOT NULL AND due_at > now()
        AND tenant_id || chr(31) || (payload ->> 'id') = calls.tenant_id LIMIT 1)
    WHEN lease_number IS NULL THEN (SELECT true FROM jobs WHERE tenant_id = calls.tenant_id
        AND session_id = calls.session_id AND kind = lower(calls.purpose) AND lease IS NOT NULL AND due_at > now() LIMIT 1)
    ELSE (SELECT lease_number = calls.lease_number AND lease_expires_at IS NOT NULL FROM runs
        WHERE tenant_id = calls.tenant_id AND id = calls.run_id)
END IS TRUE AS is_held
FROM model_calls calls WHERE NOT counted AND finished_at IS NULL;

-- NULL if the owner's budgets allow this call, and "WAIT" if that depends on calls in flight. Otherwise it is the state
-- of the budget that refuses it, with the `cause`. All guests' calls are admitted under one lock.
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
            PERFORM pg_advisory_xact_lock(hashtextextended(concat_ws(E'\n', 'calls', wanted.tenant_id,
                CASE WHEN starts_with(wanted.owner, 'gql-guest:') THEN 'gql-guest:' ELSE wanted.owner END), 0));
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
            WHERE tenant_id = wanted.tenant_id AND starts_with(owner, 'gql-guest:') AND budget.scope = 'GUESTS'
            UNION ALL SELECT id, input_tokens, cost FROM open_calls
            WHERE tenant_id = wanted.tenant_id AND owner = wanted.owner AND budget.scope NOT IN ('TENANT', 'GUESTS')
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
