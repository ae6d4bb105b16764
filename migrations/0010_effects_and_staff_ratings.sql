-- Staff rate a reply apart from its owner.
ALTER TABLE messages ADD COLUMN staff_rating text, ADD COLUMN staff_rating_comment text,
    ADD COLUMN staff_rated_at timestamptz;
CREATE INDEX CONCURRENTLY messages_rated_by_staff ON messages (tenant_id, staff_rating, placed_at, id)
    WHERE staff_rating IS NOT NULL;

ALTER TABLE sessions ADD COLUMN has_effects boolean NOT NULL DEFAULT false,
    ADD COLUMN branched_at_sequence integer NOT NULL DEFAULT 0, ADD COLUMN family_id uuid;
CREATE INDEX CONCURRENTLY sessions_by_family ON sessions (family_id, tenant_id) WHERE family_id IS NOT NULL;

-- The calls that acted. conversations/sessions/effects.py describes the columns.
CREATE TABLE effects (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    id uuid NOT NULL,
    origin_id uuid NOT NULL,
    name text NOT NULL,
    digest bigint NOT NULL,
    by_client boolean NOT NULL,
    outcome call_status,
    message_id uuid NOT NULL,
    part_id uuid NOT NULL,
    reply_id uuid,
    step integer NOT NULL,
    run_id uuid,
    turn integer,
    made_at timestamptz NOT NULL,
    PRIMARY KEY (session_id, tenant_id, id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE,
    FOREIGN KEY (reply_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);
CREATE INDEX effects_by_reply ON effects (reply_id);

-- Records these calls of one message, or brings their rows up to date. Without `settled`, their outcome is in doubt.
-- An outside agent may put text into a call's name, so that name is not copied.
CREATE FUNCTION record_effects(tenant text, message uuid, part_ids uuid[], settled boolean) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO effects (
        tenant_id, session_id, id, origin_id, name, digest, by_client, outcome, message_id, part_id, reply_id, step,
        run_id, turn, made_at
    )
    SELECT tenant, holder.session_id, parts.id, parts.id,
        CASE WHEN parts.outside OR parts.kind = 'COMMAND' THEN '' ELSE parts.name END,
        jsonb_hash_extended(coalesce(parts.arguments, 'null'), 0),
        NOT parts.started OR EXISTS (
            SELECT FROM interrupts
            WHERE tenant_id = tenant AND run_id = runs.id AND part_id = parts.id AND kind = 'CLIENT_TOOL'
        ),
        CASE WHEN settled THEN parts.status END, message, parts.id,
        CASE WHEN holder.in_subrun THEN caller.id ELSE message END,
        coalesce(caller.step, parts.step), runs.id, runs.turn, coalesce(parts.started_at, holder.created_at)
    FROM messages holder
    JOIN parts ON parts.tenant_id = tenant AND parts.message_id = message AND parts.id = ANY (part_ids)
    LEFT JOIN runs ON runs.tenant_id = tenant AND runs.id = holder.run_id
    LEFT JOIN LATERAL (
        SELECT reply.id, called.step FROM runs root
        JOIN messages reply ON reply.tenant_id = tenant AND reply.id = ANY (root.earlier_message_ids || root.reply_id)
        JOIN parts called ON called.tenant_id = tenant AND called.message_id = reply.id
        WHERE holder.in_subrun AND root.tenant_id = tenant AND root.id = runs.root_id
            AND reply.sequence < holder.sequence AND called.subrun_id IS NOT NULL
        ORDER BY reply.sequence DESC, called.step DESC LIMIT 1
    ) caller ON true
    WHERE holder.tenant_id = tenant AND holder.id = message
    ON CONFLICT (session_id, tenant_id, id) DO UPDATE SET outcome = EXCLUDED.outcome, digest = EXCLUDED.digest
$$;

-- For a session that came without a record of its effects. Every call that was made counts, but for those of the
-- built-in tools that only read. False if there is none.
CREATE FUNCTION find_effects(tenant text, session uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM record_effects(tenant, messages.id, array_agg(parts.id), parts.status = 'SUCCEEDED')
    FROM messages JOIN parts ON parts.tenant_id = tenant AND parts.message_id = messages.id
    WHERE messages.tenant_id = tenant AND messages.session_id = session AND messages.role = 'ASSISTANT'
        AND parts.kind IN ('TOOL_CALL', 'COMMAND') AND parts.subrun_id IS NULL AND parts.status <> 'DENIED'
        AND parts.call_id NOT LIKE 'script:%'
        AND parts.name NOT IN ('search_knowledge', 'search_sessions', 'read_file', 'list_files', 'ask_user')
        -- A client's tool is answered, and never started.
        AND (parts.started OR parts.status = 'SUCCEEDED' AND messages.run_id IS NOT NULL)
        -- An import marks every call as started, also one that still waited.
        AND (parts.started_at IS NOT NULL OR parts.status IN ('SUCCEEDED', 'FAILED'))
    GROUP BY messages.id, parts.status = 'SUCCEEDED';
    IF FOUND THEN
        UPDATE sessions SET has_effects = true, branched_at_sequence = last_sequence
        WHERE tenant_id = tenant AND id = session;
    END IF;
    RETURN FOUND;
END $$;

-- migrate: in batches
WITH batch AS (
    SELECT id, tenant_id FROM sessions WHERE $1::uuid IS NULL OR id > $1 ORDER BY id LIMIT 100
), searched AS MATERIALIZED (
    SELECT id, find_effects(tenant_id, id) FROM sessions WHERE id = ANY (ARRAY(SELECT id FROM batch))
)
SELECT id FROM searched ORDER BY id DESC LIMIT 1;
