"""Tools of a shop, as Python functions and as an MCP server."""

import asyncio
import sys
import threading
from dataclasses import asdict
from datetime import date
from typing import Annotated

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import Field

from gql_server import ToolContext, ToolError, Turn


async def whoami(context: "ToolContext") -> dict:
    return asdict(context)


def orders(since: date, context: ToolContext, schema: Annotated[int, Field(description="How many.")] = 2) -> dict:
    """Lists the customer's orders."""
    return {"of": context.owner, "since": since, "most": schema, "off_loop": threading.current_thread().name[:4]}


def refund(amount: int) -> str:
    return f"Refunded {amount}."


async def misbehave(how: str) -> None:
    match how:
        case "refuse":
            raise ToolError("No such order.")
        case "exit":
            sys.exit(1)
        case "hang":
            await asyncio.Future()
    raise TimeoutError("secret")


def sprawl(*anything):
    pass


async def agent(turn: Turn) -> str:
    return repr((turn.claims, turn.private_metadata, turn.untrusted_context))


def make_server():
    server = MCPServer("shop", instructions="Amounts are in cents.", log_level="CRITICAL")
    server.tool()(refund)

    @server.tool()
    def caller(context: Context) -> dict[str, object]:
        return {"caller": (context.request_context.meta or {}).get("gql-server/caller")}

    @server.tool()
    def answer() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="THE ANSWER")], structured_content={})

    @server.tool()
    def picture() -> types.CallToolResult:
        image = types.ImageContent(data="QUJD" * 1000, mime_type="image/png")
        return types.CallToolResult(content=[image], structured_content={"data": image.data})

    @server.tool()
    async def grow(context: Context) -> str:
        server.tool(name="grown")(refund)
        await context.notify_tools_changed()
        return "done"

    return server
