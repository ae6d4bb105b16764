"""A connection through a transaction-mode pooler."""

from typing import TYPE_CHECKING, Any

import asyncpg

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection


class PooledConnection(_Connection):
    async def _introspect_types(self, *args: Any) -> Any:
        """asyncpg turns JIT off before it looks up a type, because compiling that query takes seconds.

        Only a transaction makes the pooler send the setting and the query to the same server connection.
        """
        introspect = super()._introspect_types  # type: ignore[misc]
        if self.is_in_transaction():
            return await introspect(*args)
        # After a failure the transaction stays open, so the pool discards the connection.
        await self.execute("BEGIN")
        found = await introspect(*args)
        await self.execute("COMMIT")
        return found
