"""Tenants that this database does not serve, because `tenants move` is moving them or has moved them elsewhere."""

from typing import TYPE_CHECKING

from gql_server.base.errors import Unavailable
from gql_server.base.sandboxes import real_tenant_sql

if TYPE_CHECKING:
    from gql_server.storage.db.database import Reader

# Each process that serves the API reads the list this often.
AWAY_POLL_SECONDS = 1
# The advisory lock that a move holds. Purges rest meanwhile, so that they don't change what is being copied.
MOVE_LOCK = "hashtextextended('tenants move', 0)"

_AWAY = "SELECT tenant FROM tenant_moves WHERE state <> 'ARRIVED'"


class TenantAway(Unavailable):
    def __init__(self) -> None:
        super().__init__("This tenant is moving, or has moved, to another database. Try again shortly.")


def is_here_sql(tenant: str) -> str:
    """Gives the condition by which work across tenants leaves out those that are away."""
    return f"{real_tenant_sql(tenant)} NOT IN ({_AWAY})"


async def away_tenants(db: "Reader") -> frozenset[str]:
    return frozenset(tenant for (tenant,) in await db.fetch(_AWAY))


async def is_key_of_moved_tenant(db: "Reader", key_hash: str) -> bool:
    return bool(await db.fetch("SELECT FROM tenant_moves WHERE state = 'LEFT' AND $1 = ANY (key_hashes)", key_hash))


async def is_move_under_way(db: "Reader") -> bool:
    return not await db.fetchval(f"SELECT pg_try_advisory_xact_lock_shared({MOVE_LOCK})")
