"""Reads of agents and teams. A user sees neither a private agent, nor a team that one leads; a guest sees fewer."""

from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import AGENT_VERSIONS, AGENTS, TEAMS, Agent, Team
from gql_server.storage.db.database import Reader
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.paging import Listing, by_age, group_by
from gql_server.storage.db.where import Where, in_tenant

_AGENTS_BY_AGE = by_age("agents", AGENTS)
_TEAMS_BY_AGE = by_age("teams", TEAMS)


_OF_LEADER = "FROM agents WHERE tenant_id = $1 AND id = teams.leader_id"
_LEADER_IS_PUBLIC = f"(SELECT visibility {_OF_LEADER}) = 'PUBLIC'"


def _visible_teams(scope: Scope) -> Where:
    where = in_tenant("teams", scope.tenant)
    where = where.given(f"(SELECT lower(handle) {_OF_LEADER}) = ANY ({{}}::text[])", scope.only_agents)
    return where if scope.is_admin else where.also(_LEADER_IS_PUBLIC)


def list_agents(scope: Scope) -> Listing[Agent]:
    where = in_tenant("agents", scope.tenant).also("NOT deleted")
    where = where.given("lower(handle) = ANY ({}::text[])", scope.only_agents)
    return Listing(_AGENTS_BY_AGE, where if scope.is_admin else where.also("visibility = 'PUBLIC'"))


def list_teams(scope: Scope) -> Listing[Team]:
    return Listing(_TEAMS_BY_AGE, _visible_teams(scope))


# Deleted and private ones too: what they wrote keeps its author.
authors_by_id = Lookup(AGENTS, lambda scope: in_tenant("agents", scope.tenant))


async def agents_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Agent]:
    found = (await authors_by_id(db, scope, ids)).items()
    only = scope.only_agents
    return {id: agent for id, agent in found if not agent.deleted and (scope.is_admin or agent.is_open_to(only))}


async def teams_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Team]:
    return await TEAMS.by_id(db, _visible_teams(scope).among("id", ids))


async def latest_versions(
    db: Reader, scope: Scope, ids: list[str], count: int, before: int | None
) -> dict[str, list[Agent]]:
    """For each agent, its last `count` versions that are older than `before`, newest first."""
    records = await db.fetch(
        f"""SELECT found.* FROM unnest($2::uuid[]) wanted (id), LATERAL (
            SELECT {AGENT_VERSIONS.columns} FROM agent_versions
            WHERE tenant_id = $1 AND id = wanted.id AND version > 0 AND version < coalesce($4, 2147483647)
            ORDER BY version DESC LIMIT $3
        ) found""",
        scope.tenant,
        ids,
        count,
        before,
    )
    return group_by(ids, AGENT_VERSIONS.load(records), lambda agent: agent.id)


async def versions_by_number(db: Reader, scope: Scope, keys: list[tuple[str, int]]) -> dict[tuple[str, int], Agent]:
    """Reads versions of agents. Each key is an agent's id and the number of one of its versions."""
    records = await db.fetch(
        f"""SELECT found.* FROM unnest($2::uuid[], $3::integer[]) wanted (id, version), LATERAL (
            SELECT {AGENT_VERSIONS.columns} FROM agent_versions
            WHERE tenant_id = $1 AND id = wanted.id AND version = wanted.version LIMIT 1
        ) found""",
        scope.tenant,
        *zip(*keys, strict=True),
    )
    return {(agent.id, agent.version): agent for agent in AGENT_VERSIONS.load(records)}
