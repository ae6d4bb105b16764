"""Reads one conversation of OpenAI chat JSONL."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator
from functools import partial

import orjson
from pydantic import BaseModel, ConfigDict

from gql_server.base.large_json import LARGE, dump_large
from gql_server.base.values import Json, fingerprint, fingerprint_of_json
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.tree import title_from
from gql_server.conversations.transfer.bulk import has_long_list, in_thread_if
from gql_server.conversations.transfer.contents import Contents, shape_of
from gql_server.conversations.transfer.destination import Destination
from gql_server.conversations.transfer.lines import BadLine, quoted, validated
from gql_server.conversations.transfer.openai_messages import MessageAssembler
from gql_server.conversations.transfer.report import Warnings
from gql_server.conversations.transfer.writer import TICK, SessionWriter
from gql_server.storage.db.database import Transaction

NO_CONVERSATION = 'The line must be an object with "messages" (a conversation) or with "role" (one message).'


class _Heading(BaseModel):
    model_config = ConfigDict(extra="allow")

    title: str | None = None
    metadata: Json = None


async def _fingerprint(value: Json, size: int) -> str:
    if size <= LARGE:
        return fingerprint(value)
    return await asyncio.to_thread(fingerprint_of_json, await dump_large(value, size, sort_keys=True))


class OpenAIConversation:
    def __init__(self, destination: Destination, contents: Contents, first_line: int, warnings: Warnings) -> None:
        self._destination = destination
        self._contents = contents
        self._first_line = first_line
        self._warnings = warnings
        self._heading = _Heading()
        self._id = ""
        self._question_id: str | None = None

    async def prepare(self) -> None:
        """The format has no ids, so the session's comes from its owner and content, however the file spells those."""
        digest = hashlib.blake2b(fingerprint(self._destination.default_owner).encode())
        async for line, value in self._contents.read(self._first_line, as_progress=False):
            if shape_of(value) not in ("conversation", "message"):
                raise BadLine(line.number, NO_CONVERSATION)
            if isinstance(value, dict) and "messages" in value:
                self._read_heading(value, line.number)
            try:
                digest.update((await _fingerprint(value, line.size)).encode())
            except (TypeError, RecursionError):
                raise BadLine(line.number, "The line is nested too deep.") from None
        # Conversations that a file holds twice are kept twice.
        digest.update(b"%d" % self._contents.occurrence(digest.hexdigest()))
        self._id = str(uuid.UUID(bytes=digest.digest()[:16], version=5))

    async def store(self, tx: Transaction) -> int | None:
        """How many messages were stored; None if the session was there already."""
        destination = self._destination
        now = await tx.fetchval("SELECT clock_timestamp()")
        session = Session(destination.scope.tenant, self._id, destination.default_owner, now, now, now)
        session.title, session.metadata = (self._heading.title or "").strip() or None, self._heading.metadata
        session.agent_ids = session.granted_agent_ids = destination.agent_ids
        writer = SessionWriter(destination.backend, tx, session, self._first_line, now)
        if not await writer.start():
            return None
        assembler = MessageAssembler(session, self._warnings)
        async for value, line, path in self._chat_messages():
            for message, first_line in await in_thread_if(
                has_long_list(value), partial(assembler.add, value, line, path)
            ):
                await self._append(writer, message, first_line)
        for message, first_line in assembler.finish():
            await self._append(writer, message, first_line)
        await writer.finish()
        return writer.messages

    def _read_heading(self, value: dict[str, Json], line: int) -> None:
        if not isinstance(value["messages"], list) or not value["messages"]:
            raise BadLine(line, "messages must be a list of at least one message.")
        self._heading = validated(_Heading, {key: item for key, item in value.items() if key != "messages"}, line)
        for key, extra in (self._heading.model_extra or {}).items():
            if extra not in (None, [], {}, ""):
                self._warnings.add(line, f"The conversation's {quoted(key)} was not kept")

    async def _chat_messages(self) -> AsyncIterator[tuple[Json, int, str]]:
        async for line, value in self._contents.read(self._first_line):
            if shape_of(value) == "message":
                yield value, line.number, ""
                continue
            for index, item in enumerate(value if isinstance(value, list) else value["messages"]):
                yield item, line.number, f"messages.{index}"

    async def _append(self, writer: SessionWriter, message: Message, line: int) -> None:
        session = writer.session
        message.sequence, message.parent_id, message.selected = session.last_sequence + 1, session.leaf_id, True
        message.revision = 1
        message.created_at = session.active_at = writer.now + message.sequence * TICK
        if message.role == "USER":
            self._question_id = message.id
            session.title = session.title or title_from(message.content)
        elif message.role == "ASSISTANT":
            message.in_reply_to_id = self._question_id
        await writer.add_message(message, line, len(orjson.dumps(message.parts)))
