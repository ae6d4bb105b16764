-- The workers that hold an advisory lock on their key for as long as they live.
CREATE TABLE workers (key bigint PRIMARY KEY);

ALTER TABLE runs ADD COLUMN worker_key bigint;

-- What `tenants move` has done with a tenant in this database. Both databases hold the same `id`.
CREATE TABLE tenant_moves (
    tenant text PRIMARY KEY,
    id uuid NOT NULL,
    state text NOT NULL CHECK (state IN ('LEAVING', 'LEFT', 'ARRIVING', 'ARRIVED')),
    -- Of the API keys that the tenant had when it left.
    key_hashes text[]
);
