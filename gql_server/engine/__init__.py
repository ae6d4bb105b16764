"""Runs agents: the worker, and the models, outside agents and tools that it calls."""
