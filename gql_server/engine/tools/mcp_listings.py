"""Keeps one odd tool from spoiling a listing, which the MCP SDK would refuse as a whole."""

from dataclasses import dataclass, field
from typing import Any

from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from gql_server.base.values import Json

_MOST_PAGES = 100


@dataclass(slots=True)
class ServerTools:
    tools: list[types.Tool] = field(default_factory=list)
    # Why each of the other tools is left out, as the ends of sentences about the server.
    problems: list[str] = field(default_factory=list)


# Where `without_odd_tools` puts its reasons, in a page's `_meta`.
_PROBLEMS_KEY = "gql-server/problems"


async def list_tools(client: Client) -> ServerTools:
    """The client must have the middleware `without_odd_tools`."""
    listing, cursor, tasks = ServerTools(), None, client.server_capabilities.tasks
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        listing.problems += (page.meta or {}).get(_PROBLEMS_KEY, [])
        for tool in page.tools:
            if needs_task(tool) and not (tasks and tasks.requests and tasks.requests.tools):
                listing.problems.append(_left_out(tool.name, "It runs only as an MCP task, and its server takes none."))
            else:
                listing.tools.append(tool)
        if not (cursor := page.next_cursor):
            return listing
    listing.problems.append(f"lists more than {_MOST_PAGES} pages of tools, and the rest are left out.")
    return listing


def needs_task(tool: types.Tool) -> bool:
    return bool(tool.execution and tool.execution.task_support == "required")


async def without_odd_tools(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Json]:
    """Middleware that takes out of a page the tools that break the protocol."""
    page = await call_next(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page
    kept, problems = [], []
    for tool in map(_mended, page["tools"]):
        try:
            validate_server_result(message.method, message.context.protocol_version, page | {"tools": [tool]})
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"][2:]))
            problems.append(
                _left_out(tool.get("name") if isinstance(tool, dict) else tool, f"{place}: {fault['msg']}.")
            )
        else:
            kept.append(tool)
    return page | {"tools": kept, "_meta": {_PROBLEMS_KEY: problems}}


def _mended(tool: Json) -> Json:
    """Arguments are always an object, so a schema that is missing, or names no type, means one."""
    if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
        return tool | {"inputSchema": {"type": "object"} | schema}
    return tool


def _left_out(name: Json, cause: str) -> str:
    return f"lists the tool {name!r:.100}, which is left out. {cause}"
