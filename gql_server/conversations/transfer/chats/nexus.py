"""A conversation of Nexus, the Obsidian plugin: a log of events that add, change and delete its messages."""

from collections.abc import Iterator
from typing import Literal

import orjson
from pydantic import BaseModel, Field

from gql_server.base.values import Json
from gql_server.conversations.sessions.rows import Role
from gql_server.conversations.transfer.chats.tree import Block, Call, Chat, ChatEntry, Reasoning, Result, Text, Time
from gql_server.conversations.transfer.lines import BadLine, quoted, validated
from gql_server.conversations.transfer.report import Warnings

_ROLES: dict[str, Role] = {"system": "SYSTEM", "user": "USER", "assistant": "ASSISTANT", "tool": "ASSISTANT"}


class _Event(BaseModel):
    type: str
    timestamp: Time | None = None
    conversation_id: str | None = Field(None, alias="conversationId")
    message_id: str | None = Field(None, alias="messageId")
    data: dict[str, Json] = {}


class _Heading(BaseModel):
    id: str | None = None
    title: str | None = None
    created: Time | None = None
    settings: dict[str, Json] | None = None


class _Function(BaseModel):
    name: str | None = None
    arguments: Json = None


class _Call(BaseModel):
    id: str | None = None
    function: _Function = _Function()
    name: str | None = None
    parameters: Json = None
    result: Json = None
    success: bool | None = None
    error: Json = None


class _Alternative(BaseModel):
    id: str
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Call] | None = None
    state: str | None = None
    timestamp: Time | None = None


class _Message(_Alternative):
    role: Literal["system", "user", "assistant", "tool"]
    tool_call_id: str | None = None
    sequence: int = Field(0, alias="sequenceNumber")
    alternatives: list[_Alternative] | None = None
    # 0 is the message itself, and 1 its first alternative.
    active: int | None = Field(None, alias="activeAlternativeIndex")


class EventLog:
    """Replays the events of one conversation. It holds the messages as they stand, up to `limit` bytes."""

    def __init__(self, warnings: Warnings, limit: int) -> None:
        self.deleted = False
        self._warnings = warnings
        self._limit = limit
        self._heading = _Heading()
        # As JSON, which takes a fraction of the memory.
        self._messages: dict[str, bytes] = {}
        self._bytes = 0

    def apply(self, value: Json, line: int) -> None:
        event = validated(_Event, value, line)
        self._heading.id = self._heading.id or event.conversation_id
        match event.type:
            case "metadata" | "conversation_updated":
                self._heading = validated(_Heading, self._heading.model_dump() | event.data, line, "data")
                self.deleted = self.deleted and event.type != "metadata"
            case "conversation_deleted":
                self.deleted, self._messages, self._bytes = True, {}, 0
            case "message":
                self._put({"timestamp": event.timestamp} | event.data, line)
            case "message_updated" if event.message_id in self._messages:
                self._put(orjson.loads(self._messages[event.message_id]) | event.data, line)
            case "message_updated":
                self._warnings.add(line, "A change was not kept: its message is not in the log before it")
            case "message_deleted":
                self._bytes -= len(self._messages.pop(event.message_id or "", b""))
            case _:
                self._warnings.add(line, f"An event of type {quoted(event.type)} was not kept")

    def chat(self, line: int) -> Chat:
        heading = self._heading
        if (heading.settings or {}).get("parentConversationId"):
            self._warnings.add(line, "This branch of another conversation is a session of its own")
        entries: list[ChatEntry] = []
        parent_id = None
        for message in sorted(map(_Message.model_validate_json, self._messages.values()), key=lambda one: one.sequence):
            versions = [message, *(message.alternatives or [])]
            for number, version in enumerate(versions):
                blocks, aborted = [*_blocks(version, message)], version.state not in (None, "complete")
                id = f"{message.id} {number}"
                entries.append(ChatEntry(id, parent_id, _ROLES[message.role], blocks, version.timestamp, aborted))
            parent_id = f"{message.id} {message.active if message.active in range(len(versions)) else 0}"
        return Chat("nexus", heading.id, entries, parent_id, heading.title, heading.created)

    def _put(self, data: Json, line: int) -> None:
        message = validated(_Message, data, line, "data")
        stored = message.model_dump_json(by_alias=True, exclude_defaults=True).encode()
        self._bytes += len(stored) - len(self._messages.get(message.id, b""))
        self._messages[message.id] = stored
        if self._bytes > self._limit:
            raise BadLine(line, f"The conversation is larger than limits.import_line_bytes ({self._limit:,}).")


def _blocks(version: _Alternative, message: _Message) -> Iterator[Block]:
    if message.role == "tool":
        yield Result(version.content or "", call_id=message.tool_call_id)
        return
    if message.role == "assistant":
        if version.reasoning:
            yield Reasoning(version.reasoning)
        calls = version.tool_calls or []
        # Calls that carry their results were made on the way to the text. Others follow it, as in OpenAI's format.
        if version.content and calls and not any(map(_is_answered, calls)):
            yield Text(version.content)
            yield from _calls(calls)
            return
        yield from _calls(calls)
    if version.content:
        yield Text(version.content)


def _is_answered(call: _Call) -> bool:
    return (call.result, call.success, call.error) != (None, None, None)


def _calls(calls: list[_Call]) -> Iterator[Block]:
    for call in calls:
        yield Call(call.function.name or call.name or "", call.function.arguments or call.parameters, call.id)
        if _is_answered(call):
            failed = call.success is False or bool(call.error)
            yield Result(call.error or call.result, call_id=call.id, failed=failed)
