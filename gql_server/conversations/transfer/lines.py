"""The lines of a JSONL file, and what is wrong with them. Each item of a JSON array is read as if it were a line."""

import asyncio
import codecs
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from gql_server.base.large_json import LARGE, load_large
from gql_server.base.values import Json
from gql_server.conversations.transfer.json_items import find_items

Model = TypeVar("Model", bound=BaseModel)

# Above what the server stores from a model or a tool, so that every export can be read.
DEEPEST_JSON = 128
_SKIPPED_AT_ONCE = 1 << 20

KINDS = (
    "An import reads OpenAI chats, ShareGPT, the exports of ChatGPT, Claude and gql-server, and Nexus's event logs: "
    "as JSONL or JSON in UTF-8, zipped or not."
)


class BadLine(Exception):
    """The line's conversation cannot be imported."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause


class JsonDocument(NamedTuple):
    """The stretch of the file that one file of an archive fills. A file that is no archive is one, without a name."""

    name: str
    start: int
    end: int


class Line(NamedTuple):
    # Grows through all documents. In a plain JSONL file it is the same as `in_document`.
    number: int
    offset: int
    size: int
    document: int
    # The number that an editor shows.
    in_document: int
    # Its place among the document's items, from 1; 0 in JSONL.
    item: int


def quoted(text: str) -> str:
    """The file's own words in a report: short, and without control characters."""
    return repr(text[:60])


class LineReader:
    def __init__(self, file: IO[bytes], documents: list[JsonDocument], limit: int) -> None:
        self._file = file
        self._documents = documents
        self._limit = limit

    def scan(self) -> Iterator[Line]:
        """Finds the lines that are not blank."""
        last = 0
        for index in range(len(self._documents)):
            for line in (self._lines if self._is_jsonl(index) else self._items)(index, last):
                last = line.number
                yield line

    async def parse_paced(self, line: Line) -> Json:
        if LARGE < line.size <= self._limit:
            self._file.seek(line.offset)
            with suppress(ValueError, RecursionError):  # `parse` says what is wrong, and where
                return await load_large(await asyncio.to_thread(self._file.read, line.size), orjson.loads)
        return self.parse(line)

    def parse(self, line: Line) -> Json:
        subject = "item" if line.item else "line"
        if line.size > self._limit:
            advice = "Raise that limit" if line.item else "Write one message a line"
            raise BadLine(
                line.number, f"The {subject} is longer than limits.import_line_bytes ({self._limit:,}). {advice}."
            )
        if not line.size:
            raise BadLine(line.number, "The array has no end. Is the file cut short?")
        self._file.seek(line.offset)
        try:
            return orjson.loads(self._file.read(line.size).decode("utf-8-sig").rstrip())
        except UnicodeDecodeError:
            raise BadLine(line.number, f"The {subject} is not UTF-8 text. Save the file as UTF-8.") from None
        except orjson.JSONDecodeError as error:
            if line.item:
                cause = f"The item is not JSON: {error.msg}, at its line {error.lineno}, column {error.colno}."
            else:
                cause = (
                    f"The line is not JSON: {error.msg}, at column {error.pos + 1}. "
                    "JSONL must be UTF-8, with one whole JSON object on each line, ended by LF or CRLF."
                )
            raise BadLine(line.number, cause) from None

    def label(self, line: Line) -> str:
        """Starts a notice with what its line number does not tell. An export is often a single line."""
        name = self._documents[line.document].name
        places = [repr(name[-100:]) if name else "", f"item {line.item}" if line.item else ""]
        return f"In {', '.join(filter(None, places))}: " if any(places) else ""

    def _is_jsonl(self, index: int) -> bool:
        _, start, end = self._documents[index]
        item = next(find_items(self._file, start, end), None)
        if item is None:
            return False
        first = next(self._lines(index, 0))
        if not item.in_array and item.offset + item.size <= first.offset + first.size:
            return True
        try:
            value = self.parse(Line(0, item.offset, item.size, 0, 0, 0))
        except BadLine:
            return not item.in_array
        if not item.in_array:
            return False
        # A list of messages that fills the first line is one conversation of a JSONL file.
        self._file.seek(first.offset + max(0, first.size - 100))
        return (
            isinstance(value, dict) and "role" in value and self._file.read(min(first.size, 100)).rstrip()[-1:] == b"]"
        )

    def _items(self, index: int, before: int) -> Iterator[Line]:
        _, start, end = self._documents[index]
        for count, item in enumerate(find_items(self._file, start, end), 1):
            yield Line(before + count, item.offset, item.size, index, item.line, count)

    def _lines(self, index: int, before: int) -> Iterator[Line]:
        _, offset, end = self._documents[index]
        count = 0
        while self._file.seek(offset) < end:
            size, blank = 0, True
            while piece := self._file.readline(min(_SKIPPED_AT_ONCE, end - offset - size)):
                size += len(piece)
                blank = blank and not piece.removeprefix(codecs.BOM_UTF8).strip()
                if piece.endswith(b"\n"):
                    break
            if not size:
                return
            count += 1
            if not blank:
                yield Line(before + count, offset, size, index, count, 0)
            offset += size


def storage_fault(value: Json, depth: int = DEEPEST_JSON) -> str | None:
    if isinstance(value, str):
        return "holds the character U+0000, which cannot be stored" if "\x00" in value else None
    if isinstance(value, dict | list):
        if depth == 0:
            return f"is nested more than {DEEPEST_JSON} deep"
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            if fault := storage_fault(item, depth - 1):
                return fault
    return None


def validated(model: type[Model], value: Json, line: int, path: str = "") -> Model:
    """Parses a value as the model, or raises `BadLine`. `path` says where in the line the value stands."""
    if fault := storage_fault(value):
        raise BadLine(line, f"{path or 'The line'} {fault}.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(filter(None, [path, *map(str, first["loc"])]))
        cause = "Input should be a JSON object" if first["type"] == "model_type" else first["msg"][:300]
        raise BadLine(line, f"{place or 'The line'}: {cause}.") from None
