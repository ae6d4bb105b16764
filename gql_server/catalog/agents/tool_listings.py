"""Each tool server's tools and problems, as a worker last saw them. The API checks agents against them."""

from typing import NamedTuple

from gql_server.base.config import Config
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import Agent
from gql_server.storage.db.database import Reader

SEARCH_KNOWLEDGE = "search_knowledge"


class ToolListing(NamedTuple):
    # The server's own names for its tools. There are none until it has been reached.
    tools: list[str]
    # Every name by which an approval list may mean one of them.
    names: list[str]
    # Sentences for `Agent.warnings`.
    problems: list[str]


async def record_listing(db: Reader, server: str, listing: ToolListing) -> None:
    sql = """INSERT INTO tool_listings (server, tools, names, problems) VALUES ($1, $2, $3, $4)
    ON CONFLICT (server) DO UPDATE SET tools = $2, names = $3, problems = $4"""
    await db.fetch(sql, server, *listing)


async def record_outage(db: Reader, server: str, problem: str) -> ToolListing:
    """Returns the listing, with the tools that the server had when a worker last reached it."""
    sql = """INSERT INTO tool_listings (server, names, problems) VALUES ($1, '{}', $2)
    ON CONFLICT (server) DO UPDATE SET problems = $2 RETURNING tools, names, problems"""
    return ToolListing(*(await db.fetch(sql, server, [problem]))[0])


async def listings_by_server(db: Reader, _: Scope, servers: list[str]) -> dict[str, ToolListing]:
    sql = "SELECT server, tools, names, problems FROM tool_listings WHERE server = ANY($1)"
    return {server: ToolListing(*listing) for server, *listing in await db.fetch(sql, servers)}


def unmatched_names(names: list[str], agent: Agent, server_tools: set[str]) -> list[str]:
    """Those of the names in an approval list that mean none of the agent's tools."""
    known = {*agent.tools, *server_tools, *([SEARCH_KNOWLEDGE] if agent.knowledge_base_ids else [])}
    return [name for name in names if name not in known]


def servers_of(config: Config, agent: Agent) -> list[str]:
    return [name for name in agent.tools if name in config.tool_servers]
