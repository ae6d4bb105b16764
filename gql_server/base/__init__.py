"""The ground floor: settings, errors, the caller's scope, and small helpers that need no database."""
