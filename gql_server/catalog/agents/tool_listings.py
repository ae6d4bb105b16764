"""Each tool server's tools and problems, as a worker last saw them. The API checks agents against them."""

from typing import NamedTuple

from gql_server.base.config import Config
from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import Agent
from gql_server.storage.db.database import Reader

SEARCH_KNOWLEDGE = "search_knowledge"


class ToolListing(NamedTuple):
    server: str
    # The server's own names for its tools. There are none until it has been reached.
    tools: list[str]
    # Every name by which an approval list may mean one of them.
    names: list[str]
    # Sentences for `Agent.warnings`.
    problems: list[str]


async def record_listing(db: Reader, listing: ToolListing) -> None:
    sql = """INSERT INTO tool_listings (server, tools, names, problems) VALUES ($1, $2, $3, $4)
    ON CONFLICT (server) DO UPDATE SET tools = $2, names = $3, problems = $4"""
    await db.fetch(sql, *listing)


async def record_outage(db: Reader, server: str, problem: str) -> ToolListing:
    """Returns the listing, with the tools that the server had when a worker last reached it."""
    sql = """INSERT INTO tool_listings (server, names, problems) VALUES ($1, '{}', $2)
    ON CONFLICT (server) DO UPDATE SET problems = $2 RETURNING server, tools, names, problems"""
    return ToolListing(*(await db.fetch(sql, server, [problem]))[0])


async def listings_by_server(db: Reader, _: Scope, servers: list[str]) -> dict[str, ToolListing]:
    sql = "SELECT server, tools, names, problems FROM tool_listings WHERE server = ANY($1)"
    return {record["server"]: ToolListing(*record) for record in await db.fetch(sql, servers)}


def unmatched_names(names: list[str], agent: Agent, server_tools: set[str]) -> list[str]:
    """Those of the names in an approval list that mean none of the agent's tools."""
    known = {*agent.tools, *sources_of(agent), *server_tools, *([SEARCH_KNOWLEDGE] if agent.knowledge_base_ids else [])}
    return [name for name in names if name not in known]


def servers_of(config: Config, agent: Agent) -> list[str]:
    return [name for name in sources_of(agent) if name in config.tool_servers]


def sources_of(agent: Agent) -> list[str]:
    """The tools and tool servers that the agent names. An entry SERVER/TOOL stands for its server."""
    return list(dict.fromkeys(entry.partition("/")[0] for entry in agent.tools))


def has_server_tool(agent: Agent, server: str, tool: str) -> bool:
    """Whether the agent has a tool server's tool. `tool` is the server's own name for it."""
    return server in agent.tools or f"{server}/{tool}" in agent.tools
