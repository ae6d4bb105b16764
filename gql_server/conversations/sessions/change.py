"""A transaction's hold on one session: each write but a batch of deltas goes through it, and leaves its event."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import fields
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter, itemgetter
from typing import TypeVar

from gql_server.base.config import WebhookEvent
from gql_server.base.errors import NotFound, SessionBusy
from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.outcomes import note_staff_involved
from gql_server.conversations.sessions.parts import (
    PARTS,
    Part,
)
from gql_server.conversations.sessions.reindexing import index_rest_later
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS, Message, Session
from gql_server.conversations.sessions.visibility import is_shown
from gql_server.storage.db.database import Record, Transaction
from gql_server.storage.db.tables import Table
from gql_server.storage.feed.entries import Log
from gql_server.storage.feed.rows import (
    DELTAS,
    EVENTS,
    NO_REVISION,
    SESSION_AND_RUN_KINDS,
    Delta,
    DeltaShown,
    Event,
    EventKind,
    new_stamp,
)
from gql_server.storage.webhooks.events import notify_webhooks

Row = TypeVar("Row")

SESSION_WIDTH = len(fields(Session))
_TICK = timedelta(microseconds=1)
_shown = attrgetter(
    *("title", "goal", "agent_ids", "accessible_paths", "metadata", "status", "active_at"),
    *("last_message_id", "message_count", "state_version"),
    *("instructions", "private_metadata", "granted_agent_ids", "team_id", "taken_over", "archived", "groups"),
    *("needs_staff_since", "assignee", "staff_involved"),
)


class SessionChange:
    def __init__(self, backend: Backend, tx: Transaction, session: Session, now: datetime) -> None:
        """The transaction holds the session's lock, or is making the session."""
        self.backend = backend
        self.tx = tx
        self.session = session
        self.now = max(now, session.updated_at + _TICK)
        self.is_new = False
        self._shown_before = _shown(session)
        self._announce_session = False
        self._number_before = session.event_number
        self._events: dict[int, Event] = {}
        self._deltas: list[Delta] = []
        self._latest: dict[tuple[EventKind, str | None], Event] = {}
        tx.before_commit.append(self._finish)

    @classmethod
    def of_new(cls, backend: Backend, tx: Transaction, session: Session) -> "SessionChange":
        change = cls(backend, tx, session, session.created_at)
        change.is_new = True
        tx.put(SESSIONS, session)
        change.announce_session()
        return change

    @property
    def key(self) -> tuple[str, str]:
        return self.session.tenant_id, self.session.id

    def tick(self) -> datetime:
        """Advances the session's clock, and gives a time later than any that it has given out."""
        self.now += _TICK
        return self.now

    def require_idle(self) -> None:
        if self.session.head_run_id:
            raise SessionBusy

    def announce_session(self) -> None:
        """Sends SessionChanged at the end, as any change to a field that clients see does by itself."""
        self._announce_session = True

    def emit(self, kind: EventKind, subject_id: str | None = None) -> Event:
        """Adds an event. Events resolve to present state, so of those for one subject only the last is kept."""
        session = self.session
        earlier = self._latest.get((kind, subject_id))
        if earlier and earlier.number == session.event_number:
            return earlier
        if earlier and not earlier.completes:
            del self._events[earlier.number]
        session.event_number += 1
        event = Event(*self.key, session.event_number, new_stamp(), session.owner, kind, self.now, subject_id)
        session.anchor_number, session.anchor_stamp = event.number, event.stamp
        self._events[event.number] = event
        self._latest[kind, subject_id] = event
        return event

    def put_message(self, message: Message, changed_parts: Iterable[Part] = ()) -> None:
        """Stores a message and announces it. With `changed_parts`, its stored parts must hold all its text."""
        message.revision += 1
        message.owner = self.session.owner  # a worker's copy may be from before a guest's chats were claimed
        event = self.emit("MESSAGE_CHANGED", message.id)
        event.role, event.part_id, event.superseded = message.role, None, None
        if message.state == "COMPLETE" and message.sequence and not message.in_subrun and not message.announced:
            message.announced = event.completes = event.published = True
            event.agent_id, event.channel = message.agent_id, message.channel
            if message.role == "ASSISTANT":
                self.notify_webhooks("message.completed", run_id=message.run_id, message_id=message.id)
        if message.id == self.session.last_message_id and message.state != "STREAMING":
            self.announce_session()
        message.folded_through = self.session.event_number
        self.tx.put(MESSAGES, message)
        index_rest_later(self.tx, message)
        for part in changed_parts:
            self.tx.put(PARTS, part)

    def put_part(self, message: Message, changed_parts: Iterable[Part], part_id: str, text_length: int) -> None:
        """Stores a streaming reply, as `put_message` does, but announces only that part."""
        key: tuple[EventKind, str] = "MESSAGE_CHANGED", message.id
        earlier = self._latest.get(key)
        if not message.revision or (earlier and not earlier.part_id):
            self.put_message(message, changed_parts)
            return
        if earlier:
            self._latest.pop(key).superseded = True
        self.put_message(message, changed_parts)
        event = self._latest[key]
        event.part_id, event.revision, event.kept_through = part_id, message.revision, text_length

    def add_delta(self, message: Message, part_id: str, text: str, shown: DeltaShown) -> None:
        """Announces text that `put_message` stores in this same change."""
        message.revision += 1
        message.folded_through = self.session.event_number = self.session.event_number + 1
        self._deltas.append(
            Delta(*self.key, message.folded_through, message.id, part_id, message.revision, text, shown)
        )
        self.tx.put(DELTAS, self._deltas[-1])
        self._latest.pop(("MESSAGE_CHANGED", message.id), None)

    def add_arguments(self, message_id: str, part_id: str, text: str, shown: DeltaShown) -> None:
        """Announces an `ArgumentsPiece`, in a change that also stores the message."""
        self.session.event_number += 1
        self._deltas.append(Delta(*self.key, self.session.event_number, message_id, part_id, NO_REVISION, text, shown))
        self.tx.put(DELTAS, self._deltas[-1])

    async def cut_parts(self, message: Message, kept: int) -> None:
        """Deletes the stored parts from position `kept` on."""
        await self.tx.fetch(
            "DELETE FROM parts WHERE tenant_id = $1 AND message_id = $2 AND position >= $3",
            message.tenant_id,
            message.id,
            kept,
        )

    def notify_webhooks(self, event: WebhookEvent, **ids: str | None) -> None:
        """Queues the event's deliveries. `ids` may hold run_id, message_id and interrupt_id."""
        session = self.session
        notify_webhooks(
            self.tx,
            self.backend.config,
            event,
            session.tenant_id,
            session.owner,
            session_id=session.id,
            details=None,
            **ids,
        )

    def _finish(self) -> None:
        session = self.session
        deleted = ("SESSION_DELETED", None) in self._latest
        if not deleted and (self._announce_session or _shown(session) != self._shown_before):
            session.updated_at = self.now
            self.emit("SESSION_CHANGED")
        if not self._events:
            return
        # Numbering is what notifies, and a sweep finds what is unnumbered: so no commit goes unannounced.
        self._events[session.anchor_number].published = True
        # Lists need one event of the commit in the tenant's feed. Mostly it is that same last one.
        if listed := [event for event in self._events.values() if event.kind in SESSION_AND_RUN_KINDS]:
            listed[-1].published = True
        for event in self._events.values():
            self.tx.put(EVENTS, event)
        if not deleted:
            if session.staff_involved:
                note_staff_involved(self.tx, session)
            self.tx.put(SESSIONS, session)
        written: list[Event | Delta] = [*self._events.values(), *self._deltas]
        self.tx.after_commit.append(partial(self.backend.hub.append, Log(*self.key), self._number_before, written))
        since = min(event.created_at for event in self._events.values())
        self.tx.after_commit.append(partial(self.backend.notifier.publish, session.tenant_id, since))


