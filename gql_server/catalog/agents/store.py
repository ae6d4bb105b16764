"""Makes, edits and deletes agents. Each edit is a new version, and every version is kept."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import BadInput, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.checks import check_agent
from gql_server.catalog.agents.handles import claim_handle, free_handle, lock_roster
from gql_server.catalog.agents.listing import agents_by_id, versions_by_number
from gql_server.catalog.agents.rollouts import end_rollout, running_rollout
from gql_server.catalog.agents.rows import AGENT_VERSIONS, AGENTS, DEFAULT_AGENT_HANDLE, Agent
from gql_server.catalog.agents.teams import leave_teams
from gql_server.catalog.agents.versions import differences, next_version, settings_of
from gql_server.catalog.audit.changes import current_actor_name
from gql_server.storage.db.away import TenantAway, away_tenants
from gql_server.storage.db.database import Database, Reader, Transaction


async def ensure_tenant(db: Database, tenant: str, model: str) -> None:
    """Makes the tenant and its default agent, unless the tenant exists."""
    async with db.transaction() as tx:
        await create_tenant(tx, tenant, model)


async def create_tenant(tx: Transaction, tenant: str, model: str) -> bool:
    """Makes a tenant with its default agent. False if it exists. One that has moved away is not made anew."""
    if tenant in await away_tenants(tx):
        raise TenantAway
    if not await tx.fetch("INSERT INTO tenants (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id", tenant):
        return False
    await lock_roster(tx, tenant)
    now = database_time()
    agent = Agent(tenant, new_id(), DEFAULT_AGENT_HANDLE, "Assistant", model, now, now)
    await claim_handle(tx, tenant, agent.handle, agent.id)
    await put_agent(tx, agent)
    return True


async def get_agents(db: Reader, tenant: str, ids: Sequence[str]) -> list[Agent]:
    """Reads the agents that exist and are not deleted, in the order of `ids`."""
    found = await agents_by_id(db, Scope.admin(tenant), list(ids)) if ids else {}
    return [found[id] for id in ids if id in found]


async def create_agent(db: Database, config: Config, scope: Scope, values: dict[str, Any]) -> Agent:
    """Makes an agent. `values` are attributes of `Agent`, with at least its handle, name and model."""
    now = database_time()
    agent = Agent(tenant_id=scope.tenant, id=new_id(), created_at=now, updated_at=now, **values)
    check_agent(config, agent, values)
    async with db.transaction() as tx:
        await lock_references(tx, scope, values)
        await claim_handle(tx, scope.tenant, agent.handle, agent.id)
        await put_agent(tx, agent)
    return agent


async def update_agent(
    db: Database, config: Config, scope: Scope, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Agent:
    async with db.transaction() as tx:
        await lock_references(tx, scope, changes)
        stored = await existing_agent(tx, scope, id)
        agent = next_version(stored, changes, expected_version)
        if agent is not stored:
            await save_agent(tx, config, agent, differences(stored, changes))
    return agent


async def restore_agent(
    db: Database, config: Config, scope: Scope, id: str, version: int, expected_version: int | None = None
) -> Agent:
    """Saves an old version as the newest, without the subagents and knowledge bases that were deleted since."""
    async with db.transaction() as tx:
        await lock_roster(tx, scope.tenant)
        stored = await existing_agent(tx, scope, id)
        old = (await versions_by_number(tx, scope, [(id, version)])).get((id, version))
        if old is None or version < 0:
            raise BadInput(f"The agent has no version {version}. Its newest is {stored.version}.", field="version")
        # Clients address the agent by its present handle, and another may hold the old one by now.
        old = replace(await without_deleted(tx, old), handle=stored.handle)
        agent = next_version(stored, changes := differences(stored, settings_of(old)), expected_version)
        if changes:
            await save_agent(tx, config, agent, changes)
    return agent


async def save_agent(tx: Transaction, config: Config, agent: Agent, changed: Collection[str]) -> None:
    """Checks and stores an agent. The caller holds the roster's lock, and has checked what it refers to."""
    check_agent(config, agent, changed)
    await claim_handle(tx, agent.tenant_id, agent.handle, agent.id)
    await put_agent(tx, agent)


async def mark_deleted(tx: Transaction, scope: Scope, id: str) -> None:
    """Frees the agent's handle, and takes it out of teams and of other agents' subagents. Its runs are not ended."""
    await lock_roster(tx, scope.tenant)
    tx.put(AGENTS, replace(await existing_agent(tx, scope, id), deleted=True, updated_at=database_time()))
    await free_handle(tx, scope.tenant, id)
    await leave_teams(tx, scope, id)
    for caller in await AGENTS.read(tx, "tenant_id = $1 AND $2 = ANY (subagent_ids) AND NOT deleted", scope.tenant, id):
        await put_agent(
            tx, next_version(caller, {"subagent_ids": [other for other in caller.subagent_ids if other != id]})
        )


async def put_agent(tx: Transaction, agent: Agent) -> None:
    """Stores a new version, and makes it the live one."""
    await add_version(tx, agent)
    tx.put(AGENTS, agent)


async def add_version(tx: Transaction, agent: Agent) -> None:
    """Stores a new version, under a number that no rollout has used. It ends a rollout that is running."""
    if agent.version > 1:
        sql = "SELECT max(version) + 1 FROM agent_versions WHERE tenant_id = $1 AND id = $2"
        agent.version = await tx.fetchval(sql, agent.tenant_id, agent.id)
        if rollout := await running_rollout(tx, agent.tenant_id, agent.id):
            await end_rollout(tx, rollout, "ROLLED_BACK", f"Version {agent.version} was saved while it ran.")
    agent.saved_by = current_actor_name()
    tx.put(AGENT_VERSIONS, agent)


async def without_deleted(tx: Transaction, agent: Agent) -> Agent:
    """A stored version, without the subagents and knowledge bases that were deleted since."""
    return replace(
        agent,
        subagent_ids=[other.id for other in await get_agents(tx, agent.tenant_id, agent.subagent_ids)],
        knowledge_base_ids=await _existing_bases(tx, Scope.admin(agent.tenant_id), agent.knowledge_base_ids),
    )


async def existing_agent(tx: Transaction, scope: Scope, id: str) -> Agent:
    if agents := await get_agents(tx, scope.tenant, [id]):
        return agents[0]
    raise NotFound("agent", field="id")


async def lock_references(tx: Transaction, scope: Scope, values: dict[str, Any]) -> None:
    await lock_roster(tx, scope.tenant)
    if (base_ids := values.get("knowledge_base_ids")) and base_ids != await _existing_bases(tx, scope, base_ids):
        raise NotFound("knowledge base", field="knowledgeBaseIds")
    subagent_ids = values.get("subagent_ids", [])
    if len(await get_agents(tx, scope.tenant, subagent_ids)) < len(subagent_ids):
        raise NotFound("agent", field="subagentIds")


async def _existing_bases(tx: Transaction, scope: Scope, ids: list[str]) -> list[str]:
    records = await tx.fetch("SELECT id FROM knowledge_bases WHERE tenant_id = $1 AND id = ANY ($2)", scope.tenant, ids)
    found = {id for (id,) in records}
    return [id for id in ids if id in found]
