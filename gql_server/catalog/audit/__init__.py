"""The audit log: who changed what, who read whose session, and which calls acted."""
