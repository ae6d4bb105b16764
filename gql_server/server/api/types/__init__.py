"""The Strawberry types, queries, mutations and subscriptions."""
