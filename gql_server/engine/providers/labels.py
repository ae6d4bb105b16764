"""Labels, which tell a model where a text came from: a teammate, a member of staff, a file.

A label is a pair of tags such as `<label:file name="a.txt">`, and only `label` makes one. In all other text,
`without_forged_labels` escapes whatever looks like such a tag. Nothing in a label is random, so prompts stay cacheable.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import orjson

from gql_server.base.values import as_text
from gql_server.conversations.sessions.parts import CommandPart, Part, TextPart, ToolCallPart
from gql_server.engine.providers.interface import HistoryMessage, NativeFile

# A model reads past spaces, invisible characters and brackets that only look alike.
_BRACKET = "[<\uff1c\ufe64\u2039\u2329\u3008\u27e8]"
_GAP = r"[\s/\\\u00ad\u200b-\u200f\u2060-\u2064\ufeff]*+"
_TAG_START = re.compile(rf"{_BRACKET}(?={_GAP}(?i:{_GAP.join('label')}){_GAP}[:\uff1a])")


class Labelled(str):
    """Text whose labels the server wrote. A string made from it in any other way than by `joined` is plain again."""

    __slots__ = ()


def _escaped(text: str) -> str:
    return text if isinstance(text, Labelled) else _TAG_START.sub("&lt;", text)


def label(kind: str, text: str = "", /, **attributes: str) -> Labelled:
    """The text between tags that say what it is. Only `kind` must be the server's own word."""
    described = "".join(f" {name}={_quoted(value)}" for name, value in attributes.items())
    if not text:
        return Labelled(f"<label:{kind}{described} />")
    return Labelled(f"<label:{kind}{described}>\n{_escaped(text)}\n</label:{kind}>")


def _quoted(value: str) -> str:
    return _TAG_START.sub("&lt;", orjson.dumps(value).decode())


def joined(*texts: str) -> Labelled:
    """Joins plain texts and labels, which stay labels."""
    runs = groupby(texts, lambda text: isinstance(text, Labelled))
    return Labelled("".join("".join(run) if is_labelled else _escaped("".join(run)) for is_labelled, run in runs))


def foreign_texts(history: list[HistoryMessage], reply: list[Part]) -> Iterator[str]:
    """What a model has read that neither it, a teammate nor an admin wrote: users' words, files and results."""
    for role, parts in [*((message.role, message.parts) for message in history), ("ASSISTANT", reply)]:
        for part in parts:
            if isinstance(part, ToolCallPart | CommandPart):
                yield from (as_text(part.result), part.text)
            elif role == "USER" and isinstance(part, TextPart | NativeFile) and not _is_from_teammate(part.text):
                yield part.text


def _is_from_teammate(text: str) -> bool:
    return isinstance(text, Labelled) and text.startswith("<label:teammate ")


def without_forged_labels(messages: list[HistoryMessage]) -> list[HistoryMessage]:
    """Escapes the tags that stand in plain text or in a tool's result."""
    return [_message_without_forgeries(message) for message in messages]


def _message_without_forgeries(message: HistoryMessage) -> HistoryMessage:
    text = "".join(map(_plain_text, message.parts))
    if (text.isascii() and "<" not in text) or not _TAG_START.search(text):  # the first test is many times quicker
        return message
    parts = [_with_escapes(part, _TAG_START) for part in message.parts]
    if _TAG_START.search("".join(map(_plain_text, parts))):  # a tag is spread over several parts
        parts = [_with_escapes(part, re.compile(_BRACKET)) for part in parts]
    return replace(message, parts=parts)


def _plain_text(part: Part) -> str:
    text = part.text if isinstance(part, TextPart) else as_text(part.result) if isinstance(part, ToolCallPart) else ""
    return "" if isinstance(text, Labelled) else text


def _with_escapes(part: Part, brackets: re.Pattern[str]) -> Part:
    text, count = brackets.subn("&lt;", _plain_text(part))
    if count and isinstance(part, ToolCallPart):
        return replace(part, result=text)
    return replace(part, text=text) if count and isinstance(part, TextPart) else part
