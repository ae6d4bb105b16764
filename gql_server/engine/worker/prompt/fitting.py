"""Fits messages into a number of bytes. These functions are pure, so the same messages always give the same prompt.

A provider's cache serves a prompt only as far as it begins like an earlier one. So nothing is changed until the room is
full, and then enough is changed at once to leave about half of it free.
"""

from collections import deque
from dataclasses import dataclass, replace
from itertools import groupby
from typing import assert_never

import orjson

from gql_server.base.values import as_text
from gql_server.conversations.sessions.parts import (
    CommandPart,
    FilePart,
    Part,
    ReasoningPart,
    SubagentPart,
    TextPart,
    ToolCallPart,
)
from gql_server.engine.providers.history import shortened
from gql_server.engine.providers.interface import HistoryMessage, NativeFile

_PART_OVERHEAD = 12
# What is left of an old tool result, with the note that says so.
_SHORT_RESULT = 400
# Shortened results are still read from the database for each turn. Past this many times the room, they are summarised.
_MOST_READ = 8


@dataclass(frozen=True, slots=True)
class Fitted:
    messages: list[HistoryMessage]
    # The bytes that were kept of each shortened result, by the id of its part.
    shortened: dict[str, int]
    # Shortening has not freed enough, so older turns should give way to a summary.
    is_crowded: bool


def _result_size(part: Part) -> int:
    return len(as_text(part.result).encode()) if isinstance(part, ToolCallPart) else 0


def _size_without_result(part: Part) -> int:
    match part:
        case TextPart() | ReasoningPart():
            return _PART_OVERHEAD + len(part.text.encode())
        case ToolCallPart() | CommandPart():
            return 4 * _PART_OVERHEAD + len(orjson.dumps([part.name, part.arguments]))
        case NativeFile():
            return part.size
        case SubagentPart() | FilePart():
            return 0
        case _:
            assert_never(part)


def size_of(messages: list[HistoryMessage]) -> int:
    return sum(_size_without_result(part) + _result_size(part) for message in messages for part in message.parts)


def fit(messages: list[HistoryMessage], room: int) -> Fitted:
    """Replays the conversation's growth step by step, and shortens the oldest results each time that the room fills."""
    if size_of(messages) <= room:
        return Fitted(messages, {}, is_crowded=False)
    limits: dict[str, int] = {}
    # The long results that are still whole, oldest first: each part's id, and what shortening it would save.
    whole: deque[tuple[str, int]] = deque()
    size = saved = savable = 0
    is_crowded = False
    for message in messages:
        for _, step in groupby(message.parts, lambda part: part.step):
            older = len(whole)
            for part in step:
                result_size = _result_size(part)
                size += _size_without_result(part) + result_size
                if result_size > _SHORT_RESULT:
                    whole.append((part.id, result_size - _SHORT_RESULT))
                    savable += result_size - _SHORT_RESULT
            if size - saved > room:
                is_crowded = size - savable > room / 2 or size > _MOST_READ * room
                while older and size - saved > room / 2:
                    id, saving = whole.popleft()
                    limits[id], saved, older = _SHORT_RESULT, saved + saving, older - 1
    if size - saved > room:
        limits |= _share_out(dict(whole), room - (size - savable))
    return Fitted([_with_limits(message, limits) for message in messages] if limits else messages, limits, is_crowded)


def _share_out(savings: dict[str, int], spare: int) -> dict[str, int]:
    """Limits for results that don't fit together. Small ones stay whole, and the others share what is left equally."""
    limits = {}
    for place, (id, wanted) in enumerate(sorted(savings.items(), key=lambda item: item[1])):
        share = max(spare, 0) // (len(savings) - place)
        if wanted > share:
            limits[id] = _SHORT_RESULT + share
        spare -= min(wanted, share)
    return limits


def _with_limits(message: HistoryMessage, limits: dict[str, int]) -> HistoryMessage:
    def limited(part: Part) -> Part:
        if isinstance(part, ToolCallPart) and part.id in limits:
            return replace(part, result=shortened(as_text(part.result), limits[part.id]))
        return part

    return replace(message, parts=[limited(part) for part in message.parts])


def start_of_recent_turns(messages: list[HistoryMessage], room: int) -> int:
    """Where the newest whole turns begin that fill at most a quarter of the room. The last turn always counts."""
    start, size = None, 0
    for index in reversed(range(len(messages))):
        size += size_of([messages[index]])
        if size > room / 4 and start is not None:
            break
        if messages[index].role == "USER":
            start = index
    return start or 0


def first_and_newest(messages: list[HistoryMessage], room: int) -> list[HistoryMessage]:
    """Keeps the messages that fit, preferring the first one and then the newest, in their order."""
    kept = set()
    for message in [*messages[:1], *reversed(messages[1:])]:
        if (size := size_of([message])) <= room:
            kept.add(message.id)
            room -= size
    return [message for message in messages if message.id in kept]
