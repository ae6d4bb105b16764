"""Calls the models of hosted vendors, through pydantic-ai."""
