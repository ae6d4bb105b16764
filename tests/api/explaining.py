"""A reader that tells how much work its last statement was."""

import json

from gql_server.storage.db.database import Database


def _rows_read(plan):
    own = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0) if "Scan" in plan["Node Type"] else 0
    is_of_rows = plan["Node Type"] != "Bitmap Index Scan"
    return max([own * plan["Actual Loops"] * is_of_rows, *map(_rows_read, plan.get("Plans", []))])


class Explaining:
    def __init__(self, db: Database):
        self.db = db

    async def fetch(self, sql, *args):
        """Sets `rows_read` to the most that any step of the plan read: the generic plan, which the server uses."""
        async with self.db.transaction() as tx:
            await tx.connection.execute(f"PREPARE explained AS {sql}")
            types = await tx.fetchval(
                "SELECT parameter_types::text[] FROM pg_prepared_statements WHERE name = 'explained'"
            )
            quoted = ", ".join(f"quote_literal(${number}::{type})" for number, type in enumerate(types, 1))
            literals = await tx.fetchval(f"SELECT concat_ws(', ', {quoted})", *args)
            [explained] = json.loads(await tx.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE explained({literals})"))
            await tx.connection.execute("DEALLOCATE explained")
        self.rows_read = _rows_read(explained["Plan"])
        return await self.db.fetch(sql, *args)
