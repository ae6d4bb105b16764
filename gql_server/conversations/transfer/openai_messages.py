"""Turns OpenAI chat messages into ours.

There, each step of an answer and each tool result is a message. Here they are the parts of one message.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict

from gql_server.base.clock import database_time
from gql_server.base.values import Json, new_id
from gql_server.conversations.sessions.parts import (
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    joined_text,
)
from gql_server.conversations.sessions.rows import Message, Role, Session
from gql_server.conversations.transfer.contents import CONVERSATION_KEYS
from gql_server.conversations.transfer.lines import BadLine, quoted, storage_fault, validated
from gql_server.conversations.transfer.report import Warnings

# In a message's metadata: the `name` and the `developer` role, which an export gives back.
OPENAI_METADATA = "openai"

_ROLES: dict[str, Role] = {"system": "SYSTEM", "developer": "SYSTEM", "user": "USER", "assistant": "ASSISTANT"}
_TEXT_TYPES = ("text", "input_text", "output_text")
# A longer answer goes on in a new message, so that memory stays bounded.
_STEPS_PER_MESSAGE = 50


def _lowered(value: Json) -> Json:
    return value.strip().lower() if isinstance(value, str) else value


def _as_content_parts(value: Json) -> Json:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class _Shape(BaseModel):
    model_config = ConfigDict(extra="allow")


class _ContentPart(_Shape):
    type: str
    text: str | None = None
    refusal: str | None = None


class _Function(_Shape):
    name: str
    arguments: Json = None


class _CustomTool(_Shape):
    name: str
    input: str


class _ToolCall(_Shape):
    id: str
    function: _Function | None = None
    custom: _CustomTool | None = None


class _ChatMessage(_Shape):
    role: Annotated[Literal["system", "developer", "user", "assistant", "tool", "function"], BeforeValidator(_lowered)]
    content: Annotated[list[_ContentPart] | None, BeforeValidator(_as_content_parts)] = None
    name: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | None = None


def parsed_arguments(arguments: Json) -> Json:
    """The model's own text, where that is no JSON object."""
    try:
        parsed = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return arguments
    return parsed if isinstance(parsed, dict) and not storage_fault(parsed, depth=100) else arguments


class MessageAssembler:
    """`add` and `finish` give each message, with its first line, once nothing more can belong to it."""

    def __init__(self, session: Session, warnings: Warnings) -> None:
        self._session = session
        self._warnings = warnings
        self._message: Message | None = None
        self._first_line = 0
        self._parts: list[Part] = []
        self._step = 0
        self._called = False
        self._unanswered: dict[str, list[ToolCallPart]] = {}

    def add(self, value: Json, line: int, path: str) -> list[tuple[Message, int]]:
        chat = validated(_ChatMessage, value, line, path)
        for key, extra in (chat.model_extra or {}).items():
            if extra not in (None, [], {}, "") and key not in CONVERSATION_KEYS:
                self._warnings.add(line, f"A message's {quoted(key)} was not kept")
        where = f"{path}: " if path else ""
        calls = chat.tool_calls or chat.function_call
        if calls and chat.role != "assistant":
            raise BadLine(line, f"{where}Only an assistant message can call tools.")
        if chat.content is None and chat.role not in ("assistant", "function"):
            raise BadLine(line, f"{where}A {chat.role} message needs content.")
        texts = list(self._texts(chat, line, where))
        if chat.role == "tool" and chat.tool_call_id is None:
            raise BadLine(line, f"{where}A tool message needs a tool_call_id.")
        if chat.role in ("tool", "function"):
            self._answer(chat.tool_call_id or chat.name or "", "".join(texts), line)
            return []

        kept = {"name": chat.name, "role": chat.role if chat.role == "developer" else None}
        kept = {key: text for key, text in kept.items() if text}
        metadata = {OPENAI_METADATA: kept} if kept else {}
        same_author = self._message and chat.role == "assistant" and self._message.metadata == metadata
        finished = []
        if same_author and self._called and self._step + 1 < _STEPS_PER_MESSAGE:
            self._step += 1
        else:
            finished = self.finish()
            self._start(_ROLES[chat.role], metadata, line)
        self._called = bool(calls)
        self._unanswered = {}

        if chat.reasoning_content:
            self._parts.append(ReasoningPart(*self._next_place(), text=chat.reasoning_content))
        for text in texts:
            self._parts.append(TextPart(*self._next_place(), text=text))
        for call in chat.tool_calls or []:
            if call.function:
                self._call(call.id, call.id, call.function.name, parsed_arguments(call.function.arguments))
            elif call.custom:
                self._warnings.add(line, "A custom tool's call was kept as a function's call")
                self._call(call.id, call.id, call.custom.name, call.custom.input)
            else:
                raise BadLine(line, f"{where}The tool call {quoted(call.id)} has no function.")
        if legacy := chat.function_call:
            self._call(legacy.name, f"call_{new_id()[-12:]}", legacy.name, parsed_arguments(legacy.arguments))
        return finished

    def finish(self) -> list[tuple[Message, int]]:
        if message := self._message:
            self._message = None
            message.content = joined_text(self._parts)
            return [(message, self._first_line)]
        return []

    def _texts(self, chat: _ChatMessage, line: int, where: str) -> Iterator[str]:
        for part in chat.content or []:
            if part.type not in (*_TEXT_TYPES, "refusal"):
                self._warnings.add(line, f"A content part of type {quoted(part.type)} was not kept: only text is")
            elif (text := part.refusal if part.type == "refusal" else part.text) is None:
                raise BadLine(line, f"{where}A content part of type {quoted(part.type)} has no text.")
            elif text:
                yield text
        if chat.refusal:
            yield chat.refusal

    def _start(self, role: Role, metadata: Json, line: int) -> None:
        session = self._session
        self._parts, self._step, self._first_line = [], 0, line
        self._message = Message(
            session.tenant_id,
            new_id(),
            session.id,
            session.owner,
            role,
            "COMPLETE",
            database_time(),
            channel="import",
            metadata=metadata,
            parts=self._parts,
        )

    def _next_place(self) -> tuple[str, str, int, str, int]:
        """The tenant, message, position, id and step of the next part."""
        assert self._message
        return self._session.tenant_id, self._message.id, len(self._parts), new_id(), self._step

    def _call(self, answered_by: str, call_id: str, name: str, arguments: Json) -> None:
        part = ToolCallPart(*self._next_place(), call_id=call_id, name=name, arguments=arguments, status="ABORTED")
        self._parts.append(part)
        self._unanswered.setdefault(answered_by, []).append(part)

    def _answer(self, key: str, result: str, line: int) -> None:
        if waiting := self._unanswered.get(key):
            part = waiting.pop(0)
            part.status, part.result, part.started = "SUCCEEDED", result, True
        else:
            self._warnings.add(line, "A tool's result was not kept: the message before it has no such open call")
