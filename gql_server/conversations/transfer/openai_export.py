"""Writes a session's transcript as OpenAI chat messages."""

from collections.abc import AsyncIterator, Iterator
from itertools import groupby

import orjson

from gql_server.base.values import Json, as_text
from gql_server.conversations.sessions.parts import (
    FilePart,
    Part,
    TextPart,
    ToolCallPart,
)
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.transfer.openai_messages import OPENAI_METADATA
from gql_server.conversations.transfer.snapshot import Snapshot

ChatMessage = dict[str, Json]

NO_RESULT = "The call ended without a result."


async def conversation_line(snapshot: Snapshot) -> AsyncIterator[bytes]:
    """In pieces. A session in which nothing was said has no line."""
    opened = False
    async for chat in _chat_messages(snapshot):
        yield (b"," if opened else b'{"messages":[') + orjson.dumps(chat)
        opened = True
    if opened:
        yield b"]}\n"


async def message_lines(snapshot: Snapshot) -> AsyncIterator[bytes]:
    async for chat in _chat_messages(snapshot):
        yield orjson.dumps(chat, option=orjson.OPT_APPEND_NEWLINE)


async def _chat_messages(snapshot: Snapshot) -> AsyncIterator[ChatMessage]:
    # A conversation may end on a call, but nothing may follow one that has no result.
    owed: list[ChatMessage] = []
    async for message in snapshot.transcript():
        if message.state not in ("COMPLETE", "ABORTED"):
            continue
        for chat, calls in _steps(message):
            for result in owed:
                yield result
            yield chat
            owed = [_result(call) for call in calls if not _has_result(call)]
            for call in filter(_has_result, calls):
                yield _result(call)


def _steps(message: Message) -> Iterator[tuple[ChatMessage, list[ToolCallPart]]]:
    author: ChatMessage = {"role": message.role.lower()}
    match message.metadata.get(OPENAI_METADATA) if isinstance(message.metadata, dict) else None:
        case dict() as kept:
            if isinstance(kept.get("name"), str):
                author["name"] = kept["name"]
            if kept.get("role") == "developer" and message.role == "SYSTEM":
                author["role"] = "developer"

    if not message.parts:
        yield author | {"content": message.content}, []
    for parts in _split_after_calls(message.parts or []):
        texts = [part.text for part in parts if isinstance(part, TextPart) and part.text]
        texts += [f"[Attached: {part.name}]" for part in parts if isinstance(part, FilePart)]
        calls = [part for part in parts if isinstance(part, ToolCallPart) and message.role == "ASSISTANT"]
        content = [{"type": "text", "text": text} for text in texts] if len(texts) > 1 else "".join(texts)
        if calls:
            yield author | {"content": content or None, "tool_calls": list(map(_call, calls))}, calls
        elif content:
            yield author | {"content": content}, []


def _split_after_calls(parts: list[Part]) -> Iterator[list[Part]]:
    """An outside agent's whole answer is one step, in which text may follow the result of a call."""
    for _, step in groupby(parts, lambda part: part.step):
        piece: list[Part] = []
        called = False
        for part in step:
            if called and isinstance(part, TextPart):
                yield piece
                piece, called = [], False
            piece.append(part)
            called = called or isinstance(part, ToolCallPart)
        yield piece


def _call(part: ToolCallPart) -> Json:
    arguments = as_text({} if part.arguments is None else part.arguments)
    return {"id": part.call_id or part.id, "type": "function", "function": {"name": part.name, "arguments": arguments}}


def _has_result(part: ToolCallPart) -> bool:
    return part.result is not None or part.status == "SUCCEEDED"


def _result(part: ToolCallPart) -> ChatMessage:
    content = as_text(part.result) if _has_result(part) else NO_RESULT
    return {"role": "tool", "tool_call_id": part.call_id or part.id, "content": content}
