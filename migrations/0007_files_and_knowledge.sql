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
