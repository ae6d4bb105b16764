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

ALTER TABLE documents
    ADD COLUMN groups text[] NOT NULL DEFAULT '{}',
    ADD COLUMN owner text,
    ADD COLUMN added_by_owner boolean NOT NULL DEFAULT false;
CREATE INDEX CONCURRENTLY documents_restricted ON documents (knowledge_base_id) WHERE owner IS NOT NULL OR groups <> '{}';
CREATE INDEX CONCURRENTLY documents_by_owner ON documents (owner, tenant_id) WHERE owner IS NOT NULL;

ALTER TABLE knowledge_bases
    ADD COLUMN documents_per_user integer NOT NULL DEFAULT 0,
    ADD COLUMN folder_groups jsonb NOT NULL DEFAULT '{}';

ALTER TABLE sessions ADD COLUMN groups text[] NOT NULL DEFAULT '{}';
ALTER TABLE runs ADD COLUMN token_groups text[];

-- Documents that were not for everyone when they were deleted. Their passages stay out of users' citations.
CREATE TABLE withdrawn_documents (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    PRIMARY KEY (id, tenant_id)
);
-- A trigger, so that it also covers the documents that go with their base.
CREATE FUNCTION document_withdrawn() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO withdrawn_documents VALUES (OLD.tenant_id, OLD.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER document_withdrawn AFTER DELETE ON documents FOR EACH ROW
    WHEN (OLD.owner IS NOT NULL OR OLD.groups <> '{}') EXECUTE FUNCTION document_withdrawn();

-- What could not be read of a document's file.
ALTER TABLE documents ADD COLUMN warnings text[] NOT NULL DEFAULT '{}';

-- `read_under` names the readers' version and the caps. A row that was made under others is made again.
ALTER TABLE file_renditions ADD COLUMN warnings text[] NOT NULL DEFAULT '{}', ADD COLUMN read_under text;
