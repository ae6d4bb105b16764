"""Agents, their versions, and teams."""
