"""Reads and writes JSON of many megabytes in slices. The JSON library does the work, on one piece at a time.

The streaming parser ijson will not do: it turns half of a surrogate pair into "?", and refuses integers beyond 64 bits.
"""

import asyncio
import codecs
from collections.abc import Callable, Iterator

import orjson
import regex

from gql_server.base.pacing import paced
from gql_server.base.values import Json

# Up to this many bytes, one call of the library is short enough.
LARGE = 128 * 1024
_FIRST_PIECE, _PIECE = 256, 16 * 1024

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NESTED = rb'(?<nested>[\[{](?:[^"\[\]{}]++|%b|(?&nested))*+[\]}])' % _STRING
_SPACE = rb"[ \t\r\n]*+"
# Items of an array or members of an object, each with its comma. Whether they are valid is the library's to say.
_MEMBERS = regex.compile(rb'(?s)(?:(?=%b[^,])(?:[^"\[\]{},]++|%b|%b)++,)*+' % (_SPACE, _STRING, _NESTED))
_START = regex.compile(rb'%b(\[%b\]|\{%b\}|[\[{"]|[\w.+-]++)' % (_SPACE, _SPACE, _SPACE))
_CHARACTERS = regex.compile(rb'(?s)(?:[^"\\]++|\\.)++')
_QUOTE = regex.compile(_SPACE + rb'(")')
_COLON = regex.compile(_SPACE + rb"(:)")
_COMMA_OR_END = {b"[": regex.compile(_SPACE + rb"([,\]])"), b"{": regex.compile(_SPACE + rb"([,}])")}
_END = regex.compile(_SPACE + rb"()\Z")


class _Reader:
    def __init__(self, data: bytes, loads: Callable[[bytes], Json]) -> None:
        self._data = data
        self._loads = loads
        self._place = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0

    def _match(self, pattern: "regex.Pattern[bytes]", window: int | None = None) -> "regex.Match[bytes] | None":
        """Keeps the interpreter's lock, which a busy thread would be slow to give back."""
        return pattern.match(self._data, self._place, window and self._place + window, concurrent=False)

    def take(self, pattern: "regex.Pattern[bytes]") -> bytes:
        if not (found := self._match(pattern)):
            raise ValueError(f"its syntax breaks at byte {self._place:,}")
        self._place = found.end()
        return found[1]

    async def rest_of_string(self) -> Json:
        """A piece at a time, because a match takes memory for each escape."""
        start = self._place - 1
        while found := self._match(_CHARACTERS, _PIECE + 1):
            self._place = found.end()
            await asyncio.sleep(0)
        self.take(_QUOTE)
        return self._loads(self._data[start : self._place])

    async def value(self) -> Json:
        if (opening := self.take(_START)) == b'"':
            return await self.rest_of_string()
        if opening not in _COMMA_OR_END:
            return self._loads(opening)
        container: Json = [] if opening == b"[" else {}
        closing, add = (b"]", container.extend) if opening == b"[" else (b"}", container.update)
        start = self._place
        while True:
            await asyncio.sleep(0)
            # A scan is wasted if the member does not fit. So it starts small, or each level of nesting would repeat it.
            window = min(_PIECE, _FIRST_PIECE + 2 * (self._place - start))
            members = self._match(_MEMBERS, window)
            if members and members[0]:
                add(self._loads(opening + members[0][:-1] + closing))
                self._place = members.end()
                continue
            # The last one, or one that is larger than the window.
            if opening == b"[":
                container.append(await self.value())
            else:
                self.take(_QUOTE)
                key = await self.rest_of_string()
                self.take(_COLON)
                container[key] = await self.value()
            if self.take(_COMMA_OR_END[opening]) == closing:
                return container


async def load_large(data: bytes, loads: Callable[[bytes], Json]) -> Json:
    """What `loads(data)` gives. Raises ValueError or RecursionError."""
    reader = _Reader(data, loads)
    value = await reader.value()
    reader.take(_END)
    return value


async def dump_large(value: Json, size: int, *, sort_keys: bool = False) -> bytes:
    """What `orjson.dumps` gives, for a value of about that size."""
    pieces = [piece async for piece in paced(_pieces(value, size, sort_keys))]
    # Unlike most calls into C, this one lets go of the interpreter's lock.
    return await asyncio.to_thread(b"".join, pieces)


def _pieces(value: Json, size: int, sort_keys: bool) -> Iterator[bytes]:
    if isinstance(value, str) and len(value) > LARGE:
        yield b'"'
        yield from (orjson.dumps(value[start : start + LARGE])[1:-1] for start in range(0, len(value), LARGE))
        yield b'"'
    elif size <= _PIECE or not isinstance(value, list | dict) or not value:
        yield orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield b"," if place else b"["
            yield from _pieces(item, size // len(value), sort_keys)
        yield b"]"
    else:
        for place, key in enumerate(sorted(value) if sort_keys else value):
            yield (b"," if place else b"{") + orjson.dumps(key) + b":"
            yield from _pieces(value[key], size, sort_keys)
        yield b"}"
