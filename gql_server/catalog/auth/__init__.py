"""API keys and tokens, and the callers that they stand for."""
