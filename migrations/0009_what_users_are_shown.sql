-- What an agent shows its users of its workings. Stored agents show none.
ALTER TABLE agents ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;
ALTER TABLE agent_versions ADD COLUMN visible_tools text[] NOT NULL DEFAULT '{}',
    ADD COLUMN show_reasoning boolean NOT NULL DEFAULT false;
