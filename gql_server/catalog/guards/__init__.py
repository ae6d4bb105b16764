"""Guards: checks on what goes into a conversation and comes out of it, and the record of their verdicts."""
