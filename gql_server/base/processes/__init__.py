"""Starts configured commands, and ends all that they started."""
