-- A tenant's key for a provider, or an owner's token for a tool server.
CREATE TABLE credentials (
    tenant_id text NOT NULL,
    -- Empty for a provider's key.
    owner text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('PROVIDER', 'TOOL_SERVER')),
    name text NOT NULL,
    -- Empty for the credential itself. Otherwise the row is a step of a sign-in that is under way, and expires.
    step text NOT NULL,
    id uuid NOT NULL,
    -- Whether the secret is an OAuth grant, and not a key or token that came through the API.
    is_grant boolean NOT NULL,
    -- A digest of the URL that the secret is for.
    destination text NOT NULL,
    key_id text NOT NULL,
    ciphertext bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    PRIMARY KEY (tenant_id, owner, kind, name, step)
);
CREATE UNIQUE INDEX credentials_by_id ON credentials (id);
CREATE INDEX credentials_by_expiry ON credentials (expires_at) WHERE expires_at IS NOT NULL;

DO $$ BEGIN
    ALTER DOMAIN interrupt_kind DROP CONSTRAINT interrupt_kind_check;
    ALTER DOMAIN interrupt_kind ADD CONSTRAINT interrupt_kind_check
        CHECK (VALUE IN ('APPROVAL', 'QUESTION', 'CLIENT_TOOL', 'AUTHORIZATION')) NOT VALID;
END $$;

DO $$ BEGIN
    ALTER DOMAIN call_status DROP CONSTRAINT call_status_check;
    ALTER DOMAIN call_status ADD CONSTRAINT call_status_check
        CHECK (VALUE IN ('RUNNING', 'AWAITING_INPUT', 'PENDING', 'SUCCEEDED', 'FAILED', 'DENIED', 'ABORTED')) NOT VALID;
END $$;

ALTER TABLE parts ADD COLUMN pending_id text, ADD COLUMN progress double precision, ADD COLUMN progress_message text;
CREATE INDEX CONCURRENTLY parts_by_pending_call ON parts (pending_id) WHERE pending_id IS NOT NULL;
CREATE INDEX CONCURRENTLY reports_by_pending_call ON messages USING gin ((metadata -> 'endedCalls'))
    WHERE role = 'SYSTEM';

ALTER TABLE interrupts ADD COLUMN overtaken boolean NOT NULL DEFAULT false;

-- The calls that outlive their turn. conversations/runs/pending_calls.py describes the columns.
CREATE TABLE pending_calls (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    session_id uuid NOT NULL,
    owner text NOT NULL,
    message_id uuid NOT NULL,
    run_id uuid NOT NULL,
    turn integer NOT NULL,
    waits_for text,
    interrupt_id uuid,
    deadline timestamptz,
    outcome jsonb,
    report_run_id uuid,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (message_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);
CREATE INDEX pending_calls_by_message ON pending_calls (message_id);
CREATE INDEX pending_calls_by_report ON pending_calls (report_run_id) WHERE report_run_id IS NOT NULL;
CREATE INDEX open_calls_by_owner ON pending_calls (tenant_id, owner, session_id) WHERE waits_for IS NOT NULL;

-- Whether the transcript that this message is in reports the end of a pending call, or is about to.
CREATE FUNCTION is_reported(tenant text, message uuid, pending text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM messages WHERE role = 'SYSTEM' AND metadata -> 'endedCalls' ? pending AND tenant_id = tenant
            AND session_id = (SELECT session_id FROM messages WHERE tenant_id = tenant AND id = message)
            AND (selected OR state = 'QUEUED') AND NOT deleted
    );
END $$;

-- The calls that a system message reports, each followed by its files. Null if it is no report.
-- Of another agent's call, this agent learns only the name and the status.
CREATE FUNCTION reported_parts(tenant text, report uuid, agent uuid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids jsonb;
    session uuid;
BEGIN
    SELECT metadata -> 'endedCalls', session_id INTO ids, session FROM messages WHERE tenant_id = tenant AND id = report;
    IF jsonb_typeof(ids) IS DISTINCT FROM 'array' THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT coalesce(jsonb_agg(
            to_jsonb(parts) || CASE WHEN is_own THEN '{}' ELSE '{"arguments": null, "result": null, "text": ""}' END::jsonb
            ORDER BY place, position
        ), '[]')
        FROM jsonb_array_elements_text(ids) WITH ORDINALITY ended (id, place), LATERAL (
            SELECT messages.id, agent_id IS NOT DISTINCT FROM agent AS is_own
            FROM parts JOIN messages ON messages.tenant_id = tenant AND messages.id = message_id
            WHERE parts.tenant_id = tenant AND pending_id = ended.id AND session_id = session
            ORDER BY 2 DESC, sequence LIMIT 1
        ) holder, parts
        WHERE parts.tenant_id = tenant AND message_id = holder.id AND pending_id = ended.id
            AND (is_own OR kind = 'TOOL_CALL')
    );
END $$;

-- The column is not named `state`, because statements that join sessions with messages use that name alone.
ALTER TABLE sessions
    ADD COLUMN shared_state jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN state_version integer NOT NULL DEFAULT 0,
    -- The state as an AG-UI client last had it, which tells that client's edits from other people's.
    ADD COLUMN client_state jsonb;

ALTER TABLE messages
    ADD COLUMN model_context jsonb,
    -- The session's state as models are shown it beside this message.
    ADD COLUMN state_in_prompt text;

-- What a tool server needs in order to go on with a call, once its question is answered.
ALTER TABLE interrupts ADD COLUMN continuation jsonb;
