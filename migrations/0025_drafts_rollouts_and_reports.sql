-- Each saved state of a draft is a row of agent_versions with a negative number. `agents` never holds one, so the
-- release before serves none.
CREATE TABLE agent_drafts (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    version integer NOT NULL CHECK (version < 0),
    base_version integer NOT NULL,
    PRIMARY KEY (tenant_id, agent_id)
);

-- An agent's latest rollout. While it runs, `agents` keeps the version before.
CREATE TABLE rollouts (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    version integer NOT NULL,
    base_version integer NOT NULL,
    percent integer NOT NULL CHECK (percent BETWEEN 1 AND 100),
    started_at timestamptz NOT NULL,
    status text NOT NULL CHECK (status IN ('RUNNING', 'COMPLETED', 'ROLLED_BACK')),
    reason text,
    ended_at timestamptz,
    PRIMARY KEY (tenant_id, agent_id)
);

ALTER TABLE sessions ADD COLUMN test_kind text, ADD COLUMN counted_under jsonb;

-- What has happened in sessions, until it is added to agent_days. Turns only insert here, so they share no row.
CREATE TABLE agent_outcomes (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    agent_id uuid NOT NULL,
    version integer NOT NULL,
    happened_at timestamptz NOT NULL,
    session_id uuid NOT NULL,
    recipient text NOT NULL,
    sessions integer NOT NULL,
    sessions_with_staff integer NOT NULL,
    completed_runs integer NOT NULL,
    failed_runs integer NOT NULL,
    rated_up integer NOT NULL,
    rated_down integer NOT NULL,
    staff_requests integer NOT NULL
);

CREATE TABLE agent_days (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    day date NOT NULL,
    version integer NOT NULL,
    sessions bigint NOT NULL,
    sessions_with_staff bigint NOT NULL,
    completed_runs bigint NOT NULL,
    failed_runs bigint NOT NULL,
    rated_up bigint NOT NULL,
    rated_down bigint NOT NULL,
    staff_requests bigint NOT NULL,
    PRIMARY KEY (tenant_id, agent_id, day, version)
);

CREATE TABLE agent_cost_days (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    day date NOT NULL,
    version integer NOT NULL,
    cost numeric NOT NULL,
    unpriced_calls bigint NOT NULL,
    PRIMARY KEY (tenant_id, agent_id, day, version)
);

-- The finished calls that agent_cost_days lacks so far, in its shape.
CREATE VIEW uncounted_agent_costs AS
SELECT calls.tenant_id, calls.id, run.agent_id, (calls.started_at AT TIME ZONE 'UTC')::date AS day, run.version,
    coalesce(calls.cost, 0) AS cost, (calls.cost IS NULL AND input_tokens + output_tokens > 0)::integer AS unpriced_calls
FROM model_calls calls, LATERAL (
    SELECT agent_id, agent_version AS version FROM runs WHERE tenant_id = calls.tenant_id AND id = calls.run_id
    AND agent_version > 0 AND agent_id IS NOT NULL
    AND (SELECT test_kind IS NULL FROM sessions WHERE tenant_id = runs.tenant_id AND id = runs.session_id) LIMIT 1
) run
WHERE NOT calls.counted AND calls.finished_at IS NOT NULL AND calls.purpose <> 'LABEL';

-- For a running rollout: each owner's first trouble of each kind, with the share at that time.
CREATE TABLE rollout_troubles (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    kind text NOT NULL,
    recipient text NOT NULL,
    with_new_version boolean NOT NULL,
    percent integer NOT NULL,
    PRIMARY KEY (tenant_id, agent_id, kind, recipient)
);

CREATE TABLE agent_labelling (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    questions jsonb NOT NULL,
    percent integer NOT NULL,
    idle_seconds integer NOT NULL,
    PRIMARY KEY (tenant_id, agent_id)
);

CREATE TABLE session_labels (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    agent_id uuid NOT NULL,
    name text NOT NULL,
    value text NOT NULL,
    version integer NOT NULL,
    day date NOT NULL,
    model text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (session_id, tenant_id, agent_id, name),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions (id, tenant_id) ON DELETE CASCADE
);
CREATE INDEX session_labels_by_value ON session_labels (agent_id, name, value, tenant_id, day, session_id);

CREATE TABLE label_days (
    tenant_id text NOT NULL,
    agent_id uuid NOT NULL,
    day date NOT NULL,
    version integer NOT NULL,
    name text NOT NULL,
    value text NOT NULL,
    sessions bigint NOT NULL,
    PRIMARY KEY (tenant_id, agent_id, day, version, name, value)
);

-- As before, and a judge's call is held by the job that labels its session.
CREATE OR REPLACE VIEW open_calls AS
SELECT tenant_id, id, owner, input_tokens, cost, CASE
    WHEN lease_number IS NULL THEN (SELECT true FROM jobs WHERE tenant_id = calls.tenant_id
        AND session_id = calls.session_id AND kind = lower(calls.purpose) AND lease IS NOT NULL AND due_at > now() LIMIT 1)
    ELSE (SELECT lease_number = calls.lease_number AND lease_expires_at IS NOT NULL FROM runs
        WHERE tenant_id = calls.tenant_id AND id = calls.run_id)
END IS TRUE AS is_held
FROM model_calls calls WHERE NOT counted AND finished_at IS NULL;
