-- The providers that workers have. Each worker renews its own, so that the others leave those runs to it.
CREATE TABLE provider_offers (
    provider text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
