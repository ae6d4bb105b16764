"""Reads messages with their parts."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.conversations.sessions.parts import (
    PARTS,
    Part,
    StreamedPart,
    joined_text,
)
from gql_server.conversations.sessions.rows import MESSAGES, Message
from gql_server.conversations.sessions.visibility import message_condition, shown_part
from gql_server.storage.db.database import Reader

# A streaming message brings its parts and deltas in the same snapshot, so that its text matches its revision.
# The last argument says whether with the arguments and results of calls, which can be most of a long reply.
_LIVE = """CASE WHEN messages.state = 'STREAMING'
    THEN live_message(messages.tenant_id, messages.session_id, messages.id, messages.folded_through, {}) END"""
MESSAGE_COLUMNS = f"{MESSAGES.columns}, {_LIVE.format(True)}"
CALL_DATA = ("arguments", "result")
COLUMNS_WITHOUT_CALL_DATA = f"{MESSAGES.columns}, {_LIVE.format(False)}"


def _apply_deltas(message: Message, live: Json) -> None:
    stored_parts, deltas = live
    appended = defaultdict(list)
    for part_id, revision, text in deltas:
        if revision > message.revision:
            appended[part_id].append(text)
            message.revision = revision
    message.parts = PARTS.load(stored_parts)
    for part in message.parts:
        if isinstance(part, StreamedPart):
            part.text += "".join(appended[part.id])
    message.content = joined_text(message.parts)


def load_messages(records: Iterable[Iterable[Any]]) -> list[Message]:
    """Messages from the records of `SELECT {MESSAGE_COLUMNS}`."""
    messages = MESSAGES.load(records)
    for message in messages:
        if message.parts is not None:
            _apply_deltas(message, message.parts)
    return messages


async def load_parts(db: Reader, messages: Iterable[Message]) -> None:
    """Sets `parts` on those of one tenant's messages that lack them."""
    lacking = [message for message in messages if message.parts is None]
    if not lacking:
        return
    records = await db.fetch(
        f"""SELECT {PARTS.columns} FROM unnest($2::uuid[]) wanted (id),
        LATERAL (SELECT * FROM parts WHERE tenant_id = $1 AND message_id = wanted.id ORDER BY position) parts""",
        lacking[0].tenant_id,
        {message.id for message in lacking},
    )
    by_message = defaultdict(list)
    for part in PARTS.load(records):
        by_message[part.message_id].append(part)
    for message in lacking:
        message.parts = by_message[message.id]


async def parts_of(db: Reader, message: Message) -> list[Part]:
    await load_parts(db, [message])
    assert message.parts is not None
    return message.parts


async def read_message(db: Reader, tenant: str, id: str | None) -> Message | None:
    """The message, deleted or not."""
    if id is None:
        return None
    records = await db.fetch(f"SELECT {MESSAGE_COLUMNS} FROM messages WHERE tenant_id = $1 AND id = $2", tenant, id)
    return next(iter(load_messages(records)), None)


async def read_streaming_from(db: Reader, tenant: str, id: str, position: int) -> Message | None:
    """A reply with only its parts from that position on, and their text. None if it has stopped streaming."""
    records = await db.fetch(
        f"""SELECT {MESSAGES.columns}, {_LIVE.format("true, $3")} FROM messages
        WHERE tenant_id = $1 AND id = $2 AND state = 'STREAMING' AND NOT deleted""",
        tenant,
        id,
        position,
    )
    return next(iter(load_messages(records)), None)


async def parts_by_id(db: Reader, scope: Scope, keys: list[tuple[str, str]]) -> dict[tuple[str, str], Part]:
    """The parts of streaming replies as the caller is shown them, by a message id and a part id from their event."""
    records = await db.fetch(
        f"""SELECT {PARTS.columns}, hides_handoffs FROM unnest($2::uuid[], $3::uuid[]) wanted (message, part),
        LATERAL (
            SELECT hides_handoffs FROM messages
            WHERE tenant_id = $1 AND id = message AND {message_condition(scope)} LIMIT 1
        ) messages,
        LATERAL (SELECT * FROM parts WHERE tenant_id = $1 AND message_id = message AND id = part LIMIT 1) parts""",
        scope.tenant,
        *zip(*keys, strict=True),
    )
    return {
        (part.message_id, part.id): shown_part(scope, part, hides_handoffs=record["hides_handoffs"], may_grow=True)
        for record in records
        for part in PARTS.load([record])
    }
