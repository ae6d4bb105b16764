"""How the rows of a table are found by their ids, as a caller may see them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gql_server.base.scope import Scope
from gql_server.storage.db.database import Reader
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import Where

Row = TypeVar("Row")


@dataclass(frozen=True, eq=False)
class Lookup(Generic[Row]):
    """Call it to read whole rows. A statement that writes JSON is made from its parts."""

    table: Table[Row]
    visible: Callable[[Scope], Where]
    # The column that names the session which a row is in. Such a table also has an `owner`.
    session: str | None = None
    # In place of the table's own.
    columns: str | None = None
    load: Callable[[list[Any]], list[Row]] | None = None

    async def __call__(self, db: Reader, scope: Scope, ids: list[str]) -> dict[str, Row]:
        table = self.table
        where = self.visible(scope).among(f"{table.name}.id", ids)
        sql = f"SELECT {self.columns or table.columns} FROM {table.name} WHERE {where.sql}"
        rows: list[Any] = (self.load or table.load)(await db.fetch(sql, *where.args))
        return {row.id: row for row in rows}
