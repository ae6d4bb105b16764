"""Finds which lines of a file make up each conversation."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Literal

from gql_server.base.values import Json, fingerprint
from gql_server.conversations.transfer.lines import KINDS, BadLine, Line, LineReader, storage_fault
from gql_server.conversations.transfer.report import Notice, Progress

# Of our own format, of OpenAI's, of other products, and of none.
Shape = Literal[
    "session", "record", "end", "conversation", "message", "chatgpt", "claude", "sharegpt", "nexus", "unknown"
]

# Either one names the conversation of a message that has a line to itself.
CONVERSATION_KEYS = ("conversation_id", "session_id")
_BYTES_PER_TURN = 256 * 1024
_LINES_PER_SCAN = 1_000
_LINE = ", ".join(Line._fields)


def shape_of(value: Json) -> Shape:
    match value:
        case {"type": "session"}:
            return "session"
        case {"type": "end"}:
            return "end"
        case {"type": "file" | "run" | "interrupt"} | {"type": "message", "parts": _}:
            return "record"
        case {"messages": _} | [{"role": _}, *_]:
            return "conversation"
        case {"role": _}:
            return "message"
        case {"mapping": _}:
            return "chatgpt"
        case {"chat_messages": _}:
            return "claude"
        case {"conversations": [] | [{"from": _} | {"role": _}, *_]} | {"items": [{"from": _}, *_]}:
            return "sharegpt"
        case {"type": "metadata", "data": {"id": str()}} | {"type": str(), "conversationId": str()}:
            return "nexus"
    return "unknown"


def _name_of(value: Json, shape: Shape, line: Line) -> Json:
    """What the lines of one conversation have in common, where they may be mixed with those of others."""
    if shape == "nexus":
        return ["nexus", value["data"]["id"] if "conversationId" not in value else value["conversationId"]]
    return next((value[key] for key in CONVERSATION_KEYS if value.get(key) is not None), ["document", line.document])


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
            f"""
            CREATE TABLE lines (conversation, {_LINE}, shape, PRIMARY KEY (conversation, number)) WITHOUT ROWID;
            CREATE TABLE names (name PRIMARY KEY, conversation) WITHOUT ROWID;
            CREATE TABLE repeats (digest PRIMARY KEY, count) WITHOUT ROWID;
            """
        )

    async def survey(self) -> None:
        """An unreadable line joins each conversation that it may belong to, so that none is imported in part."""
        current, previous = 0, "end"
        unreadable: Line | None = None
        document = 0
        async for line in self._scan():
            if line.document != document:
                document, previous, unreadable = line.document, "end", None
            try:
                value = await self._parse(line)
            except BadLine:
                value = None
            shape = shape_of(value)
            in_session = previous in ("session", "record")
            if shape == "message" and in_session:
                shape = "record"
            if shape == "unknown":
                if not in_session and previous not in ("message", "nexus"):
                    current, previous = line.number, shape
                unreadable = line
                self._add(current, line, shape)
                continue

            if shape in ("message", "nexus"):
                current = self._named(_name_of(value, shape, line), current if previous == "unknown" else line.number)
                if unreadable:
                    self._add(current, unreadable, "unknown")
            elif shape not in ("record", "end") or not (in_session or previous == "unknown"):
                current = line.number
            self._add(current, line, shape)
            previous, unreadable = shape, None
        await self._refuse_unknown_kind()

    def notice(self, conversation: int, notice: Notice) -> Notice:
        """The same, with its place told as the reader of the file would."""
        sql = f"SELECT {_LINE} FROM lines WHERE conversation = ? AND number = ?"
        line = Line(*self._scratch.execute(sql, (conversation, notice.line)).fetchone())
        return Notice(notice.type, line.in_document, self._reader.label(line) + notice.message)

    def size(self, conversation: int) -> int:
        sql = "SELECT sum(size) FROM lines WHERE conversation = ?"
        return int(self._scratch.execute(sql, (conversation,)).fetchone()[0])

    def conversations(self) -> Iterator[int]:
        return (number for (number,) in self._scratch.execute("SELECT DISTINCT conversation FROM lines ORDER BY 1"))

    def shape(self, conversation: int) -> Shape:
        """That of its first line."""
        sql = "SELECT shape FROM lines WHERE conversation = ? ORDER BY number LIMIT 1"
        shape: Shape = self._scratch.execute(sql, (conversation,)).fetchone()[0]
        return shape

    async def read(self, conversation: int, *, as_progress: bool = True) -> AsyncIterator[tuple[Line, Json]]:
        sql = f"SELECT {_LINE} FROM lines WHERE conversation = ? ORDER BY number"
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

    async def _scan(self) -> AsyncIterator[Line]:
        lines = self._reader.scan()
        while some := await asyncio.to_thread(list, islice(lines, _LINES_PER_SCAN)):
            for line in some:
                yield line

    async def _refuse_unknown_kind(self) -> None:
        """One error for the whole file, where no line of it is of a kind that we read."""
        if self._scratch.execute("SELECT 1 FROM lines WHERE shape <> 'unknown' LIMIT 1").fetchone():
            return
        if row := self._scratch.execute(f"SELECT {_LINE} FROM lines ORDER BY conversation, number LIMIT 1").fetchone():
            first, cause = Line(*row), ""
            try:
                await self._parse(first)
            except BadLine as bad:
                cause = f" {self._reader.label(first)}{bad.cause}"
            raise BadLine(first.in_document, f"No conversation was found in the file. {KINDS}{cause}")
        raise BadLine(1, "The file is empty, so nothing was imported.")

    async def _parse(self, line: Line) -> Json:
        self._unbroken_bytes += line.size + 100
        if self._unbroken_bytes > _BYTES_PER_TURN:
            self._unbroken_bytes = 0
            await asyncio.sleep(0)  # the server has other callers
        return await self._reader.parse_paced(line)

    def _add(self, conversation: int, line: Line, shape: Shape) -> None:
        self._scratch.execute(
            "INSERT OR IGNORE INTO lines VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (conversation, *line, shape)
        )

    def _named(self, name: Json, if_new: int) -> int:
        # A name that is nested too deep to print is refused when its line is read.
        key = fingerprint("" if isinstance(name, dict | list) and storage_fault(name) else str(name))
        self._scratch.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", (key, if_new))
        return int(self._scratch.execute("SELECT conversation FROM names WHERE name = ?", (key,)).fetchone()[0])
