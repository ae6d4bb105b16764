"""Ids that a client makes. They are unique in a tenant across all types, which no one constraint can say."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from gql_server.db.database import Database, Transaction
from gql_server.errors import Conflict

NODE_TABLES = (
    "messages",
    "sessions",
    "runs",
    "interrupts",
    "agents",
    "teams",
    "knowledge_bases",
    "documents",
    "jobs",
    "schedules",
    "files",
    "memories",
)

_IS_TAKEN = "SELECT " + " OR ".join(
    [f"EXISTS (SELECT FROM {table} WHERE tenant_id = $1 AND id = $2)" for table in NODE_TABLES]
    # A deleted session's id is taken for as long as its last event is kept.
    + ["EXISTS (SELECT FROM events WHERE tenant_id = $1 AND session_id = $2)"]
)


async def reserve_id(tx: Transaction, tenant: str, id: str) -> bool:
    """True if the id is free; it then stays so until the commit. Call it before locking any row."""
    await tx.lock("id", tenant, id)
    return not await tx.fetchval(_IS_TAKEN, tenant, id)


def id_conflict() -> Conflict:
    return Conflict("This id was already used with other input. Make a new id.", field="id")


@asynccontextmanager
async def storing_message(db: Database) -> AsyncIterator[Transaction]:
    """The transaction for a client's new message. An import reserves no ids, so a trigger guards its rows."""
    try:
        async with db.transaction() as tx:
            yield tx
    except asyncpg.UniqueViolationError as error:
        if getattr(error, "constraint_name", None) == "messages_keep_their_input":
            raise id_conflict() from None
        raise
