ALTER TABLE agents
    ADD COLUMN fallback_models text[] NOT NULL DEFAULT '{}',
    ADD COLUMN output_schema jsonb,
    ADD COLUMN summarize_history boolean NOT NULL DEFAULT true;
ALTER TABLE agent_versions
    ADD COLUMN fallback_models text[] NOT NULL DEFAULT '{}',
    ADD COLUMN output_schema jsonb,
    ADD COLUMN summarize_history boolean NOT NULL DEFAULT true;

ALTER TABLE sessions
    ADD COLUMN has_summaries boolean NOT NULL DEFAULT false,
    ADD COLUMN edit_count integer NOT NULL DEFAULT 0,
    ADD COLUMN prompt_sizes jsonb,
    ADD COLUMN title_message_id uuid;

ALTER TABLE messages ADD COLUMN finish_reason text;
-- System messages are never summarised, so a prompt looks them up behind its summary.
CREATE INDEX CONCURRENTLY messages_system ON messages (session_id, sequence) WHERE role = 'SYSTEM' AND selected;

ALTER TABLE runs
    ADD COLUMN last_error jsonb,
    ADD COLUMN output jsonb,
    ADD COLUMN fallback_model text,
    ADD COLUMN omissions jsonb,
    ADD COLUMN steers boolean NOT NULL DEFAULT false,
    ADD COLUMN joined_run_id uuid,
    ADD COLUMN earlier_message_ids uuid[] NOT NULL DEFAULT '{}';

-- What stands in prompts for a message and all before it on its branch. A row that is `dropped` has no text: it marks
-- where the prompts of an agent without summaries begin.
CREATE TABLE summaries (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    message_id uuid NOT NULL,
    sequence integer NOT NULL,
    dropped boolean NOT NULL,
    message_count integer NOT NULL,
    text text NOT NULL,
    PRIMARY KEY (session_id, tenant_id, dropped, sequence),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);

-- The providers that workers have. Each worker renews its own, so that the others leave those runs to it.
CREATE TABLE provider_offers (
    provider text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
