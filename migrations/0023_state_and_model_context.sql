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
