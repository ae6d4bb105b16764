"""Publishes a draft, to all owners or to a share of them; widens that share; and takes it back."""

from dataclasses import replace

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import BadInput, Conflict
from gql_server.base.scope import Scope
from gql_server.catalog.agents.checks import check_agent
from gql_server.catalog.agents.drafts import base_version_of, draft_of, remove_draft
from gql_server.catalog.agents.handles import check_handle, claim_handle, lock_roster
from gql_server.catalog.agents.listing import versions_by_number
from gql_server.catalog.agents.rollouts import end_rollout, rollouts_by_agent, running_rollout
from gql_server.catalog.agents.rows import AGENTS, ROLLOUTS, Agent, Rollout
from gql_server.catalog.agents.store import add_version, existing_agent, put_agent, save_agent, without_deleted
from gql_server.catalog.agents.versions import differences, next_version, settings_of
from gql_server.storage.db.database import Database, Transaction


async def publish_agent(
    db: Database, config: Config, scope: Scope, id: str, percent: int, version: int | None = None
) -> Agent:
    """Gives that share of owners the draft, or the running rollout's version. Returns the live version."""
    if not 1 <= percent <= 100:
        raise BadInput("percent must be from 1 to 100. To stop a rollout, use rollBackAgent.", field="percent")
    async with db.transaction() as tx:
        await lock_roster(tx, scope.tenant)
        live = await existing_agent(tx, scope, id)
        draft, latest = await draft_of(tx, live), (await rollouts_by_agent(tx, scope, [id])).get(id)
        rollout = latest if latest and latest.status == "RUNNING" else None
        if draft and rollout and version is None:
            raise Conflict(
                f"The agent has both a draft and a running rollout. Give version: {rollout.version} to widen the "
                f"rollout, or version: {draft.version} to replace it with the draft.",
                field="version",
            )
        if draft and version in (None, draft.version):
            return await _publish_draft(tx, config, live, draft, percent)
        if rollout and version in (None, rollout.version):
            return await _widen(tx, live, rollout, percent)
        if latest and latest.status == "ROLLED_BACK" and version in (None, latest.version):
            raise Conflict(f"Version {latest.version} was rolled back. {latest.reason} Save a new draft.", field="id")
        if version is None:
            raise Conflict("The agent has no draft. Save one with saveAgentDraft.", field="id")
        raise Conflict(f"Neither its draft nor its rollout is at version {version}. Read it again.", field="version")


async def _publish_draft(tx: Transaction, config: Config, live: Agent, draft: Agent, percent: int) -> Agent:
    if (base_version := await base_version_of(tx, live)) != live.version:
        raise Conflict(
            f"The draft was begun from version {base_version}, and the agent has since gone to version {live.version}. "
            "Publishing would undo that edit. Discard the draft, and save your changes again.",
            field="id",
        )
    await remove_draft(tx, live)
    changes = differences(live, settings_of(await without_deleted(tx, draft)))
    new = replace(live, **changes, version=live.version + 1, updated_at=database_time())
    if percent == 100:
        await save_agent(tx, config, new, changes)
        return new
    check_agent(config, new, changes)
    await check_handle(tx, live.tenant_id, new.handle, live.id)
    await add_version(tx, new)
    tx.put(ROLLOUTS, Rollout(live.tenant_id, live.id, new.version, live.version, percent, new.updated_at))
    return live


async def _widen(tx: Transaction, live: Agent, rollout: Rollout, percent: int) -> Agent:
    # The comparison of the two versions takes the present share as the most that any earlier turn had.
    if percent < rollout.percent:
        raise BadInput(
            f"The rollout is at {rollout.percent}%, and can only grow. To stop it, use rollBackAgent.", field="percent"
        )
    rollout.percent = percent
    tx.put(ROLLOUTS, rollout)
    if percent < 100:
        return live
    await end_rollout(tx, rollout, "COMPLETED")
    key = live.id, rollout.version
    new = (await versions_by_number(tx, Scope.admin(live.tenant_id), [key]))[key]
    await claim_handle(tx, live.tenant_id, new.handle, live.id)
    tx.put(AGENTS, new)
    if changes := differences(new, settings_of(await without_deleted(tx, new))):
        await put_agent(tx, new := next_version(new, changes))
    return new


async def roll_back_agent(db: Database, scope: Scope, id: str) -> Agent:
    async with db.transaction() as tx:
        await lock_roster(tx, scope.tenant)
        live = await existing_agent(tx, scope, id)
        if not (rollout := await running_rollout(tx, scope.tenant, id)):
            raise Conflict("The agent has no running rollout. To go back to a version, use restoreAgent.", field="id")
        await end_rollout(tx, rollout, "ROLLED_BACK", "An admin stopped it.")
    return live
