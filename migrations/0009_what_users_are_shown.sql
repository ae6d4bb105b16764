-- What an agent shows its users of its workings. Stored agents show none.
ALTER TABLE agents ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;
ALTER TABLE agent_versions ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;

-- What a run has disclosed to its session's owner. The defaults hide the workings of all that is stored.
ALTER TABLE parts ADD COLUMN shown text NOT NULL DEFAULT 'NAME';
ALTER TABLE runs ADD COLUMN task_shown boolean NOT NULL DEFAULT false,
    ADD COLUMN hides_handoffs boolean NOT NULL DEFAULT false;
ALTER TABLE messages ADD COLUMN subagent_shown boolean NOT NULL DEFAULT false,
    ADD COLUMN hides_handoffs boolean NOT NULL DEFAULT false;
ALTER TABLE deltas ADD COLUMN shown text NOT NULL DEFAULT 'NOTHING';

-- An owner goes on seeing the calls that they were asked to answer.
-- migrate: in batches
WITH batch AS (
    SELECT tenant_id, id, message_id, part_id, kind, for_staff, outside_key FROM interrupts
    WHERE $1::text[] IS NULL OR (tenant_id, id) > ($1[1], $1[2]::uuid) ORDER BY tenant_id, id LIMIT 1000
), filled AS (
    UPDATE parts SET shown = CASE batch.kind WHEN 'APPROVAL' THEN 'ARGUMENTS' ELSE 'ALL' END FROM batch
    WHERE parts.tenant_id = batch.tenant_id AND parts.message_id = batch.message_id AND parts.id = batch.part_id
        AND NOT batch.for_staff AND (batch.kind = 'APPROVAL' OR batch.outside_key IS NULL) AND parts.shown = 'NAME'
)
SELECT ARRAY[tenant_id, id::text] FROM batch ORDER BY tenant_id DESC, id DESC LIMIT 1;

-- migrate: in batches
WITH batch AS (
    SELECT tenant_id, id, kind, prompt_id FROM runs
    WHERE $1::text[] IS NULL OR (tenant_id, id) > ($1[1], $1[2]::uuid) ORDER BY tenant_id, id LIMIT 1000
), filled AS (
    UPDATE messages SET hides_handoffs = true FROM batch
    WHERE messages.tenant_id = batch.tenant_id AND messages.id = batch.prompt_id AND batch.kind = 'HANDOFF'
    RETURNING messages.tenant_id, messages.run_id
), outputs AS (
    UPDATE runs SET hides_handoffs = true FROM filled
    WHERE runs.tenant_id = filled.tenant_id AND runs.id = filled.run_id AND runs.output IS NOT NULL
)
SELECT ARRAY[tenant_id, id::text] FROM batch ORDER BY tenant_id DESC, id DESC LIMIT 1;

-- As the function of this name without `showns`, which the release before goes on calling.
CREATE FUNCTION append_deltas(
    tenant_ids text[], session_ids uuid[], run_ids uuid[], lease_numbers integer[],
    message_ids uuid[], part_ids uuid[], revisions integer[], texts text[], showns text[]
) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    locked_rows tid[];
    numbers bigint[];
BEGIN
    SELECT array_agg(locked.ctid ORDER BY wanted.place) INTO locked_rows
    FROM unnest(tenant_ids, session_ids) WITH ORDINALITY wanted (tenant_id, id, place)
    LEFT JOIN LATERAL (
        SELECT ctid FROM sessions WHERE tenant_id = wanted.tenant_id AND id = wanted.id FOR NO KEY UPDATE SKIP LOCKED
    ) locked ON true;
    -- A statement of its own, so that leases are checked under the sessions' locks.
    WITH checked AS MATERIALIZED (
        SELECT batch.*, row IS NOT NULL AND (
            SELECT lease_number = batch.lease AND lease_expires_at IS NOT NULL FROM runs
            WHERE tenant_id = batch.tenant_id AND id = batch.run_id
        ) AS is_taken
        FROM unnest(locked_rows, tenant_ids, session_ids, run_ids, lease_numbers, message_ids, part_ids, revisions, texts,
            showns)
            WITH ORDINALITY batch (row, tenant_id, session_id, run_id, lease, message_id, part_id, revision, text,
            shown, place)
    ), numbered AS (
        SELECT *, CASE WHEN is_taken THEN (SELECT event_number FROM sessions WHERE ctid = checked.row)
            + row_number() OVER (PARTITION BY row, is_taken ORDER BY place) END AS number
        FROM checked
    ), counted AS (
        UPDATE sessions SET event_number = ends.number
        FROM (SELECT row, max(number) AS number FROM numbered WHERE is_taken GROUP BY row) ends
        WHERE sessions.ctid = ends.row
    ), inserted AS (
        INSERT INTO deltas (tenant_id, session_id, number, message_id, part_id, revision, text, shown)
        SELECT tenant_id, session_id, number, message_id, part_id, revision, text, shown FROM numbered WHERE is_taken
    )
    SELECT array_agg(number ORDER BY place) INTO numbers FROM numbered;
    PERFORM notify_logs('gql_deltas', tenant_id, array_agg(id || ',' || number))
    FROM unnest(tenant_ids, session_ids, numbers) batch (tenant_id, id, number) WHERE number IS NOT NULL
    GROUP BY tenant_id;
    RETURN numbers;
END $$;
