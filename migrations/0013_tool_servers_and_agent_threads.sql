-- A server's own names for its tools, which stay taken while it is down, and what a worker last found wrong with it.
ALTER TABLE tool_listings
    ADD COLUMN tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN problems text[] NOT NULL DEFAULT '{}';

-- The id of each thread that an AG-UI agent has of the session, and a digest of the transcript that it holds.
ALTER TABLE sessions ADD COLUMN agent_threads jsonb;
