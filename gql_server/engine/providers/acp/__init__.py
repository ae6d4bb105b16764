"""Runs a coding agent as a child process, over the Agent Client Protocol."""
