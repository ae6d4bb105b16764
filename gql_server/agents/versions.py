"""Optimistic edits of agents and teams."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from gql_server.agents.rows import Agent, Team
from gql_server.errors import Conflict

Versioned = TypeVar("Versioned", Agent, Team)


def next_version(stored: Versioned, changes: dict[str, Any], expected_version: int | None = None) -> Versioned:
    """`stored` itself if nothing changes."""
    if expected_version not in (None, stored.version):
        raise Conflict(
            f"It is at version {stored.version}, not {expected_version}. Read it again, and redo the edit.",
            field="expectedVersion",
        )
    if not changes:
        return stored
    return replace(stored, **changes, version=stored.version + 1, updated_at=datetime.now(UTC))
