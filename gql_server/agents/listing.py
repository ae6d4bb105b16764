"""Reads of agents and teams. Every caller in a tenant sees all of them."""

from gql_server.agents.rows import AGENTS, TEAMS, Agent, Team
from gql_server.db.cursors import by_id, by_time
from gql_server.db.database import Reader
from gql_server.db.paging import Listing, Order
from gql_server.db.where import in_tenant
from gql_server.scope import Scope

_AGENTS_BY_AGE = Order("agents", "agents", AGENTS.columns, AGENTS.load, (by_time("created_at"), by_id("id")))
_TEAMS_BY_AGE = Order("teams", "teams", TEAMS.columns, TEAMS.load, (by_time("created_at"), by_id("id")))


def list_agents(scope: Scope) -> Listing[Agent]:
    return Listing(_AGENTS_BY_AGE, in_tenant("agents", scope.tenant).also("NOT deleted"))


def list_teams(scope: Scope) -> Listing[Team]:
    return Listing(_TEAMS_BY_AGE, in_tenant("teams", scope.tenant))


async def authors_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Agent]:
    """Deleted agents too: what they wrote keeps its author."""
    where = in_tenant("agents", scope.tenant).among("id", ids)
    records = await db.fetch(f"SELECT {AGENTS.columns} FROM agents WHERE {where.sql}", *where.args)
    return {agent.id: agent for agent in AGENTS.load(records)}


async def agents_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Agent]:
    return {id: agent for id, agent in (await authors_by_id(db, scope, ids)).items() if not agent.deleted}


async def teams_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Team]:
    where = in_tenant("teams", scope.tenant).among("id", ids)
    records = await db.fetch(f"SELECT {TEAMS.columns} FROM teams WHERE {where.sql}", *where.args)
    return {team.id: team for team in TEAMS.load(records)}
