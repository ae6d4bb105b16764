"""Makes, edits and deletes teams."""

from typing import Any

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import BadInput, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.checks import check_description, check_name
from gql_server.catalog.agents.handles import claim_handle, free_handle, lock_roster
from gql_server.catalog.agents.listing import agents_by_id, teams_by_id
from gql_server.catalog.agents.rows import TEAMS, Team
from gql_server.catalog.agents.versions import next_version
from gql_server.storage.db.database import Database, Transaction


async def create_team(db: Database, config: Config, scope: Scope, values: dict[str, Any]) -> Team:
    """Makes a team. `values` are attributes of `Team`, with at least its handle, name, leader and members."""
    now = database_time()
    team = Team(tenant_id=scope.tenant, id=new_id(), created_at=now, updated_at=now, **values)
    async with db.transaction() as tx:
        await lock_roster(tx, scope.tenant)
        await save_team(tx, config, scope, team)
    return team


async def update_team(
    db: Database, config: Config, scope: Scope, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Team:
    async with db.transaction() as tx:
        team = next_version(await _lock_team(tx, scope, id), changes, expected_version)
        await save_team(tx, config, scope, team)
    return team


async def delete_team(db: Database, scope: Scope, id: str) -> None:
    async with db.transaction() as tx:
        await remove_team(tx, await _lock_team(tx, scope, id))


async def leave_teams(tx: Transaction, scope: Scope, agent_id: str) -> None:
    """Takes an agent out of its teams. The first other member replaces a leader, and an empty team is deleted."""
    for team in await TEAMS.read(tx, "tenant_id = $1 AND $2 = ANY (member_ids)", scope.tenant, agent_id):
        if others := [id for id in team.member_ids if id != agent_id]:
            leader_id = others[0] if team.leader_id == agent_id else team.leader_id
            tx.put(TEAMS, next_version(team, {"member_ids": others, "leader_id": leader_id}))
        else:
            await remove_team(tx, team)


async def _lock_team(tx: Transaction, scope: Scope, id: str) -> Team:
    await lock_roster(tx, scope.tenant)
    if team := (await teams_by_id(tx, scope, [id])).get(id):
        return team
    raise NotFound("team", field="id")


async def save_team(tx: Transaction, config: Config, scope: Scope, team: Team) -> None:
    """Checks and stores a team. The caller holds the roster's lock."""
    check_name(team.name)
    check_description(config, team.description)
    if team.max_handoffs < 0:
        raise BadInput("maxHandoffs can't be negative.", field="maxHandoffs")
    if team.leader_id not in team.member_ids:
        team.member_ids = [team.leader_id, *team.member_ids]
    agents = await agents_by_id(tx, scope, team.member_ids)
    if len(agents) < len(team.member_ids):
        raise NotFound("agent", field="memberIds" if team.leader_id in agents else "leaderId")
    await claim_handle(tx, scope.tenant, team.handle, team.id)
    tx.put(TEAMS, team)


async def remove_team(tx: Transaction, team: Team) -> None:
    """Deletes a team, and frees its handle. The caller holds the roster's lock."""
    await tx.fetch("DELETE FROM teams WHERE tenant_id = $1 AND id = $2", team.tenant_id, team.id)
    await free_handle(tx, team.tenant_id, team.id)
