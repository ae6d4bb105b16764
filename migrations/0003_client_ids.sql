-- Messages are written by upsert, under a lock on a client's id. An import takes no such lock for each of its ids,
-- so a client's message can meet one that was not yet committed when the id was checked.
CREATE FUNCTION refuse_taken_id() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE unique_violation USING CONSTRAINT = TG_NAME;
END $$;

CREATE TRIGGER messages_keep_their_input BEFORE UPDATE ON messages FOR EACH ROW
WHEN (NEW.input_hash IS NOT NULL AND NEW.input_hash IS DISTINCT FROM OLD.input_hash)
EXECUTE FUNCTION refuse_taken_id();
