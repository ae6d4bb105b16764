"""Runs the operator's own Python function or pydantic-ai agent."""
