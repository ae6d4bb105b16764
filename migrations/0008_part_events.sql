-- Set where a MESSAGE_CHANGED event concerns one part of a streaming reply.
ALTER TABLE events ADD COLUMN part_id uuid, ADD COLUMN revision integer, ADD COLUMN superseded boolean;

-- When a tool call or a command was made, and when it ended.
ALTER TABLE parts ADD COLUMN started_at timestamptz, ADD COLUMN finished_at timestamptz;
-- How long a run that had started lay failed or aborted before it was retried.
ALTER TABLE runs ADD COLUMN idle_seconds double precision;

-- No foreign key: a fork outlives its original, and an import may bring either one first.
ALTER TABLE sessions ADD COLUMN forked_from_id uuid;
