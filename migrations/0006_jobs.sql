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
