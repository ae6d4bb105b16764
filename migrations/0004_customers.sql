ALTER TABLE agents ADD COLUMN visibility text NOT NULL DEFAULT 'PUBLIC';
ALTER TABLE agent_versions ADD COLUMN visibility text NOT NULL DEFAULT 'PUBLIC';

ALTER TABLE sessions
    ADD COLUMN instructions text,
    ADD COLUMN private_metadata jsonb,
    ADD COLUMN granted_agent_ids uuid[] NOT NULL DEFAULT '{}',
    ADD COLUMN team_id uuid,
    ADD COLUMN taken_over boolean NOT NULL DEFAULT false,
    ADD COLUMN archived boolean NOT NULL DEFAULT false;

ALTER TABLE messages ADD COLUMN from_staff boolean NOT NULL DEFAULT false;

CREATE INDEX CONCURRENTLY sessions_by_owner_activity ON sessions (tenant_id, owner, active_at, id)
    WHERE created_at > '-infinity';
CREATE INDEX CONCURRENTLY sessions_archived_by_age ON sessions (tenant_id, archived, created_at, id)
    WHERE created_at > '-infinity';
CREATE INDEX CONCURRENTLY sessions_archived_by_activity ON sessions (tenant_id, archived, active_at, id)
    WHERE created_at > '-infinity';
CREATE INDEX CONCURRENTLY sessions_taken_over ON sessions (tenant_id) WHERE taken_over;
CREATE INDEX CONCURRENTLY sessions_by_metadata ON sessions USING gin (metadata jsonb_path_ops) WHERE metadata <> '{}';

-- Its always-true condition is not that of messages_by_age, so that a list of one channel is offered only this index.
CREATE INDEX CONCURRENTLY messages_by_channel ON messages (tenant_id, channel, placed_at, id)
    WHERE selected AND placed_at > '-infinity';
-- Lists are ordered by placed_at. These are the few messages for which that says little about created_at.
CREATE INDEX CONCURRENTLY messages_placed_late ON messages (tenant_id, placed_at, created_at)
    WHERE placed_at - created_at > interval '1 second';

-- The expression keeps this index and runs_ready apart: neither can serve the other's statements.
CREATE INDEX CONCURRENTLY runs_ready_by_owner ON runs (tenant_id, provider, owner, coalesce(ready_at, 'infinity'))
    WHERE coalesce(ready_at, 'infinity') < 'infinity';

ALTER TABLE agents ADD COLUMN staff_approval_tools text[] NOT NULL DEFAULT '{}';
ALTER TABLE agent_versions ADD COLUMN staff_approval_tools text[] NOT NULL DEFAULT '{}';

ALTER TABLE runs ADD COLUMN claims jsonb, ADD COLUMN context jsonb;

ALTER TABLE interrupts
    ADD COLUMN for_staff boolean NOT NULL DEFAULT false,
    ADD COLUMN resolved_by text,
    ADD COLUMN resolved_at timestamptz;
CREATE INDEX CONCURRENTLY interrupts_by_age ON interrupts (tenant_id, created_at, id) WHERE created_at > '-infinity';
CREATE INDEX CONCURRENTLY interrupts_by_owner ON interrupts (tenant_id, owner, created_at, id)
    WHERE created_at > '-infinity';
CREATE INDEX CONCURRENTLY interrupts_pending_by_age ON interrupts (tenant_id, created_at, id)
    WHERE status = 'PENDING' AND created_at > '-infinity';
CREATE INDEX CONCURRENTLY interrupts_staff_inbox ON interrupts (tenant_id, created_at, id)
    WHERE for_staff AND status = 'PENDING' AND created_at > '-infinity';
CREATE INDEX CONCURRENTLY interrupts_for_staff_by_age ON interrupts (tenant_id, created_at, id)
    WHERE for_staff AND created_at > '-infinity';

-- Every name that the tools of a configured tool server answer to, as a worker last listed them.
CREATE TABLE tool_listings (
    server text PRIMARY KEY,
    names text[] NOT NULL
);
