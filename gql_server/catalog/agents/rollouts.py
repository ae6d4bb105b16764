"""Reads and ends rollouts. `publishing` starts them, and `serving` gives each owner their version."""

from gql_server.base.clock import database_time
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import ROLLOUTS, Rollout, RolloutStatus
from gql_server.storage.db.database import Reader, Transaction


async def rollouts_by_agent(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Rollout]:
    """Reads each agent's latest rollout. Only an admin is given any."""
    sql = f"SELECT {ROLLOUTS.columns} FROM rollouts WHERE tenant_id = $1 AND agent_id = ANY ($2)"
    records = await db.fetch(sql, scope.tenant, ids) if scope.is_admin else []
    return {rollout.agent_id: rollout for rollout in ROLLOUTS.load(records)}


async def running_rollout(db: Reader, tenant: str, agent_id: str) -> Rollout | None:
    rollout = (await rollouts_by_agent(db, Scope.admin(tenant), [agent_id])).get(agent_id)
    return rollout if rollout and rollout.status == "RUNNING" else None


async def end_rollout(tx: Transaction, rollout: Rollout, status: RolloutStatus, reason: str | None = None) -> None:
    """Ends a rollout. The caller holds the roster's lock."""
    rollout.status, rollout.reason, rollout.ended_at = status, reason, database_time()
    tx.put(ROLLOUTS, rollout)
    sql = "DELETE FROM rollout_troubles WHERE tenant_id = $1 AND agent_id = $2"
    await tx.fetch(sql, rollout.tenant_id, rollout.agent_id)
