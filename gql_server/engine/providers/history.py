"""The transcript as prompts need it, and the JSON of calls and results."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import assert_never

from pydantic_core import to_jsonable_python

from gql_server.base.values import Json, as_text
from gql_server.conversations.sessions.parts import (
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
    joined_text,
)
from gql_server.engine.providers.interface import HistoryMessage, NativeFile


@dataclass(slots=True)
class Step:
    """One answer of a model: what it said, and then what it called."""

    said: list[TextPart | ReasoningPart] = field(default_factory=list)
    calls: list[ToolCallPart] = field(default_factory=list)
    # The images that its calls gave.
    files: list[NativeFile] = field(default_factory=list)


def steps_of(message: HistoryMessage, *, open_calls: bool = False) -> list[Step]:
    """Leaves out commands, and steps that are all reasoning, which model APIs refuse."""
    steps: list[Step] = []
    number = None
    for part in message.parts:
        match part:
            case ToolCallPart():
                if part.is_open and not open_calls:
                    continue
            case TextPart():
                if not part.text:
                    continue
            case ReasoningPart():
                pass
            case NativeFile() if steps:
                steps[-1].files.append(part)
                continue
            case CommandPart() | SubagentPart() | FilePart():
                continue
            case _:
                assert_never(part)
        # An outside agent's whole reply is one stored step, in which text may follow a result.
        if part.step != number or (steps[-1].calls and not isinstance(part, ToolCallPart)):
            steps.append(Step())
            number = part.step
        if isinstance(part, ToolCallPart):
            steps[-1].calls.append(part)
        else:
            steps[-1].said.append(part)
    return [step for step in steps if step.calls or any(isinstance(part, TextPart) for part in step.said)]


def files_in(message: HistoryMessage) -> list[NativeFile]:
    return [part for part in message.parts if isinstance(part, NativeFile)]


def in_words(parts: Iterable[Part]) -> str:
    """Their text, with each file as its text or as a note."""
    return "".join(part.text for part in parts if isinstance(part, TextPart | NativeFile))


def last_user_text(history: list[HistoryMessage]) -> str:
    return next((joined_text(message.parts) for message in reversed(history) if message.role == "USER"), "")


def call_id_of(call: ToolCallPart) -> str:
    return call.call_id or call.id


def arguments_of(call: ToolCallPart) -> dict[str, Json]:
    """Servers refuse a history with malformed arguments. The call's result says what was wrong with them."""
    return call.arguments if isinstance(call.arguments, dict) else {}


def shortened(text: str, size: int) -> str:
    """About `size` bytes: the text's start and its end, and a note of what is missing between them."""
    encoded = text.encode()
    if len(encoded) <= size:
        return text
    note = f"\n[Shortened to fit the context window. The whole had {len(encoded):,} bytes.]\n"
    kept = max(size - len(note), 4)
    return encoded[: kept * 3 // 4].decode(errors="ignore") + note + encoded[-(kept // 4) :].decode(errors="ignore")


def jsonable(value: object) -> Json:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")


def result_text(call: ToolCallPart) -> str:
    if call.status == "SUCCEEDED":
        return text if (text := as_text(call.result)).strip() else "[No output.]"
    return f"Error: {as_text(call.result or f'The call was {call.status.lower()}.')}"


def parse_json(text: str | bytes) -> Json:
    """Parses a provider's JSON. Raises ValueError."""
    try:
        # Not orjson, which refuses half of a surrogate pair, whose other half may come in the next delta.
        return json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
    except RecursionError:
        raise ValueError("The JSON is nested too deeply.") from None


def parse_arguments(text: str) -> Json:
    """The object that a model wrote, or else its text."""
    try:
        value = parse_json(text.strip() or "{}")
    except ValueError:
        return text
    return value if isinstance(value, dict) else text
