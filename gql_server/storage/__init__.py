"""Postgres, and the durable mechanisms on it that know nothing of agents: jobs, the feed and webhooks."""
