-- Not validated, which would read every part under a lock. The old check was stricter.
DO $$ BEGIN
    ALTER DOMAIN part_kind DROP CONSTRAINT part_kind_check;
    ALTER DOMAIN part_kind ADD CONSTRAINT part_kind_check
        CHECK (VALUE IN ('TEXT', 'REASONING', 'TOOL_CALL', 'COMMAND', 'SUBAGENT', 'FILE')) NOT VALID;
END $$;
ALTER TABLE parts ADD COLUMN file_id uuid;

-- The number of the last passage that a search of this session gave to a model.
ALTER TABLE sessions ADD COLUMN last_marker integer NOT NULL DEFAULT 0;

CREATE TABLE memories (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    owner text NOT NULL,
    sender_key text NOT NULL,
    session_id uuid NOT NULL,
    run_id uuid NOT NULL,
    text text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX memories_by_owner ON memories (owner, tenant_id, sender_key);
CREATE INDEX memories_by_session ON memories (session_id);

-- Set where a MESSAGE_CHANGED event concerns one part of a streaming reply.
ALTER TABLE events ADD COLUMN part_id uuid, ADD COLUMN revision integer, ADD COLUMN superseded boolean;
