"""Deletes messages, agents and owners on request, and what has outlived its retention."""
