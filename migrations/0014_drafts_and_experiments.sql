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

-- A case refers to a past reply and copies nothing of it. One without a message has its conversation in `script`.
CREATE TABLE cases (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    agent_id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    checks jsonb NOT NULL,
    name text,
    message_id uuid,
    script jsonb,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (message_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);
CREATE INDEX cases_by_agent ON cases (agent_id, created_at, id);
CREATE INDEX cases_by_message ON cases (message_id) WHERE message_id IS NOT NULL;

CREATE TABLE experiments (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    agent_id uuid NOT NULL,
    agent_version integer NOT NULL,
    created_at timestamptz NOT NULL,
    checks jsonb NOT NULL,
    max_cost double precision NOT NULL,
    max_tokens bigint NOT NULL,
    allows_read_only_tools boolean NOT NULL,
    allows_outside_agents boolean NOT NULL,
    status text NOT NULL CHECK (status IN ('RUNNING', 'COMPLETED', 'FAILED', 'CANCELLED')),
    error text,
    finished_at timestamptz,
    tokens bigint NOT NULL,
    cost double precision,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX experiments_by_agent ON experiments (agent_id, created_at, id);

-- One trial of one case. `session_id` is the customer's session, and `fork_id` its copy while the trial is under way.
CREATE TABLE experiment_results (
    tenant_id text NOT NULL,
    experiment_id uuid NOT NULL,
    position integer NOT NULL,
    trial integer NOT NULL,
    case_id uuid,
    message_id uuid,
    session_id uuid,
    fork_id uuid,
    call_sources jsonb NOT NULL,
    finished_at timestamptz,
    original jsonb,
    replayed jsonb,
    passed boolean,
    original_passed boolean,
    PRIMARY KEY (experiment_id, tenant_id, position),
    FOREIGN KEY (experiment_id, tenant_id) REFERENCES experiments ON DELETE CASCADE,
    FOREIGN KEY (case_id, tenant_id) REFERENCES cases ON DELETE CASCADE,
    FOREIGN KEY (message_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);
CREATE INDEX experiment_results_unfinished ON experiment_results (experiment_id, position) WHERE finished_at IS NULL;
CREATE INDEX experiment_results_by_case ON experiment_results (case_id) WHERE case_id IS NOT NULL;
CREATE INDEX experiment_results_by_message ON experiment_results (message_id) WHERE message_id IS NOT NULL;
CREATE INDEX experiment_results_by_session ON experiment_results (session_id) WHERE session_id IS NOT NULL;
CREATE INDEX experiment_results_by_fork ON experiment_results (fork_id) WHERE fork_id IS NOT NULL;

-- A fork lasts only while its result names it, so every way of deleting the original takes the copy too.
CREATE FUNCTION delete_fork_of_result() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    sandbox text := OLD.tenant_id || chr(31) || OLD.experiment_id;
    head uuid;
BEGIN
    DELETE FROM sessions WHERE id = OLD.fork_id AND tenant_id = sandbox RETURNING head_run_id INTO head;
    DELETE FROM deltas WHERE session_id = OLD.fork_id AND tenant_id = sandbox;
    DELETE FROM events WHERE session_id = OLD.fork_id AND tenant_id = sandbox;
    IF head IS NOT NULL THEN
        PERFORM pg_notify('gql_check_runs', OLD.fork_id::text);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER results_take_their_forks AFTER DELETE ON experiment_results FOR EACH ROW
WHEN (OLD.fork_id IS NOT NULL) EXECUTE FUNCTION delete_fork_of_result();

CREATE TRIGGER results_let_go_of_their_forks AFTER UPDATE ON experiment_results FOR EACH ROW
WHEN (OLD.fork_id IS NOT NULL AND NEW.fork_id IS NULL) EXECUTE FUNCTION delete_fork_of_result();

-- The part of a tenant's usage that experiments spent. Its budget leaves that out, so that they lock no customer out.
CREATE TABLE unbudgeted_days (
    tenant_id text NOT NULL,
    day date NOT NULL,
    tokens bigint NOT NULL,
    cost numeric NOT NULL,
    PRIMARY KEY (tenant_id, day)
);

ALTER TABLE schedules ADD COLUMN version integer NOT NULL DEFAULT 1;
