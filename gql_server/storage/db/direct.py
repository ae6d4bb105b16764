"""A connection straight to Postgres, which keeps its statements prepared."""

from typing import TYPE_CHECKING, Any

import asyncpg

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection

# Postgres keeps about 60 bytes of plan for each character.
_LONG_STATEMENT, _MOST_CHARACTERS = 2_000, 500_000


class DirectConnection(_Connection):
    """asyncpg bounds only the number of statements. Callers' selections make long ones, so this bounds their size."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._long_statements: set[str] = set()

    async def _get_statement(self, query: str, *args: Any, **options: Any) -> Any:
        if len(query) > _LONG_STATEMENT and query not in self._long_statements:
            if sum(map(len, self._long_statements)) > _MOST_CHARACTERS:
                self._long_statements.clear()
                await self.reload_schema_state()  # which closes all prepared statements
            self._long_statements.add(query)
        return await super()._get_statement(query, *args, **options)  # type: ignore[misc]
