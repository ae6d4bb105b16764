-- The summary of a stretch of a conversation, kept so that it is paid for once.
CREATE TABLE summary_pieces (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    digest text NOT NULL,
    first_digest text NOT NULL,
    passage_count integer NOT NULL,
    first_sequence integer NOT NULL,
    last_sequence integer NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (session_id, tenant_id, digest),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);

-- A model that was paid and wrote no usable summary of a session is not asked for one again before `ends_at`.
CREATE TABLE summary_pauses (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    model text NOT NULL,
    ends_at timestamptz NOT NULL,
    PRIMARY KEY (session_id, tenant_id, model),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);
