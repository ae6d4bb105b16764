"""The names of each tool server's tools, as a worker last saw them. The API checks agents against them."""

from gql_server.base.config import Config
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import Agent
from gql_server.storage.db.database import Reader

SEARCH_KNOWLEDGE = "search_knowledge"


async def record_listing(db: Reader, server: str, names: list[str]) -> None:
    sql = "INSERT INTO tool_listings VALUES ($1, $2) ON CONFLICT (server) DO UPDATE SET names = EXCLUDED.names"
    await db.fetch(sql, server, names)


async def listings_by_server(db: Reader, _: Scope, servers: list[str]) -> dict[str, list[str]]:
    return dict(map(tuple, await db.fetch("SELECT server, names FROM tool_listings WHERE server = ANY($1)", servers)))


def unmatched_names(names: list[str], agent: Agent, server_tools: set[str]) -> list[str]:
    """Those of the names in an approval list that mean none of the agent's tools."""
    known = {*agent.tools, *server_tools, *([SEARCH_KNOWLEDGE] if agent.knowledge_base_ids else [])}
    return [name for name in names if name not in known]


def servers_of(config: Config, agent: Agent) -> list[str]:
    return [name for name in agent.tools if name in config.tool_servers]
