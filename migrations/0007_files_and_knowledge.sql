CREATE TABLE files (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    owner text NOT NULL,
    name text NOT NULL,
    media_type text NOT NULL,
    size integer NOT NULL,
    url_key text NOT NULL,
    in_bucket boolean NOT NULL,
    created_at timestamptz NOT NULL,
    purge_at timestamptz CHECK (readable OR purge_at IS NOT NULL),
    readable boolean NOT NULL,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX files_by_owner ON files (owner, tenant_id) INCLUDE (size);
CREATE INDEX files_to_purge ON files (purge_at) WHERE purge_at IS NOT NULL;

CREATE TABLE file_chunks (
    tenant_id text NOT NULL,
    file_id uuid NOT NULL,
    start integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (file_id, tenant_id, start),
    FOREIGN KEY (file_id, tenant_id) REFERENCES files ON DELETE CASCADE
);
-- Most uploads are compressed already.
ALTER TABLE file_chunks ALTER COLUMN bytes SET STORAGE EXTERNAL;

-- A file's extracted text or its scaled image, or the reason why it has none.
CREATE TABLE file_renditions (
    tenant_id text NOT NULL,
    file_id uuid NOT NULL,
    form text NOT NULL,
    media_type text,
    content bytea,
    title text,
    error text CHECK ((error IS NULL) <> (content IS NULL)),
    PRIMARY KEY (file_id, tenant_id, form),
    FOREIGN KEY (file_id, tenant_id) REFERENCES files ON DELETE CASCADE
);

CREATE TABLE file_references (
    tenant_id text NOT NULL,
    message_id uuid NOT NULL,
    file_id uuid NOT NULL,
    PRIMARY KEY (message_id, tenant_id, file_id),
    FOREIGN KEY (message_id, tenant_id) REFERENCES messages ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    FOREIGN KEY (file_id, tenant_id) REFERENCES files ON DELETE CASCADE
);
CREATE INDEX file_references_by_file ON file_references (file_id);

-- A trigger, so that every way of deleting a message leads the purge to its files.
CREATE FUNCTION file_released() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE files SET purge_at = now() WHERE id = OLD.file_id AND tenant_id = OLD.tenant_id;
    RETURN NULL;
END $$;
CREATE TRIGGER file_released AFTER DELETE ON file_references FOR EACH ROW EXECUTE FUNCTION file_released();

-- Not validated, which would read every part under a lock. The old check was stricter.
DO $$ BEGIN
    ALTER DOMAIN part_kind DROP CONSTRAINT part_kind_check;
    ALTER DOMAIN part_kind ADD CONSTRAINT part_kind_check
        CHECK (VALUE IN ('TEXT', 'REASONING', 'TOOL_CALL', 'COMMAND', 'SUBAGENT', 'FILE')) NOT VALID;
END $$;
ALTER TABLE parts ADD COLUMN file_id uuid;

-- The number of the last passage that a search of this session gave to a model.
ALTER TABLE sessions ADD COLUMN last_marker integer NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN memory_key text;

CREATE TABLE memories (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    owner text NOT NULL,
    memory_key text NOT NULL,
    session_id uuid NOT NULL,
    run_id uuid NOT NULL,
    text text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE INDEX memories_by_owner ON memories (owner, tenant_id, memory_key);
CREATE INDEX memories_by_session ON memories (session_id);

-- `status` and `error` tell how embedding with `embedding_model` went. The release before knows none of these columns.
ALTER TABLE documents
    ADD COLUMN version integer NOT NULL DEFAULT 1,
    ADD COLUMN terms_version integer NOT NULL DEFAULT 1,
    ADD COLUMN embedding_model text NOT NULL DEFAULT '',
    ADD COLUMN status text NOT NULL DEFAULT 'INDEXING',
    ADD COLUMN error text;
CREATE INDEX CONCURRENTLY documents_by_source ON documents (knowledge_base_id, md5(source));
CREATE INDEX CONCURRENTLY documents_by_index_state ON documents (terms_version, embedding_model);

-- An edit by the release before counts as a version too, and has the document indexed anew.
CREATE FUNCTION document_edited_unversioned() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.version = OLD.version + 1;
    NEW.terms_version = 1;
    NEW.embedding_model = '';
    RETURN NEW;
END $$;
CREATE TRIGGER document_edited_unversioned BEFORE UPDATE ON documents FOR EACH ROW
    WHEN (NEW.version = OLD.version AND NEW.updated_at <> OLD.updated_at) EXECUTE FUNCTION document_edited_unversioned();

ALTER TABLE passages ADD COLUMN heading text, ADD COLUMN table_header text, ADD COLUMN page integer;

-- `vector` is half-precision floats. `signs` has one bit for each, and finds the candidates that `vector` then ranks.
CREATE TABLE passage_vectors (
    tenant_id text NOT NULL,
    document_id uuid NOT NULL,
    start integer NOT NULL,
    knowledge_base_id uuid NOT NULL,
    model text NOT NULL,
    signs bit varying NOT NULL,
    vector bytea NOT NULL,
    PRIMARY KEY (document_id, tenant_id, start),
    FOREIGN KEY (document_id, tenant_id, start) REFERENCES passages ON DELETE CASCADE
);
ALTER TABLE passage_vectors ALTER COLUMN vector SET STORAGE EXTERNAL;
CREATE INDEX passage_vectors_by_base ON passage_vectors (knowledge_base_id, model);

-- Terms are now made in another way, so a worker goes through the stored messages.
INSERT INTO jobs (tenant_id, id, kind, payload, created_at, due_at, status, attempts)
SELECT 'default', gen_random_uuid(), 'reindex_messages', '{}', now(), now(), 'PENDING', 0 FROM messages LIMIT 1;
