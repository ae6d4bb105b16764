-- What started a turn.
ALTER TABLE runs ADD COLUMN trigger text;
