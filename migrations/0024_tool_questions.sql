-- What a tool server needs in order to go on with a call, once its question is answered.
ALTER TABLE interrupts ADD COLUMN continuation jsonb;
