-- Set where a MESSAGE_CHANGED event concerns one part of a streaming reply.
ALTER TABLE events ADD COLUMN part_id uuid, ADD COLUMN revision integer, ADD COLUMN superseded boolean;

-- When a tool call or a command was made, and when it ended.
ALTER TABLE parts ADD COLUMN started_at timestamptz, ADD COLUMN finished_at timestamptz;
-- How long a run that had started lay failed or aborted before it was retried.
ALTER TABLE runs ADD COLUMN idle_seconds double precision;

-- No foreign key: a fork outlives its original, and an import may bring either one first.
ALTER TABLE sessions ADD COLUMN forked_from_id uuid;

-- As live_parts, but it does not read what calls were given or gave back.
CREATE FUNCTION live_text(tenant text, session uuid, message uuid, folded_through bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    part parts;
    found_parts jsonb[] := '{}';
BEGIN
    FOR part IN SELECT * FROM parts WHERE tenant_id = tenant AND message_id = message ORDER BY position LOOP
        part.arguments := NULL;
        part.result := NULL;
        part.provider_data := NULL;
        IF part.kind = 'TOOL_CALL' THEN
            part.text := '';
        END IF;
        found_parts := array_append(found_parts, to_jsonb(part));
    END LOOP;
    RETURN jsonb_build_array(
        to_jsonb(found_parts),
        (SELECT coalesce(jsonb_agg(jsonb_build_array(part_id, revision, text) ORDER BY number), '[]') FROM deltas
         WHERE tenant_id = tenant AND session_id = session AND number > folded_through AND message_id = message)
    );
END $$;
