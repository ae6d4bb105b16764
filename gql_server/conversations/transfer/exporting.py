"""Streams sessions out."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile

from gql_server.base.errors import BadInput, Forbidden, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import parse_id
from gql_server.catalog.audit.reads import AuditedReader, record_export
from gql_server.catalog.files.store import FileStore
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.listing import sessions_by_id
from gql_server.conversations.transfer.limiter import TakeSlot
from gql_server.conversations.transfer.openai_export import conversation_line, message_lines
from gql_server.conversations.transfer.own_export import session_lines
from gql_server.conversations.transfer.snapshot import Snapshot
from gql_server.storage.db.database import Database
from gql_server.storage.db.where import TENANT_WIDE, Where, in_scope

FORMATS: dict[str, Callable[[Snapshot], AsyncIterator[bytes]]] = {
    "gql-server": session_lines,
    "openai": conversation_line,
    "openai-messages": message_lines,
}
DEFAULT_FORMAT = "gql-server"

_CHUNK_BYTES = 256 * 1024
_SESSIONS_PER_READ = 500


@dataclass(slots=True)
class Export:
    db: Database
    files: FileStore
    scope: Scope
    where: Where
    format: str
    total: int
    # Is given the ids of sessions before they are read.
    record_reads: Callable[[list[str]], Awaitable[None]]
    done: int = 0

    async def chunks(self, turn: TakeSlot = nullcontext) -> AsyncGenerator[bytes]:
        async for session_id in self._session_ids():
            # By way of a file, so that the transaction has ended before a slow reader gets its first byte.
            with SpooledTemporaryFile(_CHUNK_BYTES) as spool:
                async with turn(), self.db.transaction() as tx:
                    await tx.fetch("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                    await tx.fetch("SET LOCAL jit = off")
                    if session := (await sessions_by_id(tx, self.scope, [session_id])).get(session_id):
                        async for piece in FORMATS[self.format](Snapshot(tx, self.files, self.scope, session)):
                            spool.write(piece)
                spool.seek(0)
                while chunk := spool.read(_CHUNK_BYTES):
                    yield chunk
            self.done += 1

    async def _session_ids(self) -> AsyncIterator[str]:
        where = self.where
        while records := await self.db.fetch(
            f"SELECT created_at, id FROM sessions WHERE {where.sql} ORDER BY created_at, id LIMIT {_SESSIONS_PER_READ}",
            *where.args,
        ):
            await self.record_reads([session_id for _, session_id in records])
            for _, session_id in records:
                yield session_id
            where = self.where.also("(created_at, id) > ({}, {})", *records[-1])


async def open_export(
    backend: Backend,
    scope: Scope,
    reader: AuditedReader,
    format: str,
    session_ids: Sequence[str] = (),
    owner: str | None = None,
) -> Export:
    """The named sessions, else all that the scope can see; oldest first."""
    if format not in FORMATS:
        raise BadInput(f"format must be one of {', '.join(FORMATS)}.", field="format")
    ids = list({parse_id(id, "session") for id in session_ids})
    if scope.is_staff and len(ids) != 1:
        raise Forbidden("Staff can export one session at a time. Name it.", field="session")
    if format == "openai-messages" and len(ids) != 1:
        raise BadInput("A file in the format openai-messages is one conversation. Name one session.", field="session")
    where = in_scope("sessions", scope).given("owner = {}", owner)
    where = where.among("id", ids) if ids else where.also(TENANT_WIDE)
    total = await backend.db.fetchval(f"SELECT count(*) FROM sessions WHERE {where.sql}", *where.args)
    if total < len(ids):
        raise NotFound("session", field="session")
    named = await sessions_by_id(backend.db, scope, ids) if ids else {}
    owners = {id: session.owner for id, session in named.items()}
    await record_export(backend.db, reader.actor, owners, scope.owner or owner)
    return Export(backend.db, backend.files, scope, where, format, total, partial(backend.read_log.record, reader))
