"""Applies an agent's guards to what its model writes and to what its tools return."""
