-- What could not be read of a document's file.
ALTER TABLE documents ADD COLUMN warnings text[] NOT NULL DEFAULT '{}';

-- `read_under` names the readers' version and the caps. A row that was made under others is made again.
ALTER TABLE file_renditions ADD COLUMN warnings text[] NOT NULL DEFAULT '{}', ADD COLUMN read_under text;
