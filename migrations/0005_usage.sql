-- What a session's owner thought of a reply.
ALTER TABLE messages ADD COLUMN rating text, ADD COLUMN rating_comment text, ADD COLUMN rated_at timestamptz;
CREATE INDEX CONCURRENTLY messages_rated ON messages (tenant_id, rating, placed_at, id) WHERE rating IS NOT NULL;
CREATE INDEX CONCURRENTLY messages_rated_by_owner ON messages (tenant_id, owner, rating, placed_at, id)
    WHERE rating IS NOT NULL;
CREATE INDEX CONCURRENTLY messages_rated_in_session ON messages (session_id, tenant_id, rating, sequence)
    WHERE rating IS NOT NULL;
