-- The release before takes any role but ADMIN for a user's, so there a staff key reaches only its subject's sessions.
DO $$ BEGIN
    ALTER TABLE api_keys DROP CONSTRAINT api_keys_role_check;
    ALTER TABLE api_keys ADD CONSTRAINT api_keys_role_check CHECK (role IN ('ADMIN', 'STAFF', 'USER')) NOT VALID;
END $$;
ALTER TABLE api_keys VALIDATE CONSTRAINT api_keys_role_check;

-- Who really made each thing.
ALTER TABLE api_keys ADD COLUMN created_by text;
ALTER TABLE messages ADD COLUMN author text;
ALTER TABLE agents ADD COLUMN saved_by text;
ALTER TABLE agent_versions ADD COLUMN saved_by text;
ALTER TABLE interrupts ADD COLUMN resolved_key_id uuid;

ALTER TABLE sessions
    ADD COLUMN needs_staff_since timestamptz,
    ADD COLUMN assignee text,
    ADD COLUMN staff_involved boolean NOT NULL DEFAULT false;
CREATE INDEX CONCURRENTLY sessions_needing_staff ON sessions (tenant_id, needs_staff_since, id)
    WHERE needs_staff_since IS NOT NULL;
CREATE INDEX CONCURRENTLY sessions_by_assignee ON sessions (tenant_id, assignee) WHERE assignee IS NOT NULL;
-- Without the always-true condition of the other lists' indexes, so that a list of archived sessions is offered only these.
CREATE INDEX CONCURRENTLY sessions_only_archived_by_age ON sessions (tenant_id, created_at, id) WHERE archived;
CREATE INDEX CONCURRENTLY sessions_only_archived_by_activity ON sessions (tenant_id, active_at, id) WHERE archived;

-- migrate: in batches
WITH batch AS (
    SELECT tenant_id, id FROM sessions
    WHERE $1::text[] IS NULL OR (tenant_id, id) > (($1::text[])[1], ($1::text[])[2]::uuid) ORDER BY tenant_id, id LIMIT 500
), filled AS (
    UPDATE sessions SET staff_involved = true FROM batch
    WHERE sessions.tenant_id = batch.tenant_id AND sessions.id = batch.id AND NOT staff_involved AND (
        taken_over
        OR EXISTS (SELECT FROM messages WHERE tenant_id = batch.tenant_id AND session_id = batch.id AND from_staff)
        OR EXISTS (
            SELECT FROM runs JOIN interrupts ON interrupts.tenant_id = runs.tenant_id AND interrupts.run_id = runs.id
            WHERE runs.tenant_id = batch.tenant_id AND runs.session_id = batch.id
                AND for_staff AND interrupts.status = 'RESOLVED'
        )
    )
)
SELECT ARRAY[tenant_id, id::text] FROM batch ORDER BY tenant_id DESC, id DESC LIMIT 1;

-- It holds no text and has no foreign key, so that an entry outlives what it is about.
CREATE TABLE audit_entries (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    created_at timestamptz NOT NULL,
    action text NOT NULL,
    actor text NOT NULL,
    key_id uuid,
    key_created_by text,
    target_id uuid,
    session_id uuid,
    owner text,
    tool text,
    approved_by text,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX audit_entries_by_age ON audit_entries (tenant_id, created_at, id);
CREATE INDEX audit_entries_by_actor ON audit_entries (tenant_id, actor, created_at, id);
CREATE INDEX audit_entries_by_action ON audit_entries (tenant_id, action, created_at, id);
CREATE INDEX audit_entries_by_target ON audit_entries (tenant_id, target_id) WHERE target_id IS NOT NULL;
CREATE INDEX audit_entries_by_session ON audit_entries (tenant_id, session_id) WHERE session_id IS NOT NULL;
CREATE INDEX audit_entries_by_owner ON audit_entries (tenant_id, owner) WHERE owner IS NOT NULL;
CREATE UNIQUE INDEX audit_entries_daily_reads ON audit_entries (
    tenant_id, session_id, actor, coalesce(key_id::text, ''), ((created_at AT TIME ZONE 'UTC')::date)
) WHERE action = 'readSession';

CREATE FUNCTION refuse_audit_edit() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    renamed audit_entries := OLD;
BEGIN
    renamed.owner := NEW.owner;
    IF OLD.actor = OLD.owner THEN renamed.actor := NEW.owner; END IF;
    IF OLD.approved_by = OLD.owner THEN renamed.approved_by := NEW.owner; END IF;
    IF OLD.owner IS NOT NULL AND NEW.owner LIKE 'erased:%' AND NEW IS NOT DISTINCT FROM renamed THEN
        RETURN NEW;
    END IF;
    RAISE 'An audit entry cannot be edited, except to erase its owner''s name.';
END $$;
CREATE TRIGGER audit_entries_are_final BEFORE UPDATE ON audit_entries FOR EACH ROW EXECUTE FUNCTION refuse_audit_edit();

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
