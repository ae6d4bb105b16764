"""Stores one chat of another product as a session, with its branches and times."""

import uuid
from collections.abc import Callable
from functools import partial

import orjson

from gql_server.base.values import Json, fingerprint, storable_json
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.tree import title_from
from gql_server.conversations.transfer.bulk import in_thread_if
from gql_server.conversations.transfer.chats.chatgpt import read_chatgpt
from gql_server.conversations.transfer.chats.claude import read_claude
from gql_server.conversations.transfer.chats.nexus import EventLog
from gql_server.conversations.transfer.chats.sharegpt import read_sharegpt
from gql_server.conversations.transfer.chats.tree import Chat, messages_of
from gql_server.conversations.transfer.contents import Contents, Shape, shape_of
from gql_server.conversations.transfer.destination import Destination
from gql_server.conversations.transfer.lines import BadLine, storage_fault
from gql_server.conversations.transfer.report import Warnings
from gql_server.conversations.transfer.writer import SessionWriter
from gql_server.storage.db.database import Transaction

_READERS: dict[Shape, Callable[[Json, int, Callable[[str], None]], Chat]] = {
    "chatgpt": read_chatgpt,
    "claude": read_claude,
    "sharegpt": read_sharegpt,
}
CHAT_SHAPES = (*_READERS, "nexus")
_LARGE_BYTES = 256 * 1024


class DeletedChat(BadLine):
    """The file says that its user deleted it. Leaving it out is no failure."""


class ChatConversation:
    def __init__(self, destination: Destination, contents: Contents, first_line: int, warnings: Warnings) -> None:
        self._destination = destination
        self._contents = contents
        self._line = first_line
        self._warnings = warnings
        self._is_large = contents.size(first_line) > _LARGE_BYTES
        self._chat = Chat("", None, [])
        self._id = ""

    async def prepare(self) -> None:
        """The session's id comes from the owner and what was said, so a later export adds only what has changed."""
        self._chat = chat = await self._read()
        digest = await in_thread_if(self._is_large, partial(_digest, self._destination.default_owner, chat))
        # Chats that a file holds twice are kept twice.
        self._id = str(uuid.UUID(fingerprint([digest, self._contents.occurrence(digest)]), version=5))

    async def store(self, tx: Transaction) -> int | None:
        """How many messages were stored; None if the session was there already."""
        destination, chat = self._destination, self._chat
        now = await tx.fetchval("SELECT clock_timestamp()")
        begun = min(chat.created_at or min((entry.time for entry in chat.entries if entry.time), default=now), now)
        session = Session(destination.scope.tenant, self._id, destination.default_owner, begun, begun, begun)
        session.title = (chat.title or "").strip() or None
        session.metadata = {"import": {"format": chat.source, "id": chat.id}}
        session.agent_ids = session.granted_agent_ids = destination.agent_ids
        writer = SessionWriter(destination.backend, tx, session, self._line, now)
        if not await writer.start():
            return None
        messages = await in_thread_if(self._is_large, partial(messages_of, chat, session, self._line))
        for message in messages:
            message.created_at = min(message.created_at, now)
            session.active_at = max(session.active_at, message.created_at)
            if message.role == "USER" and message.selected:
                session.title = session.title or title_from(message.content)
        for message in messages:
            await writer.add_message(message, self._line, len(orjson.dumps(message.parts)))
        await writer.finish()
        return writer.messages

    async def _read(self) -> Chat:
        lines = self._contents.read(self._line)
        if read := _READERS.get(self._contents.shape(self._line)):
            [value] = [value async for _, value in lines]
            warn = partial(self._warnings.add, self._line)
            return await in_thread_if(self._is_large, lambda: read(self._storable(value, self._line), self._line, warn))

        log = EventLog(self._warnings, self._destination.backend.config.limits.import_line_bytes)
        async for line, value in lines:
            if shape_of(value) != "nexus":
                raise BadLine(line.number, 'An event must be an object with "type" and "conversationId".')
            log.apply(self._storable(value, line.number), line.number)
        if log.deleted:
            raise DeletedChat(self._line, "The conversation was deleted in Nexus, so it was not imported.")
        return await in_thread_if(self._is_large, partial(log.chat, self._line))

    def _storable(self, value: Json, line: int) -> Json:
        """Mended and not refused: tools print such things, and nobody can edit them out at the source."""
        if fault := storage_fault(value, depth=100):
            self._warnings.add(line, f"A value {fault}, and U+FFFD stands in its place")
            return storable_json(value)
        return value


def _digest(owner: str, chat: Chat) -> str:
    said = sorted(
        (entry.id, entry.role, fingerprint([[type(block).__name__, block] for block in entry.blocks]))
        for entry in chat.entries
        if entry.blocks
    )
    return fingerprint([owner, chat.source, chat.id, said])
