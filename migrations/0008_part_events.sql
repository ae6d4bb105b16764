-- Set where a MESSAGE_CHANGED event concerns one part of a streaming reply.
ALTER TABLE events ADD COLUMN part_id uuid, ADD COLUMN revision integer, ADD COLUMN superseded boolean;
