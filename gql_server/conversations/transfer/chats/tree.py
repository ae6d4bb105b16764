"""A chat as other products keep it, and how its entries become our messages.

There, a thought, a tool call and its result may each be an entry. Here they are the parts of one message.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, assert_never

from pydantic import AfterValidator

from gql_server.base.values import Json, new_id
from gql_server.conversations.sessions.parts import Part, ReasoningPart, TextPart, ToolCallPart, joined_text
from gql_server.conversations.sessions.rows import Message, Role, Session
from gql_server.conversations.transfer.lines import BadLine
from gql_server.conversations.transfer.openai_messages import parsed_arguments

# How far back a result looks for its call, so that the time for a very long answer stays linear.
_PARTS_SEARCHED = 200

# ISO 8601, or seconds or milliseconds since 1970.
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    arguments: Json
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """The result of the call with its id; without one, of the first open call, of its tool if it names one."""

    value: Json
    name: str | None = None
    call_id: str | None = None
    failed: bool = False


# The names of these classes go into an imported session's id, so they must stay.
Block = Text | Reasoning | Call | Result


@dataclass(slots=True)
class ChatEntry:
    id: str
    parent_id: str | None
    # A tool's entry is the assistant's.
    role: Role
    # An entry without any only links its children to its parent.
    blocks: list[Block]
    time: datetime | None = None
    aborted: bool = False


@dataclass(slots=True)
class Chat:
    # The format's name, and the chat's id in it.
    source: str
    id: str | None
    entries: list[ChatEntry]
    # The end of the branch that the user saw last. Without it, the last entry is.
    current_id: str | None = None
    title: str | None = None
    created_at: datetime | None = None


@dataclass(slots=True)
class _Draft:
    message: Message
    parts: list[Part] = field(default_factory=list)
    step: int = 0

    def goes_on_with(self, entry: ChatEntry) -> bool:
        two_answers = isinstance(entry.blocks[0], Text) and isinstance(self.parts[-1], TextPart)
        return self.message.role == entry.role == "ASSISTANT" and not two_answers

    def add(self, block: Block) -> None:
        match block:
            case Text():
                self.parts.append(TextPart(*self._next_place(), text=block.text))
            case Reasoning():
                self.parts.append(ReasoningPart(*self._next_place(), text=block.text))
            case Call():
                self._call(block)
            case Result():
                self._answer(block)
            case _:
                assert_never(block)

    def _next_place(self) -> tuple[str, str, int, str, int]:
        """The tenant, message, position, id and step of the next part. What follows a result is a new step."""
        last = self.parts[-1] if self.parts else None
        self.step += isinstance(last, ToolCallPart) and last.started
        return self.message.tenant_id, self.message.id, len(self.parts), new_id(), self.step

    def _call(self, call: Call) -> ToolCallPart:
        # The chat may go on with any model, and some take only an object.
        arguments = parsed_arguments(call.arguments or {})
        part = ToolCallPart(
            *self._next_place(),
            name=_tool_name(call.name),
            call_id=call.id or f"call_{new_id()[-12:]}",
            arguments=arguments if isinstance(arguments, dict) else {"input": arguments},
            status="ABORTED",
        )
        self.parts.append(part)
        return part

    def _answer(self, result: Result) -> None:
        name = _tool_name(result.name) if result.name else None
        calls = [
            part
            for part in self.parts[-_PARTS_SEARCHED:]
            if isinstance(part, ToolCallPart)
            and (part.call_id == result.call_id if result.call_id else name in (None, part.name))
        ]
        value = result.value
        part = next((call for call in calls if not call.started), None)
        if not part and calls and calls[-1] is self.parts[-1] and isinstance(value, str):
            # One call may have several results, such as the pages that a search opened.
            part = calls[-1]
            value = f"{part.result}\n\n{value}".strip()
        part = part or self._call(Call(result.name or "tool", {}, result.call_id))
        part.status, part.result, part.started = "FAILED" if result.failed else "SUCCEEDED", value, True


def _tool_name(name: str) -> str:
    """Providers refuse a history with a name such as `dalle.text2im`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "tool"


def messages_of(chat: Chat, session: Session, line: int) -> list[Message]:
    """Oldest first, each after its parent. One without a time has its parent's."""
    drafts: list[_Draft] = []
    # For each entry: the message that it ends in, and whether its child may go on in that message.
    ends: dict[str | None, tuple[_Draft | None, bool]] = {}
    for entry, is_only_child in _in_order(chat, line):
        draft, is_open = ends.get(entry.parent_id, (None, False))
        is_open = is_open and is_only_child
        if entry.blocks:
            if not (draft and is_open and draft.goes_on_with(entry)):
                draft = _Draft(_message(session, entry, draft.message if draft else None, len(drafts) + 1))
                drafts.append(draft)
            for block in entry.blocks:
                draft.add(block)
            draft.message.state, is_open = "ABORTED" if entry.aborted else "COMPLETE", True
        ends[entry.id] = draft, is_open

    by_id: dict[str | None, Message] = {draft.message.id: draft.message for draft in drafts}
    current = ends[chat.current_id][0] if chat.current_id in ends else None
    current = current or (drafts[-1] if drafts else None)
    message = current.message if current else None
    while message:
        message.selected, message.selection_rank = True, 1
        message = by_id.get(message.parent_id)
    for draft in drafts:
        draft.message.parts, draft.message.content = draft.parts, joined_text(draft.parts)
    return [draft.message for draft in drafts]


def _message(session: Session, entry: ChatEntry, parent: Message | None, sequence: int) -> Message:
    time = entry.time or (parent.created_at if parent else session.created_at)
    message = Message(session.tenant_id, new_id(), session.id, session.owner, entry.role, "COMPLETE", time)
    message.channel, message.sequence, message.revision = "import", sequence, 1
    if parent:
        message.parent_id = parent.id
        if entry.role == "ASSISTANT":
            message.in_reply_to_id = parent.id if parent.role == "USER" else parent.in_reply_to_id
    return message


def _in_order(chat: Chat, line: int) -> Iterator[tuple[ChatEntry, bool]]:
    """By time, but parents first. Each comes with whether it is its parent's only child."""
    ids = {entry.id for entry in chat.entries}
    if len(ids) < len(chat.entries):
        raise BadLine(line, "Two of the conversation's messages have the same id.")
    children: dict[str | None, list[tuple[float, int]]] = defaultdict(list)
    for index, entry in enumerate(chat.entries):
        parent_id = entry.parent_id if entry.parent_id in ids else None
        children[parent_id].append((entry.time.timestamp() if entry.time else 0, index))
    ready = sorted(children[None])
    while ready:
        entry = chat.entries[heapq.heappop(ready)[1]]
        ids.remove(entry.id)
        yield entry, len(children[entry.parent_id]) == 1
        for child in children[entry.id]:
            heapq.heappush(ready, child)
    if ids:
        raise BadLine(line, "The parents of the conversation's messages lead in a circle.")
