-- Terms are made in another way, so a worker goes through the stored messages. That replaces an unfinished earlier pass.
DO $$ BEGIN
    DELETE FROM jobs WHERE kind = 'reindex_messages';
    INSERT INTO jobs (tenant_id, id, kind, payload, created_at, due_at, status, attempts)
    SELECT 'default', gen_random_uuid(), 'reindex_messages_3', '{}', now(), now(), 'PENDING', 0 FROM messages LIMIT 1;
END $$;
