-- Background work. A claim moves due_at to the end of its lease, so the job of a worker that died simply falls due again.
CREATE TABLE jobs (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    kind text NOT NULL,
    payload jsonb NOT NULL,
    session_id uuid,
    created_at timestamptz NOT NULL,
    due_at timestamptz,
    status text NOT NULL CHECK (status IN ('PENDING', 'DONE', 'FAILED')),
    attempts integer NOT NULL,
    lease uuid,
    error text,
    CHECK ((status = 'PENDING') = (due_at IS NOT NULL)),
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX jobs_due ON jobs (kind, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_by_session ON jobs (session_id) WHERE session_id IS NOT NULL;

-- A webhook's deliveries are jobs that stay, as a record, after their end.
CREATE INDEX deliveries_by_age ON jobs (tenant_id, created_at, id) WHERE kind LIKE 'webhook:%' AND created_at > '-infinity';
CREATE INDEX deliveries_not_made ON jobs (tenant_id, created_at, id)
    WHERE kind LIKE 'webhook:%' AND created_at > '-infinity' AND status <> 'DONE';
CREATE INDEX deliveries_by_owner ON jobs ((payload->'data'->>'owner'), tenant_id) WHERE kind LIKE 'webhook:%';

-- Nothing polls this table: an active schedule has a job that is due at its next_run_at.
CREATE TABLE schedules (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    agent_id uuid NOT NULL,
    owner text NOT NULL,
    session_id uuid,
    content text NOT NULL,
    created_at timestamptz NOT NULL,
    next_run_at timestamptz,
    cron text,
    time_zone text NOT NULL,
    paused boolean NOT NULL,
    is_reminder boolean NOT NULL,
    last_run_id uuid,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX schedules_by_age ON schedules (tenant_id, created_at, id) WHERE created_at > '-infinity';
CREATE INDEX schedules_by_agent ON schedules (agent_id);
CREATE INDEX schedules_by_owner ON schedules (owner, tenant_id);
CREATE INDEX schedules_by_session ON schedules (session_id) WHERE session_id IS NOT NULL;

-- A tick commits with its turn, so this key allows one turn for each tick.
CREATE TABLE schedule_ticks (
    tenant_id text NOT NULL,
    schedule_id uuid NOT NULL,
    due_at timestamptz NOT NULL,
    outcome text NOT NULL CHECK (outcome IN ('STARTED', 'SKIPPED', 'REFUSED', 'FAILED')),
    run_id uuid,
    reason text,
    PRIMARY KEY (schedule_id, tenant_id, due_at),
    FOREIGN KEY (schedule_id, tenant_id) REFERENCES schedules ON DELETE CASCADE
);
