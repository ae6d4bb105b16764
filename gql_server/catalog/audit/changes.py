"""Puts a change on record in the transaction that makes it, without the code that makes it having to know.

Whatever lets a request in, be it a mutation, a route or a command, starts an `AuditedChange`. The first transaction
that then writes anything also writes the entry, and reads from its own rows what the change was about.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gql_server.catalog.audit.entries import AUDIT_ENTRIES, Actor
from gql_server.storage.db.database import Database, Transaction, commit_hook

# Each of these that is written gets an entry, also as a side effect, so that its history is complete.
_ALWAYS_NAMED = ("agents", "agent_versions", "teams")


@dataclass(slots=True)
class AuditedChange:
    actor: Actor
    action: str
    # What the request itself names, if it does.
    target_id: str | None = None
    owner: str | None = None
    # For a request that takes a turn as this user. It is on record only if it writes in someone else's session.
    turn_of: str | None = None
    is_pending: bool = True

    @property
    def covers_statements(self) -> bool:
        return self.is_pending and self.turn_of is None

    async def before_commit(self, tx: Transaction) -> None:
        if not self.is_pending:
            return
        rows = tx.rows()
        if self.turn_of is not None:
            is_due = _session_among(rows)[1] not in (None, self.turn_of)
        else:
            is_due = bool(rows) or await tx.fetchval("SELECT pg_current_xact_id_if_assigned() IS NOT NULL")
        if is_due:
            self.record(tx)

    def record(self, tx: Transaction) -> None:
        rows = tx.rows()
        session_id, owner = _session_among(rows)
        # An experiment's copies of agents and teams lie in another tenant, and change nothing of the originals.
        targets: list[str | None] = [
            row.id for table, row in rows if table in _ALWAYS_NAMED and row.tenant_id == self.actor.tenant
        ]
        if self.target_id or not targets:
            targets.insert(0, self.target_id or self._target_among(rows))
        for target_id in dict.fromkeys(targets):
            tx.put(AUDIT_ENTRIES, self.actor.entry(self.action, target_id, session_id, self.owner or owner))
        tx.after_commit.append(self.end)

    async def record_alone(self, db: Database) -> None:
        """Records a change that succeeded without a write here, such as an app's own in another database."""
        if self.covers_statements:
            async with db.transaction() as tx:
                self.record(tx)
                self.end()

    def end(self) -> None:
        self.is_pending = False

    def _target_among(self, rows: list[tuple[str, Any]]) -> str | None:
        """The row that the action is named after, as `createApiKey` is after `ApiKey`."""
        return next((row.id for _, row in rows if self.action.endswith(type(row).__name__)), None)


def _session_among(rows: list[tuple[str, Any]]) -> tuple[str | None, str | None]:
    """The session that the rows are in, and its owner. Every change in a session writes an event."""
    sessions = {(row.session_id, row.owner) for table, row in rows if table == "events"}
    return sessions.pop() if len(sessions) == 1 else (None, None)


@contextmanager
def auditing(change: AuditedChange) -> Iterator[AuditedChange]:
    token = commit_hook.set(change)
    try:
        yield change
    finally:
        change.end()
        commit_hook.reset(token)


@contextmanager
def unaudited() -> Iterator[None]:
    """Keeps the server's own work in the midst of somebody's request from being put down to them."""
    token = commit_hook.set(None)
    try:
        yield
    finally:
        commit_hook.reset(token)


def current_change() -> AuditedChange | None:
    hook = commit_hook.get()
    return hook if isinstance(hook, AuditedChange) else None


def current_actor_name() -> str | None:
    """Who makes the change that is under way. None in the server's own work."""
    return change.actor.name if (change := current_change()) else None
