"""Imports and exports sessions."""
