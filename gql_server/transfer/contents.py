"""Finds which lines of a file make up each conversation."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from gql_server.transfer.lines import BadLine, Line, LineReader, storage_fault
from gql_server.transfer.report import Progress
from gql_server.values import Json, fingerprint

Shape = Literal["session", "record", "end", "conversation", "message", "unknown"]

# Either one names the conversation of a message that has a line to itself.
CONVERSATION_KEYS = ("conversation_id", "session_id")
_BYTES_PER_TURN = 256 * 1024


def shape_of(value: Json) -> Shape:
    match value:
        case {"type": "session"}:
            return "session"
        case {"type": "end"}:
            return "end"
        case {"type": "run" | "interrupt"} | {"type": "message", "parts": _}:
            return "record"
        case {"messages": _} | [{"role": _}, *_]:
            return "conversation"
        case {"role": _}:
            return "message"
    return "unknown"


class Contents:
    """Kept in a scratch database, so that memory does not grow with the file.

    A conversation is known by the number of its first line.
    """

    def __init__(self, reader: LineReader, scratch: sqlite3.Connection, progress: Progress) -> None:
        self._progress = progress
        self._reader = reader
        self._scratch = scratch
        self._unbroken_bytes = 0
        scratch.executescript(
            """
            CREATE TABLE lines (
                conversation, number, offset, size, shape, PRIMARY KEY (conversation, number)
            ) WITHOUT ROWID;
            CREATE TABLE names (name PRIMARY KEY, conversation) WITHOUT ROWID;
            CREATE TABLE repeats (digest PRIMARY KEY, count) WITHOUT ROWID;
            """
        )

    async def survey(self) -> None:
        """An unreadable line joins each conversation that it may belong to, so that none is imported in part."""
        current, previous = 0, "end"
        unreadable: Line | None = None
        for line in self._reader.scan():
            try:
                value = await self._parse(line)
            except BadLine:
                value = None
            shape = shape_of(value)
            in_session = previous in ("session", "record")
            if shape == "message" and in_session:
                shape = "record"
            if shape == "unknown":
                if not in_session and previous != "message":
                    current, previous = line.number, shape
                unreadable = line
                self._add(current, line, shape)
                continue

            if shape == "message":
                name = next((value[key] for key in CONVERSATION_KEYS if value.get(key) is not None), None)
                current = self._named(name, current if previous == "unknown" else line.number)
                if unreadable:
                    self._add(current, unreadable, "unknown")
            elif shape in ("session", "conversation") or not (in_session or previous == "unknown"):
                current = line.number
            self._add(current, line, shape)
            previous, unreadable = shape, None

    def size(self, conversation: int) -> int:
        sql = "SELECT sum(size) FROM lines WHERE conversation = ?"
        return int(self._scratch.execute(sql, (conversation,)).fetchone()[0])

    def conversations(self) -> Iterator[int]:
        return (number for (number,) in self._scratch.execute("SELECT DISTINCT conversation FROM lines ORDER BY 1"))

    def is_own_format(self, conversation: int) -> bool:
        sql = "SELECT shape FROM lines WHERE conversation = ? ORDER BY number LIMIT 1"
        return self._scratch.execute(sql, (conversation,)).fetchone()[0] in ("session", "record", "end")

    async def read(self, conversation: int, *, as_progress: bool = True) -> AsyncIterator[tuple[Line, Json]]:
        sql = "SELECT number, offset, size FROM lines WHERE conversation = ? ORDER BY number"
        for row in self._scratch.execute(sql, (conversation,)):
            line = Line(*row)
            yield line, await self._parse(line)
            if as_progress:
                self._progress.bytes += line.size

    def occurrence(self, digest: str) -> int:
        """1 for the first conversation with this content, 2 for the next."""
        self._scratch.execute(
            "INSERT INTO repeats VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET count = count + 1", (digest,)
        )
        return int(self._scratch.execute("SELECT count FROM repeats WHERE digest = ?", (digest,)).fetchone()[0])

    async def _parse(self, line: Line) -> Json:
        self._unbroken_bytes += line.size + 100
        if self._unbroken_bytes > _BYTES_PER_TURN:
            self._unbroken_bytes = 0
            await asyncio.sleep(0)  # the server has other callers
        return self._reader.parse(line)

    def _add(self, conversation: int, line: Line, shape: Shape) -> None:
        self._scratch.execute(
            "INSERT OR IGNORE INTO lines VALUES (?, ?, ?, ?, ?)",
            (conversation, line.number, line.offset, line.size, shape),
        )

    def _named(self, name: Json, if_new: int) -> int:
        # A name that is nested too deep to print is refused when its line is read.
        key = fingerprint("" if isinstance(name, dict | list) and storage_fault(name) else str(name))
        self._scratch.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", (key, if_new))
        return int(self._scratch.execute("SELECT conversation FROM names WHERE name = ?", (key,)).fetchone()[0])
