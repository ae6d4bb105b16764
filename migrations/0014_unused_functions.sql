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
