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

-- A server's own names for its tools, which stay taken while it is down, and what a worker last found wrong with it.
ALTER TABLE tool_listings
    ADD COLUMN tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN problems text[] NOT NULL DEFAULT '{}';

-- The id of each thread that an AG-UI agent has of the session, and a digest of the transcript that it holds.
ALTER TABLE sessions ADD COLUMN agent_threads jsonb;

-- Only version 0.1.0 relied on these, and it refuses to start on this schema.
DROP FUNCTION number_events, write_deltas, notify_sessions;
DROP FUNCTION document_edited_unversioned CASCADE;

-- A streaming message's parts, and the deltas that are not folded into them yet. Without `with_calls` it does not read
-- what calls were given or gave back. It takes the place of live_parts and live_text, which 0.2.0 calls during an upgrade.
CREATE FUNCTION live_message(tenant text, session uuid, message uuid, folded_through bigint, with_calls boolean,
    from_position integer DEFAULT 0)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    part parts;
    found_parts jsonb[] := '{}';
BEGIN
    FOR part IN SELECT * FROM parts WHERE tenant_id = tenant AND message_id = message AND position >= from_position
    ORDER BY position LOOP
        IF NOT with_calls THEN
            part.arguments := NULL;
            part.result := NULL;
            part.provider_data := NULL;
            IF part.kind = 'TOOL_CALL' THEN
                part.text := '';
            END IF;
        END IF;
        found_parts := array_append(found_parts, to_jsonb(part));
    END LOOP;
    RETURN jsonb_build_array(
        to_jsonb(found_parts),
        (SELECT coalesce(jsonb_agg(jsonb_build_array(part_id, revision, text) ORDER BY number), '[]') FROM deltas
         WHERE tenant_id = tenant AND session_id = session AND number > folded_through AND message_id = message)
    );
END $$;
