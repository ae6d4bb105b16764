"""An MCP server, written with the official SDK."""

import asyncio
import os
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError


def make_server():
    server = MCPServer("tickets", log_level="CRITICAL")

    @server.tool()
    def find(title: str) -> dict[str, str]:
        """Finds a ticket."""
        return {"title": title, "state": "open"}

    @server.tool()
    def refuse() -> str:
        raise ToolError(f"No such ticket for {os.environ.get('TICKETS_KEY')}.")

    @server.tool(name="about.process")
    def about() -> dict[str, object]:
        return {"pid": os.getpid(), "variables": sorted(os.environ)}

    @server.tool()
    def crash(log: str) -> str:
        with Path(log).open("a") as file:
            file.write("called\n")
        os._exit(1)

    @server.tool()
    async def hang(log: str) -> str:
        Path(log).touch()
        await asyncio.Future()

    @server.tool()
    def read_file() -> str:
        return "the server's own"

    return server


if __name__ == "__main__":
    make_server().run()
