"""The names that `@handle` addresses. Agents and teams share them, whatever the letter case."""

import re

from gql_server.base.errors import BadInput, Conflict
from gql_server.storage.db.database import Reader, Transaction

HANDLE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


async def lock_roster(tx: Transaction, tenant: str) -> None:
    """Locks the tenant's agents and teams for a write, so that handles and references stay true until its commit."""
    await tx.lock("roster", tenant)


async def holder_of(db: Reader, tenant: str, handle: str) -> str | None:
    """The id of the agent or team with this handle."""
    if not HANDLE.fullmatch(handle):
        return None
    holder_id: str | None = await db.fetchval(
        "SELECT holder_id FROM handles WHERE tenant_id = $1 AND handle = $2", tenant, handle.lower()
    )
    return holder_id


async def check_handle(tx: Transaction, tenant: str, handle: str, holder_id: str) -> None:
    """Refuses a handle that is malformed, or another's."""
    if not HANDLE.fullmatch(handle):
        raise BadInput(
            "handle must be 1 to 64 letters (A to Z), digits, - or _, and begin with a letter or a digit.",
            field="handle",
        )
    if await holder_of(tx, tenant, handle) not in (None, holder_id):
        raise Conflict(f"An agent or a team already has the handle {handle}. Choose another.", field="handle")


async def claim_handle(tx: Transaction, tenant: str, handle: str, holder_id: str) -> None:
    """Gives an agent or a team the handle, and frees its earlier one."""
    await check_handle(tx, tenant, handle, holder_id)
    await tx.fetch(
        """INSERT INTO handles (tenant_id, handle, holder_id) VALUES ($1, $2, $3)
           ON CONFLICT (tenant_id, holder_id) DO UPDATE SET handle = EXCLUDED.handle""",
        tenant,
        handle.lower(),
        holder_id,
    )


async def free_handle(tx: Transaction, tenant: str, holder_id: str) -> None:
    await tx.fetch("DELETE FROM handles WHERE tenant_id = $1 AND holder_id = $2", tenant, holder_id)
