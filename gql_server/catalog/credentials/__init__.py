"""Secrets that come through the API: tenants' keys for providers, and owners' tokens for tool servers."""
