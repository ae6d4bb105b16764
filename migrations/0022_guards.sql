ALTER TABLE agents ADD COLUMN guards text[] NOT NULL DEFAULT '{}';
ALTER TABLE agent_versions ADD COLUMN guards text[] NOT NULL DEFAULT '{}';

-- Whose approval a guard wants for this one call.
ALTER TABLE parts ADD COLUMN approver text;

-- What guards did, other than allow. It holds nothing of what they judged.
CREATE TABLE guard_verdicts (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    -- NULL for a blocked message that would have begun a session.
    session_id uuid,
    run_id uuid,
    guard text NOT NULL,
    stage text NOT NULL,
    action text NOT NULL,
    tool text,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, session_id) REFERENCES sessions (tenant_id, id) ON DELETE CASCADE
);
CREATE INDEX guard_verdicts_by_time ON guard_verdicts (tenant_id, created_at, id);
CREATE INDEX guard_verdicts_by_session ON guard_verdicts (tenant_id, session_id, created_at, id);
CREATE INDEX guard_verdicts_without_session ON guard_verdicts (created_at) WHERE session_id IS NULL;
