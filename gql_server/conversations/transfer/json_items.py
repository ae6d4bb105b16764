"""Finds where the items of a JSON array begin and end, without parsing or holding them.

A streaming parser would build an item before its size is known, and could not go on after a broken one.
"""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

_CHUNK_BYTES = 1 << 20
# Byte-order marks count as space, so that files can be joined.
_ITEM_START = re.compile(rb"[^\s,\xef\xbb\xbf]")
# Runs up to a bracket, or to a string that goes on in the next chunk.
_UNTIL_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"[^"]*+")*+')


class Item(NamedTuple):
    line: int
    offset: int
    # 0 where an array stops without its closing bracket.
    size: int
    in_array: bool


def _chunks(file: IO[bytes], offset: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Each with its offset. Escaped quotes are overwritten, so that each quote that is left opens or ends a string."""
    escaped = False
    while file.seek(offset) < end:
        if not (chunk := file.read(min(_CHUNK_BYTES, end - offset))):
            return
        chunk = (b"_" + chunk[1:] if escaped else chunk).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = chunk.endswith(b"\\")
        yield offset, chunk
        offset += len(chunk)


def find_items(file: IO[bytes], start: int, end: int) -> Iterator[Item]:
    """The items of each array at the top, and each other value there. Text between them is given as an item too."""
    line, first_line, depth = 1, 1, 0
    begun: int | None = None
    in_array = in_string = False
    for offset, chunk in _chunks(file, start, end):
        at = counted = 0
        while at < len(chunk):
            if in_string:
                if not (at := chunk.find(b'"', at) + 1):
                    break
                in_string = False
            elif begun is None:
                if not (found := _ITEM_START.search(chunk, at)):
                    break
                at = found.end()
                if found[0] == (b"]" if in_array else b"["):
                    in_array = not in_array
                    continue
                first_line = line = line + chunk.count(b"\n", counted, at)
                begun, counted, depth, in_string = offset + at - 1, at, int(found[0] in b"[{"), found[0] == b'"'
            else:
                skipped = _UNTIL_BRACKET.match(chunk, at)
                assert skipped
                at = skipped.end()
                if not (mark := chunk[at : at + 1]):
                    break
                in_string = mark == b'"'
                if in_string or depth:
                    at += 1
                    depth += (mark in b"[{") - (mark in b"]}")
                if not (in_string or depth):
                    yield Item(first_line, begun, offset + at - begun, in_array)
                    begun = None
        line += chunk.count(b"\n", counted)
    if begun is not None:
        yield Item(first_line, begun, end - begun, in_array)
    elif in_array:
        yield Item(line, end, 0, in_array)
