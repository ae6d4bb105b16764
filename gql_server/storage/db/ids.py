"""Ids that a client makes. They are unique in a tenant across all types, which no one constraint can say."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from gql_server.base.errors import Conflict
from gql_server.base.values import new_id
from gql_server.storage.db.database import Transaction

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
    "cases",
    "experiments",
)


def _is_taken(tenant: str, id: str) -> str:
    """A condition, from the SQL of a tenant and an id. OFFSET keeps the planner from hashing a whole table."""
    return " OR ".join(
        [f"EXISTS (SELECT FROM {table} WHERE tenant_id = {tenant} AND id = {id} OFFSET 0)" for table in NODE_TABLES]
        # A deleted session's id is taken for as long as its last event is kept.
        + [f"EXISTS (SELECT FROM events WHERE tenant_id = {tenant} AND session_id = {id} OFFSET 0)"]
    )


async def reserve_id(tx: Transaction, tenant: str, id: str) -> bool:
    """Keeps an id free until the commit, and is False if it is taken. Call it before locking any row."""
    await tx.lock("id", tenant, id)
    return not await tx.fetchval(f"SELECT {_is_taken('$1', '$2')}", tenant, id)


async def claim_id(tx: Transaction, tenant: str, wanted: str | None) -> str:
    """The id for a new object: the one that the client made, or else a new one. Call it before locking any row."""
    if wanted and not await reserve_id(tx, tenant, wanted):
        raise Conflict("This id is taken. If this request is a repeat, the first one was carried out.", field="id")
    return wanted or new_id()


async def reserve_free_ids(tx: Transaction, ids: list[tuple[str, str]]) -> set[tuple[str, str]]:
    """Reserves many ids, each with its tenant. It waits for no lock, and returns those that it got."""
    if not ids:
        return set()
    asked = "FROM unnest($1::text[], $2::text[]) asked (tenant, wanted)"
    # The same key as `Transaction.lock` makes.
    key = "hashtextextended(concat_ws(E'\\n', 'id', tenant, wanted), 0)"
    locked = await tx.fetch(f"SELECT * {asked} WHERE pg_try_advisory_xact_lock({key})", *zip(*ids, strict=True))
    if not locked:
        return set()
    sql = f"SELECT * {asked} WHERE NOT ({_is_taken('tenant', 'wanted::uuid')})"
    return {(tenant, id) for tenant, id in await tx.fetch(sql, *zip(*locked, strict=True))}


def id_conflict() -> Conflict:
    return Conflict("This id was already used with other input. Make a new id.", field="id")


@asynccontextmanager
async def reporting_id_conflict() -> AsyncIterator[None]:
    """Turns a clash of message ids at the commit into CONFLICT. An import reserves none, so a trigger guards them."""
    try:
        yield
    except asyncpg.UniqueViolationError as error:
        if getattr(error, "constraint_name", None) == "messages_keep_their_input":
            raise id_conflict() from None
        raise
