"""A conversation as a summariser reads it: passages, each under a label that says who wrote it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import assert_never

from gql_server.base.values import as_text
from gql_server.conversations.sessions.parts import (
    CommandPart,
    FilePart,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
)
from gql_server.engine.providers.history import result_text, shortened
from gql_server.engine.providers.interface import HistoryMessage, NativeFile
from gql_server.engine.providers.labels import Labelled, joined, label

_LONGEST_CALL = 4_000
_LONGEST_NAME = 64
_ROOM_FOR_TAGS = 150


@dataclass(frozen=True, slots=True)
class ChatPassage:
    text: Labelled
    # In bytes.
    size: int
    # Of its text and its place, so an edit gives another.
    digest: str
    # Those of the oldest and the newest message that it tells of.
    first_sequence: int
    last_sequence: int


def _passage(text: Labelled, first_sequence: int, last_sequence: int) -> ChatPassage:
    encoded = text.encode()
    digest = hashlib.sha256(b"%d %d %b" % (first_sequence, last_sequence, encoded)).hexdigest()
    return ChatPassage(text, len(encoded), digest, first_sequence, last_sequence)


def digest_of(passages: Iterable[ChatPassage]) -> str:
    return hashlib.sha256("".join(passage.digest for passage in passages).encode()).hexdigest()


def summary_passage(text: str, first_sequence: int, last_sequence: int) -> ChatPassage:
    return _passage(joined(label("summary", text), "\n"), first_sequence, last_sequence)


def passages_of(message: HistoryMessage, sequence: int, most_bytes: int) -> Iterator[ChatPassage]:
    """Turns a message into labelled passages. A text of more than `most_bytes` becomes several."""
    for kind, text, attributes in _texts(message):
        if isinstance(text, Labelled) and len(text.encode()) < most_bytes:
            yield _passage(joined(text, "\n"), sequence, sequence)
            continue
        for excerpt in _split(text, most_bytes - _ROOM_FOR_TAGS):
            yield _passage(joined(label(kind, excerpt, **attributes), "\n"), sequence, sequence)


def _texts(message: HistoryMessage) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Gives each text of a message, with the kind and the attributes of its label."""
    for part in message.parts:
        match part:
            case TextPart() | NativeFile():
                yield "excerpt" if isinstance(part.text, Labelled) else message.role.lower(), part.text, {}
            case ToolCallPart():
                tool = {"tool": part.name[:_LONGEST_NAME]}
                yield "assistant_called", shortened(as_text(part.arguments), _LONGEST_CALL), tool
                yield "result", shortened(result_text(part), _LONGEST_CALL), tool
            case CommandPart():
                yield "assistant_ran", shortened(part.name, _LONGEST_CALL), {"exit_code": str(part.exit_code)}
            case ReasoningPart() | SubagentPart() | FilePart():
                pass
            case _:
                assert_never(part)


def _split(text: str, size: int) -> Iterator[str]:
    encoded, start = text.encode(), 0
    while start < len(encoded):
        yield (excerpt := encoded[start : start + size].decode(errors="ignore"))
        start += len(excerpt.encode())
