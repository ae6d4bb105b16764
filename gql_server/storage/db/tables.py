"""Dataclasses that stand for rows."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import orjson

from gql_server.base.large_json import dump_large
from gql_server.base.pacing import distinct, paced
from gql_server.storage.db.where import Where

if TYPE_CHECKING:
    from gql_server.storage.db.database import Reader

Row = TypeVar("Row")

# Field metadata for an attribute that is no column. Such fields come last.
NOT_STORED = {"stored": False}
# Text of more characters is encoded in slices.
_LONG_TEXT = 1024 * 1024


class Table(Generic[Row]):
    """Ties a dataclass to the table with the same columns."""

    def __init__(
        self,
        name: str,
        row_type: type[Row],
        *,
        key: tuple[str, ...] = ("tenant_id", "id"),
        append_only: bool = False,
        derived: dict[str, Callable[[Row], Any]] | None = None,
        derived_sets: dict[str, Callable[[Row], Iterable[str]]] | None = None,
    ) -> None:
        """Derived columns are computed whenever the row is written. A set is slow to make, and null if empty."""
        self.name = name
        self.row_type = row_type
        self.key_of = attrgetter(*key)
        self._derived = derived or {}
        self._derived_sets = derived_sets or {}
        self.stored = [field.name for field in fields(row_type) if field.metadata.get("stored", True)]  # type: ignore[arg-type]
        self._values_of = attrgetter(*self.stored)
        self.columns = ", ".join(f"{name}.{column}" for column in self.stored)

        written = list(dict.fromkeys([*self.stored, *self._derived, *self._derived_sets]))
        changes = ", ".join(f"{column} = EXCLUDED.{column}" for column in written if column not in key)
        self._written = ", ".join(written)
        self._on_conflict = "" if append_only else f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"

    def load(self, records: Iterable[Iterable[Any]]) -> list[Row]:
        """Rows from the records of `SELECT {table.columns}`."""
        return [self.row_type(*record) for record in records]

    async def read(self, db: "Reader", condition: str, *args: Any) -> list[Row]:
        """Reads the rows that meet the condition, which may end in an order, a limit or a lock."""
        return self.load(await db.fetch(f"SELECT {self.columns} FROM {self.name} WHERE {condition}", *args))

    async def read_one(self, db: "Reader", condition: str, *args: Any) -> Row | None:
        return next(iter(await self.read(db, condition, *args)), None)

    async def by_id(self, db: "Reader", where: Where) -> dict[str, Row]:
        rows = await self.read(db, where.sql, *where.args)
        return dict(zip(map(attrgetter("id"), rows), rows, strict=True))

    def dump(self, row: Row) -> dict[str, Any]:
        """Gives a row's columns, without the derived sets."""
        values = dict(zip(self.stored, self._values_of(row), strict=True))
        for column, derive in self._derived.items():
            values[column] = derive(row)
        return values

    async def dump_all(self, rows: Iterable[Row]) -> list[dict[str, Any]]:
        """Gives the rows' columns, as `insert_sql` and `write_sql` take them."""
        dumped = []
        async for row in paced(rows):
            dumped.append(values := self.dump(row))
            for column, derive in self._derived_sets.items():
                values[column] = await distinct(derive(row)) or None
            for column, value in values.items():
                if type(value) is str and len(value) > _LONG_TEXT:
                    values[column] = orjson.Fragment(await dump_large(value, len(value)))
        return dumped

    def insert_sql(self, parameter: int) -> str:
        """Inserts the JSON array of dumped rows in that parameter. A column that they lack gets its default."""
        return (
            f"INSERT INTO {self.name} ({self._written}) SELECT {self._written} "
            f"FROM jsonb_populate_recordset(NULL::{self.name}, ${parameter})"
        )

    def write_sql(self, parameter: int) -> str:
        """Like `insert_sql`, but overwrites the rows that exist."""
        return f"{self.insert_sql(parameter)} {self._on_conflict}"
