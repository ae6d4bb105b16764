"""An agent's draft: settings that answer only in test chats and experiments.

Each save is a row of `agent_versions` with a negative number, which never changes. So a run is pinned to one state
of a draft in the same way as to any version.
"""

from dataclasses import replace
from typing import Any

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import Conflict
from gql_server.base.scope import Scope
from gql_server.catalog.agents.checks import check_agent
from gql_server.catalog.agents.handles import check_handle, lock_roster
from gql_server.catalog.agents.rows import AGENT_VERSIONS, DRAFTS, Agent, Draft
from gql_server.catalog.agents.store import existing_agent, lock_references
from gql_server.catalog.agents.versions import differences, settings_of
from gql_server.catalog.audit.changes import current_actor_name
from gql_server.storage.db.database import Database, Reader, Transaction


async def drafts_by_agent(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Agent]:
    """The latest state of each draft. Only an admin is given any."""
    sql = f"""SELECT {AGENT_VERSIONS.columns} FROM agent_drafts drafts JOIN agent_versions
    ON (agent_versions.tenant_id, id, agent_versions.version) = (drafts.tenant_id, agent_id, drafts.version)
    WHERE drafts.tenant_id = $1 AND agent_id = ANY ($2)"""
    records = await db.fetch(sql, scope.tenant, ids) if scope.is_admin else []
    return {draft.id: draft for draft in AGENT_VERSIONS.load(records)}


async def draft_of(db: Reader, agent: Agent) -> Agent | None:
    return (await drafts_by_agent(db, Scope.admin(agent.tenant_id), [agent.id])).get(agent.id)


async def base_version_of(db: Reader, agent: Agent) -> int | None:
    """The live version from which the agent's draft was begun."""
    sql = "SELECT base_version FROM agent_drafts WHERE tenant_id = $1 AND agent_id = $2"
    version: int | None = await db.fetchval(sql, agent.tenant_id, agent.id)
    return version


async def save_draft(
    db: Database, config: Config, scope: Scope, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Agent:
    """Edits the draft, which begins as a copy of the live version. Returns the live version."""
    async with db.transaction() as tx:
        await lock_references(tx, scope, changes)
        live = await existing_agent(tx, scope, id)
        draft = await draft_of(tx, live)
        if expected_version not in (None, live.version, (draft or live).version):
            raise Conflict(
                f"Neither the agent nor its draft is at version {expected_version}. Read it again, and redo the edit.",
                field="expectedVersion",
            )
        if draft is None or differences(draft, changes):
            base_version = await base_version_of(tx, live) or live.version
            await put_draft(tx, config, live, replace(draft or live, **changes), base_version)
    return live


async def put_draft(tx: Transaction, config: Config, live: Agent, wanted: Agent, base_version: int) -> Agent:
    """Stores these settings as the draft's next state, and returns that. The caller holds the roster's lock."""
    check_agent(config, wanted, differences(live, settings_of(wanted)))
    await check_handle(tx, live.tenant_id, wanted.handle, live.id)
    sql = "SELECT least(min(version), 0) - 1 FROM agent_versions WHERE tenant_id = $1 AND id = $2"
    version = await tx.fetchval(sql, live.tenant_id, live.id)
    draft = replace(wanted, version=version, updated_at=database_time(), saved_by=current_actor_name())
    tx.put(AGENT_VERSIONS, draft)
    tx.put(DRAFTS, Draft(live.tenant_id, live.id, version, base_version))
    return draft


async def discard_draft(db: Database, scope: Scope, id: str) -> Agent:
    async with db.transaction() as tx:
        await lock_roster(tx, scope.tenant)
        await remove_draft(tx, live := await existing_agent(tx, scope, id))
    return live


async def remove_draft(tx: Transaction, agent: Agent) -> None:
    """Deletes an agent's draft. Its states stay, for the runs that used them."""
    await tx.fetch("DELETE FROM agent_drafts WHERE tenant_id = $1 AND agent_id = $2", agent.tenant_id, agent.id)
