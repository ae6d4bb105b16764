-- Retention finds old messages on the selected branches by messages_by_age, and all others by this.
CREATE INDEX messages_unselected ON messages (tenant_id, coalesce(placed_at, created_at), id) WHERE NOT selected;
