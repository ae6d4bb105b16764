"""Stores one imported session, in batches, inside one transaction. It only inserts, so it overwrites nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import IO, Any

import asyncpg

from gql_server.base.errors import ApiError
from gql_server.base.scope import Scope
from gql_server.catalog.files.references import keep_files
from gql_server.catalog.files.rows import File
from gql_server.catalog.usage.totals import CARRIED_TOKENS
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import INTERRUPTS, RUNS
from gql_server.conversations.sessions.attachments import file_ids_in
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.inputs import check_label, check_size, checked_metadata
from gql_server.conversations.sessions.parts import (
    PARTS,
)
from gql_server.conversations.sessions.reindexing import index_rest_later
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS, Message, Session
from gql_server.conversations.sessions.shared_state import checked_state
from gql_server.conversations.transfer.lines import BadLine
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.ids import NODE_TABLES
from gql_server.storage.db.tables import Table

TICK = timedelta(microseconds=1)

_TABLES: tuple[Table[Any], ...] = (SESSIONS, RUNS, MESSAGES, PARTS, INTERRUPTS, CARRIED_TOKENS)
_BATCH_BYTES = 256 * 1024
_BYTES_PER_ROW = 400

_INSERT = "WITH {} SELECT".format(
    ", ".join(f"new_{table.name} AS ({table.insert_sql(number)})" for number, table in enumerate(_TABLES, 1))
)
_FIRST_TAKEN = "SELECT wanted FROM unnest($2::uuid[]) wanted WHERE {} LIMIT 1".format(
    " OR ".join(f"(SELECT true FROM {name} WHERE tenant_id = $1 AND id = wanted)" for name in NODE_TABLES)
)


@contextmanager
def on_line(line: int) -> Iterator[None]:
    """Makes a refusal by one of the API's own checks the fault of this line."""
    try:
        yield
    except ApiError as error:
        raise BadLine(line, error.message) from None


def id_taken(line: int, id: str) -> BadLine:
    return BadLine(line, f"The id {id} already belongs to something else in this tenant.")


class SessionWriter:
    def __init__(self, backend: Backend, tx: Transaction, session: Session, line: int, now: datetime) -> None:
        self.session = session
        self.now = now
        self.messages = 0
        self._backend = backend
        self._tx = tx
        self._line = line
        self._rows: dict[Table[Any], list[Any]] = {table: [] for table in _TABLES}
        self._bytes = 0
        self._lines_of_ids: dict[str, int] = {}
        self._last_placed: datetime | None = None
        with on_line(line):
            check_label(session.owner or None, "owner")
            check_label(session.title, "title")
            check_size(backend.config.limits, session.goal, "goal")
            checked_state(backend.config.limits, session.shared_state)
            session.metadata = checked_metadata(backend.config.limits, session.metadata)
        self._rows[SESSIONS].append(session)
        self.claim(session.id, line)

    async def start(self) -> bool:
        """Locks the session's id. False if this session was imported before."""
        session, tx = self.session, self._tx
        await tx.lock("id", session.tenant_id, session.id)
        # This transaction locks nothing that others use, so it may pause for as long as one large line takes.
        [(_, exists, number, stamp)] = await tx.fetch(
            """SELECT set_config('idle_in_transaction_session_timeout', '60s', true),
                EXISTS (SELECT FROM sessions WHERE tenant_id = $1 AND id = $2), last.*
            FROM (SELECT) AS one LEFT JOIN (
                SELECT number, stamp FROM events WHERE tenant_id = $1 AND session_id = $2 ORDER BY number DESC LIMIT 1
            ) AS last ON true""",
            session.tenant_id,
            session.id,
        )
        if number:
            # It was deleted, and its events are still kept: the log goes on after them, and their cursors expire.
            session.event_number = session.anchor_number = session.purged_number = number
            session.anchor_stamp = session.purged_stamp = stamp
        return not exists

    def claim(self, id: str, line: int) -> None:
        """An id from the file, for the row that is added next."""
        self._lines_of_ids[id] = line

    async def add(self, table: Table[Any], row: object, size: int) -> None:
        self._rows[table].append(row)
        self._bytes += size + _BYTES_PER_ROW
        if self._bytes >= _BATCH_BYTES:
            await self._flush()
            # A plan made for a small table, a foreign key's check among them, would read all of it for each row.
            await self._tx.fetch("DISCARD PLANS")

    async def save_file(self, name: str, media_type: str, content: IO[bytes]) -> File:
        """Outside the transaction. If the import fails, the file is purged like any unused upload."""
        return await self._backend.files.save(self.session.tenant_id, self.session.owner, name, media_type, content)

    async def add_message(self, message: Message, line: int, size: int) -> None:
        """Checks a message, and adds it to the batch. Messages come in the order of their sequence numbers."""
        session, config = self.session, self._backend.config
        with on_line(line):
            check_label(message.channel, "channel")
            check_label(message.sender, "sender")
            checked_metadata(config.limits, message.model_context, "modelContext")
            message.metadata = checked_metadata(config.limits, message.metadata)
            if message.role != "ASSISTANT" and not message.in_subrun:
                check_size(config.limits, message.content, "The message")
            if file_ids := file_ids_in(message.parts or []):
                await keep_files(self._tx, Scope.admin(session.tenant_id), message.id, file_ids)
        if len(message.content.encode()) > config.runs.reply_bytes:
            raise BadLine(line, f"The message is larger than runs.reply_bytes ({config.runs.reply_bytes:,}).")

        message.announced = True
        if message.sequence is not None:
            session.last_sequence = message.sequence
            placed = min(message.placed_at or message.created_at, self.now)
            message.placed_at = self._last_placed = max(
                placed, self._last_placed + TICK if self._last_placed else placed
            )
        if message.selected:
            session.leaf_id = message.id
            if not message.deleted and message.role != "SYSTEM":
                session.last_message_id = message.id
                session.message_count += 1
        index_rest_later(self._tx, message)
        self.messages += not message.deleted
        self._rows[PARTS] += message.parts or []
        await self.add(MESSAGES, message, size + _BYTES_PER_ROW * len(message.parts or []))

    async def finish(self) -> None:
        """Tells session lists. No message is announced."""
        await self._flush()
        session = self.session
        # The next message is placed after `updated_at`.
        session.updated_at = max(session.updated_at, self._last_placed or session.updated_at)
        now = await self._tx.fetchval("SELECT clock_timestamp()")
        SessionChange(self._backend, self._tx, session, now).emit("SESSION_CHANGED")

    async def _flush(self) -> None:
        claimed = self._lines_of_ids
        if claimed and (taken := await self._tx.fetchval(_FIRST_TAKEN, self.session.tenant_id, list(claimed))):
            raise id_taken(claimed[taken], taken)
        dumped = [await table.dump_all(self._rows[table]) for table in _TABLES]
        try:
            await self._tx.fetch(_INSERT, *dumped)
        except asyncpg.UniqueViolationError:
            raise BadLine(self._line, "Another request took one of this session's ids meanwhile.") from None
        self._rows, self._bytes, self._lines_of_ids = {table: [] for table in _TABLES}, 0, {}
