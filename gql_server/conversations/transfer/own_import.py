"""Reads one session of the product's own format."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

from gql_server.base.errors import BadInput
from gql_server.base.values import Json
from gql_server.conversations.sessions.addressing import sender_key_of
from gql_server.conversations.sessions.effects import find_effects
from gql_server.conversations.sessions.paths import checked_paths
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.transfer.bulk import has_long_list, in_thread_if
from gql_server.conversations.transfer.contents import Contents
from gql_server.conversations.transfer.destination import Authors, Destination
from gql_server.conversations.transfer.ledger import Ledger
from gql_server.conversations.transfer.lines import BadLine, Line, quoted, validated
from gql_server.conversations.transfer.own_rows import RowBuilder
from gql_server.conversations.transfer.records import (
    VERSION,
    EndRecord,
    FileRecord,
    InterruptRecord,
    MessageRecord,
    Record,
    RunRecord,
    SessionRecord,
)
from gql_server.conversations.transfer.report import Warnings
from gql_server.conversations.transfer.writer import SessionWriter
from gql_server.storage.db.database import Transaction

Kind = TypeVar("Kind", bound=Record)


def _unknown_keys(record: Record) -> Iterator[str]:
    yield from record.model_extra or ()
    for name in record.model_fields_set & {
        "agent",
        "agents",
        "team",
        "usage",
        "error",
        "parts",
        "feedback",
        "staff_feedback",
    }:
        value = getattr(record, name)
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, Record):
                yield from _unknown_keys(inner)


class OwnConversation:
    def __init__(
        self, destination: Destination, contents: Contents, first_line: int, warnings: Warnings, ledger: Ledger
    ) -> None:
        self._destination = destination
        self._lines = contents.read(first_line)
        self._warnings = warnings
        self._ledger = ledger

    async def store(self, tx: Transaction) -> int | None:
        """How many messages were stored; None if the session was there already."""
        first, value = await anext(self._lines)
        if value["type"] != "session":
            raise BadLine(first.number, 'No line of "type": "session" comes before this one.')
        if value.get("version") != VERSION:
            raise BadLine(first.number, f'This server reads sessions with "version": {VERSION}, and this has another.')
        record = self._read(SessionRecord, value, first)
        writer = await self._writer(tx, record, first.number)
        if not await writer.start():
            return None

        session = writer.session
        authors = Authors(tx, self._destination.scope, self._warnings)
        agents = [await authors.agent(agent, first.number) for agent in record.agents]
        live_ids = list(dict.fromkeys(agent.id for agent in agents if not agent.deleted))
        session.agent_ids = live_ids or self._destination.agent_ids
        granted = record.granted_agent_ids or []
        session.granted_agent_ids = [
            agent.id for agent, named in zip(agents, record.agents, strict=True) if named.id in granted
        ]
        session.team_id = await authors.team_id(record.team, first.number) if record.team else None
        self._ledger.clear()
        self._ledger.define(session.id, "session", first.number)
        builder = RowBuilder(writer, self._ledger, authors, self._warnings)
        await self._read_contents(builder, first)
        self._ledger.check_expected()
        if record.continued_by_sender:
            await self._continue_sender(tx, builder, first.number)
        await builder.add_tokens_without_run(record.usage)
        await writer.finish()
        await find_effects(tx, session)
        return writer.messages

    def _read(self, kind: type[Kind], value: Json, line: Line) -> Kind:
        record = validated(kind, value, line.number)
        for key in _unknown_keys(record):
            self._warnings.add(line.number, f"The unknown key {quoted(key)} was not kept")
        return record

    async def _writer(self, tx: Transaction, record: SessionRecord, line: int) -> SessionWriter:
        destination = self._destination
        now = await tx.fetchval("SELECT clock_timestamp()")
        times = (record.created_at, record.updated_at, record.active_at)
        if max(times) > now:
            self._warnings.add(line, "Times in the future were set to now")
        session = Session(
            destination.scope.tenant,
            record.id,
            destination.owner or record.owner,
            created_at=min(record.created_at, now),
            updated_at=min(record.updated_at, now),
            active_at=min(record.active_at, now),
            title=record.title if (record.title or "").strip() else None,
            goal=record.goal,
            metadata=record.metadata,
            instructions=record.instructions,
            private_metadata=record.private_metadata,
            groups=record.groups or [],
            taken_over=bool(record.taken_over),
            needs_staff_since=record.needs_staff_since,
            assignee=record.assignee,
            staff_involved=bool(record.staff_involved or record.taken_over),
            memory_key=record.memory_key,
            forked_from_id=record.forked_from_id,
            archived=bool(record.archived),
            shared_state=record.state or {},
            status="STOPPED" if record.status in ("RUNNING", "INTERRUPTED") else record.status,
        )
        for path in dict.fromkeys(record.accessible_paths):
            try:
                session.accessible_paths += checked_paths(destination.backend.config, destination.scope, [path])
            except BadInput:
                self._warnings.add(line, f"The path {quoted(path)} was not kept: it is not under files.roots")
        return SessionWriter(destination.backend, tx, session, line, now)

    async def _read_contents(self, builder: RowBuilder, first: Line) -> None:
        count, line = 0, first
        async for line, value in self._lines:
            match value:
                case {"type": "run"}:
                    await builder.add_run(self._read(RunRecord, value, line), line)
                case {"type": "message"}:
                    record = await in_thread_if(has_long_list(value), partial(self._read, MessageRecord, value, line))
                    await builder.add_message(record, line)
                case {"type": "file"}:
                    await builder.add_file(self._read(FileRecord, value, line), line)
                case {"type": "interrupt"}:
                    await builder.add_interrupt(self._read(InterruptRecord, value, line), line)
                case {"type": "end"}:
                    if (stated := self._read(EndRecord, value, line).records) != count:
                        raise BadLine(line.number, f"records is {stated}, but the session has {count} lines within it.")
                    return
                case _:
                    raise BadLine(line.number, 'Within a session, "type" must be file, run, message, interrupt or end.')
            count += 1
        raise BadLine(line.number, 'The session has no line of "type": "end" after this one. Is the file cut short?')

    async def _continue_sender(self, tx: Transaction, builder: RowBuilder, line: int) -> None:
        session = builder.session
        if builder.first_sender and session.agent_ids:
            key = sender_key_of(session.agent_ids[0], *builder.first_sender)
            await tx.lock("sender", session.tenant_id, session.owner, key)
            if not await tx.fetch(
                "SELECT FROM sessions WHERE tenant_id = $1 AND owner = $2 AND sender_key = $3",
                session.tenant_id,
                session.owner,
                key,
            ):
                session.sender_key = key
                return
        self._warnings.add(line, "Its sender's next message will go to another session")
