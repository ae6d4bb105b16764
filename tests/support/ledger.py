"""An MCP server whose tool leaves a line in a file for each call, so that a test can count them."""

import os
import sys
from pathlib import Path

import anyio


def tool_server(path, seconds_a_call=0):
    return {"command": [sys.executable, __file__, str(path), str(seconds_a_call)]}


def entries(path):
    return path.read_text().splitlines() if path.exists() else []


def breakdown_switch(path):
    """While this file exists, the server dies in the middle of each call, and does not start."""
    return path.with_suffix(".broken")


def main():
    switch = breakdown_switch(Path(sys.argv[1]))
    if switch.exists():
        sys.exit(1)
    from mcp.server import MCPServer

    server = MCPServer("ledger", log_level="ERROR")

    @server.tool()
    async def record(entry: str, hang: bool = False) -> str:
        with Path(sys.argv[1]).open("a") as ledger:
            ledger.write(f"{entry}\n")
        if switch.exists():
            os._exit(1)
        if hang:
            await anyio.sleep_forever()
        await anyio.sleep(float(sys.argv[2]))
        return f"recorded {entry}"

    server.run()


if __name__ == "__main__":
    main()
