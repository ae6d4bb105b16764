-- A tenant's key for a provider, or an owner's token for a tool server.
CREATE TABLE credentials (
    tenant_id text NOT NULL,
    -- Empty for a provider's key.
    owner text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('PROVIDER', 'TOOL_SERVER')),
    name text NOT NULL,
    -- Empty for the credential itself. Otherwise the row is a step of a sign-in that is under way, and expires.
    step text NOT NULL,
    id uuid NOT NULL,
    -- Whether the secret is an OAuth grant, and not a key or token that came through the API.
    is_grant boolean NOT NULL,
    -- A digest of the URL that the secret is for.
    destination text NOT NULL,
    key_id text NOT NULL,
    ciphertext bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    PRIMARY KEY (tenant_id, owner, kind, name, step)
);
CREATE UNIQUE INDEX credentials_by_id ON credentials (id);
CREATE INDEX credentials_by_expiry ON credentials (expires_at) WHERE expires_at IS NOT NULL;

DO $$ BEGIN
    ALTER DOMAIN interrupt_kind DROP CONSTRAINT interrupt_kind_check;
    ALTER DOMAIN interrupt_kind ADD CONSTRAINT interrupt_kind_check
        CHECK (VALUE IN ('APPROVAL', 'QUESTION', 'CLIENT_TOOL', 'AUTHORIZATION')) NOT VALID;
END $$;