def timed(locking_query: str) -> str:
    """Adds the database's time, read once the locks are held, as the last column."""
    return f"SELECT *, clock_timestamp() FROM ({locking_query}) locked"


def change_from(backend: Backend, tx: Transaction, record: Record) -> SessionChange:
    """Begins a change from the record of a `timed` query that starts with the session's columns."""
    return SessionChange(backend, tx, Session(*record[:SESSION_WIDTH]), record[-1])


def one_for_each_session(records: list[Record], count: int) -> list[Record | None]:
    """Gives each member of a group its record, from a `timed` query that ends in the member's place from 1."""
    placed: list[Record | None] = [None] * count
    tenant_and_session = itemgetter(0, 1)
    for record in {tenant_and_session(record): record for record in reversed(records)}.values():
        placed[record[-2] - 1] = record
    return placed


async def lock_session(backend: Backend, tx: Transaction, scope: Scope, id: str, field: str = "id") -> SessionChange:
    records = await tx.fetch(
        timed(f"""SELECT {SESSIONS.columns} FROM sessions
        WHERE tenant_id = $1 AND id = $2 AND ($3::text IS NULL OR owner = $3) FOR NO KEY UPDATE"""),
        scope.tenant,
        id,
        scope.owner,
    )
    if not records:
        raise NotFound("session", field=field)
    return change_from(backend, tx, records[0])


async def lock_session_of(
    backend: Backend, tx: Transaction, scope: Scope, table: Table[Row], id: str, field: str = "id"
) -> tuple[SessionChange, Row]:
    """Locks the session that a row is in, and then the row, which makes this read of it current."""
    records = await tx.fetch(
        timed(f"""SELECT {SESSIONS.columns}, {table.columns} FROM sessions, {table.name}
        WHERE sessions.id = (SELECT session_id FROM {table.name} WHERE tenant_id = $1 AND id = $2)
        AND sessions.tenant_id = $1 AND ($3::text IS NULL OR sessions.owner = $3)
        AND {table.name}.tenant_id = $1 AND {table.name}.id = $2
        FOR NO KEY UPDATE OF sessions, {table.name}"""),
        scope.tenant,
        id,
        scope.owner,
    )
    if not records:
        raise NotFound(table.row_type.__name__.lower(), field=field)
    return change_from(backend, tx, records[0]), tx.track(table, table.row_type(*records[0][SESSION_WIDTH:-1]))


async def lock_message(
    backend: Backend, tx: Transaction, scope: Scope, id: str, field: str = "id"
) -> tuple[SessionChange, Message]:
    change, stored = await lock_session_of(backend, tx, scope, MESSAGES, id, field)
    if stored.deleted or not is_shown(scope, stored):
        raise NotFound("message", field=field)
    live = await read_message(tx, scope.tenant, id) if stored.state == "STREAMING" else None
    return change, live or stored


@asynccontextmanager
async def change_session(backend: Backend, scope: Scope, id: str) -> AsyncIterator[SessionChange]:
    async with backend.db.transaction() as tx:
        yield await lock_session(backend, tx, scope, id)
