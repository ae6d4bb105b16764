-- The keys that the latest manifest set on an agent, a team or a knowledge base. The next one resets those that it drops,
-- and leaves all others alone.
CREATE TABLE manifest_keys (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    keys text[] NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
