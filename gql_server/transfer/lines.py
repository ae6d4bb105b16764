"""The lines of a JSONL file, and what is wrong with them."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from gql_server.values import Json

Model = TypeVar("Model", bound=BaseModel)

# Above what the server stores from a model or a tool, so that every export can be read.
DEEPEST_JSON = 128
_SKIPPED_AT_ONCE = 1 << 20


class BadLine(Exception):
    """The line's conversation cannot be imported."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    offset: int
    size: int


def quoted(text: str) -> str:
    """The file's own words in a report: short, and without control characters."""
    return repr(text[:60])


class LineReader:
    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file = file
        self._limit = limit

    def scan(self) -> Iterator[Line]:
        """Those that are not blank."""
        number = offset = 0
        while True:
            self._file.seek(offset)
            size, blank = 0, True
            while piece := self._file.readline(_SKIPPED_AT_ONCE):
                size += len(piece)
                blank = blank and not piece.removeprefix(codecs.BOM_UTF8).strip()
                if piece.endswith(b"\n"):
                    break
            if not size:
                return
            number += 1
            if not blank:
                yield Line(number, offset, size)
            offset += size

    def parse(self, line: Line) -> Json:
        if line.size > self._limit:
            raise BadLine(
                line.number,
                f"The line is longer than limits.import_line_bytes ({self._limit:,}). Write one message a line.",
            )
        self._file.seek(line.offset)
        try:
            return orjson.loads(self._file.read(line.size).decode("utf-8-sig").rstrip())
        except UnicodeDecodeError:
            raise BadLine(line.number, "The line is not UTF-8 text. Save the file as UTF-8, uncompressed.") from None
        except orjson.JSONDecodeError as error:
            raise BadLine(
                line.number,
                f"The line is not JSON: {error.msg}, at column {error.pos + 1}. "
                "The file must be UTF-8, with one whole JSON object on each line, ended by LF or CRLF.",
            ) from None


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
    """`path` says where in the line the value stands."""
    if fault := storage_fault(value):
        raise BadLine(line, f"{path or 'The line'} {fault}.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(filter(None, [path, *map(str, first["loc"])]))
        cause = "Input should be a JSON object" if first["type"] == "model_type" else first["msg"][:300]
        raise BadLine(line, f"{place or 'The line'}: {cause}.") from None
