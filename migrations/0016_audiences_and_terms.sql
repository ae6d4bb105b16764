-- Terms are made in another way, so a worker goes through the stored messages. That replaces an unfinished earlier pass.
DO $$ BEGIN
    DELETE FROM jobs WHERE kind = 'reindex_messages';
    INSERT INTO jobs (tenant_id, id, kind, payload, created_at, due_at, status, attempts)
    SELECT 'default', gen_random_uuid(), 'reindex_messages_3', '{}', now(), now(), 'PENDING', 0 FROM messages LIMIT 1;
END $$;

-- The embedding models that workers have: since when without a break, and when one last said so.
CREATE TABLE embedding_models (
    name text PRIMARY KEY,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL
);
-- Each model has a kind of job of its own. Every document is queued again once it has its new terms.
DELETE FROM jobs WHERE kind = 'embed_document' AND due_at IS NOT NULL;
