-- A server's own names for its tools, which stay taken while it is down, and what a worker last found wrong with it.
ALTER TABLE tool_listings
    ADD COLUMN tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN problems text[] NOT NULL DEFAULT '{}';
