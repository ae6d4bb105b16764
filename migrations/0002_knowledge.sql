-- The row is the lock for the base's documents, and holds the totals that ranking needs.
CREATE TABLE knowledge_bases (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    name text NOT NULL,
    description text,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    document_count integer NOT NULL,
    passage_count bigint NOT NULL,
    term_count bigint NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX knowledge_bases_by_age ON knowledge_bases (tenant_id, created_at, id);

CREATE TABLE documents (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    knowledge_base_id uuid NOT NULL,
    title text NOT NULL,
    text text NOT NULL,
    source text,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (tenant_id, knowledge_base_id) REFERENCES knowledge_bases ON DELETE CASCADE
);
CREATE INDEX documents_by_age ON documents (knowledge_base_id, created_at, id);

-- A span of its document's text, in characters from 0. `terms` are hashes, and `frequencies` runs beside it.
CREATE TABLE passages (
    tenant_id text NOT NULL,
    document_id uuid NOT NULL,
    start integer NOT NULL,
    length integer NOT NULL,
    knowledge_base_id uuid NOT NULL,
    term_count integer NOT NULL,
    terms bigint[] NOT NULL,
    frequencies integer[] NOT NULL,
    PRIMARY KEY (document_id, tenant_id, start),
    FOREIGN KEY (document_id, tenant_id) REFERENCES documents ON DELETE CASCADE
) WITH (toast_tuple_target = 8160);
-- Every search reads the whole pending list, so it is kept short.
CREATE INDEX passages_search ON passages USING gin (terms) WITH (gin_pending_list_limit = 512);

-- How many of a base's passages hold each term.
CREATE TABLE knowledge_terms (
    tenant_id text NOT NULL,
    knowledge_base_id uuid NOT NULL,
    term bigint NOT NULL,
    passage_count integer NOT NULL,
    PRIMARY KEY (knowledge_base_id, term, tenant_id),
    FOREIGN KEY (tenant_id, knowledge_base_id) REFERENCES knowledge_bases ON DELETE CASCADE
) WITH (fillfactor = 70);
