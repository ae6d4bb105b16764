"""Tools that take and give files, and that edit the session's state."""

import asyncio

from gql_server import ToolContext, ToolFile

TOOLS = {name: {"target": f"{__name__}:{name}"} for name in ("add_up", "list_uploads", "tick")}


def add_up(sheets: list[ToolFile]) -> dict:
    total = sum(int(line) for sheet in sheets for line in sheet.content.split())
    return {"report": ToolFile("total.txt", f"The total is {total}.".encode()), "raw": [ToolFile("x.bin", b"\0\1")]}


async def list_uploads(context: ToolContext) -> dict:
    return {file.name: len((await context.read_file(file.id)).content) for file in await context.list_files()}


def tick(context: ToolContext, step: str) -> dict:
    asyncio.run(context.patch_state([{"op": "add", "path": f"/{step}", "value": "done"}]))
    return asyncio.run(context.read_state())
