"""Versions of agents and teams: what an edit changes, and the check against a concurrent edit."""

from dataclasses import fields, replace
from typing import Any, TypeVar

from gql_server.base.clock import database_time
from gql_server.base.errors import Conflict
from gql_server.catalog.agents.rows import Agent, Team

Versioned = TypeVar("Versioned", Agent, Team)

_BOOKKEEPING = ("tenant_id", "id", "created_at", "updated_at", "version", "deleted", "saved_by")


def settings_of(row: Agent | Team) -> dict[str, Any]:
    """The attributes that an admin sets."""
    return {field.name: getattr(row, field.name) for field in fields(row) if field.name not in _BOOKKEEPING}


def differences(stored: Agent | Team, wanted: dict[str, Any]) -> dict[str, Any]:
    """Those of the wanted settings that differ from the stored ones."""
    return {name: value for name, value in wanted.items() if value != getattr(stored, name)}


def next_version(stored: Versioned, changes: dict[str, Any], expected_version: int | None = None) -> Versioned:
    """Applies an edit as a new version. It gives `stored` itself if nothing changes."""
    if expected_version not in (None, stored.version):
        raise Conflict(
            f"It is at version {stored.version}, not {expected_version}. Read it again, and redo the edit.",
            field="expectedVersion",
        )
    if not changes:
        return stored
    return replace(stored, **changes, version=stored.version + 1, updated_at=database_time())
