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
