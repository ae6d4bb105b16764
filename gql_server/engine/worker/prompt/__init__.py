"""Builds what a model is shown. docs/prompts.md describes the result, and `building.py` is the place to start."""
