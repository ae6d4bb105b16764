"""The ids in the conversation that is being read, and the references among them."""

import sqlite3
from typing import Literal, NamedTuple

from gql_server.conversations.transfer.lines import BadLine

Kind = Literal["session", "run", "message", "part", "interrupt"]


class TreePosition(NamedTuple):
    """Where a run or a message hangs in its tree."""

    # A run's top-level run; the subagent's run that holds a message, if one does.
    within: str | None = None
    # A run's depth; a message's sequence number, if it has one.
    rank: int | None = None


class Ledger:
    """Kept in a scratch database, so that memory does not grow with the conversation."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._scratch = scratch
        scratch.executescript(
            """
            CREATE TABLE defined (id PRIMARY KEY, kind, line, within, rank) WITHOUT ROWID;
            CREATE TABLE expected (id, kind, line, field);
            """
        )

    def clear(self) -> None:
        self._scratch.execute("DELETE FROM defined")
        self._scratch.execute("DELETE FROM expected")

    def define(self, id: str, kind: Kind, line: int, within: str | None = None, rank: int | None = None) -> None:
        try:
            self._scratch.execute("INSERT INTO defined VALUES (?, ?, ?, ?, ?)", (id, kind, line, within, rank))
        except sqlite3.IntegrityError:
            [first] = self._scratch.execute("SELECT line FROM defined WHERE id = ?", (id,)).fetchone()
            raise BadLine(line, f"The id {id} is already used on line {first}.") from None

    def earlier(self, id: str, kind: Kind, line: int, field: str) -> TreePosition:
        row = self._scratch.execute("SELECT within, rank FROM defined WHERE id = ? AND kind = ?", (id, kind)).fetchone()
        if row is None:
            raise BadLine(line, f"{field} names no {kind} on an earlier line of this session.")
        return TreePosition(*row)

    def expect(self, id: str | None, kind: Kind, line: int, field: str) -> None:
        """A reference that may point to a later line."""
        if id is not None:
            self._scratch.execute("INSERT INTO expected VALUES (?, ?, ?, ?)", (id, kind, line, field))

    def check_expected(self) -> None:
        missing = self._scratch.execute(
            "SELECT line, field, kind FROM expected WHERE NOT EXISTS "
            "(SELECT 1 FROM defined WHERE defined.id = expected.id AND defined.kind = expected.kind) LIMIT 1"
        ).fetchone()
        if missing:
            line, field, kind = missing
            raise BadLine(line, f"{field} names no {kind} of this session.")
