"""Pending calls as the manual shows them, from an MCP server, with files, and in the chat protocols."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from gql_server import ToolContext, ToolFile
from gql_server.base.config_file import load_config
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.runs.test_pending_calls import assert_each_prompt_extends_the_last, assistant, call_when, last_says
from tests.support.conversation import Conversation, create_agent
from tests.support.files import upload_file

MANUAL = (Path(__file__).parents[2] / "docs/pending-calls.md").read_text()
SLOW_SERVER = """
import pathlib, sys, anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("slow", log_level="ERROR")

@server.tool()
async def crunch(n: int, ctx: Context) -> str:
    await ctx.report_progress(1, 4, "A quarter")
    while not pathlib.Path(sys.argv[1]).exists():
        await anyio.sleep(0.05)
    return "crunched"

server.run()
"""


def sheet(n: int) -> ToolFile:
    return ToolFile(name="sales.csv", content=b"year,sales\n2030,many", media_type="text/csv")


may_read = None


async def quote(paper: ToolFile, context: ToolContext) -> str:
    await may_read.wait()
    return (await context.read_file(paper.name)).content.decode()


QUOTE = {"tools": {"quote": {"target": f"{__name__}:quote", "background": True}}}


async def chat_with(server, *tools):
    return await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=tools)])


@pytest.fixture(autouse=True)
def scripted(model):
    model.script = assistant


async def test_the_manuals_example(start_server, model, tmp_path, monkeypatch):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL):
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "reports", raising=False)
    tools = load_config(tmp_path / "gql-server.toml").model_dump(exclude_unset=True)["tools"]
    chat = await chat_with(server := await start_server({"tools": tools}), *tools)
    model.reply(ToolCall("build_report", {"year": 2030}))
    await chat.ask("Report")
    await last_says(chat, "Ended: succeeded Sales rose in 2030.")
    model.reply(ToolCall("order_print", {"year": 2030}))
    await chat.ask("Print")
    [call_id] = await eventually(lambda: sys.modules["reports"].print_orders)
    await server.data(re.search(r"```graphql\n(.*?)```", MANUAL, re.DOTALL)[1], callId=call_id)
    await last_says(chat, "Ended: succeeded Posted today.")


@pytest.mark.slow
async def test_an_mcp_tool_runs_in_the_background_and_reports_progress(start_server, tmp_path):
    slow = {
        "command": [sys.executable, "-c", SLOW_SERVER, str(tmp_path / "go")],
        "tools": {"crunch": {"background": True}},
    }
    chat = await chat_with(await start_server({"tool_servers": {"slow": slow}}), "slow")
    await chat.ask("crunch 1")
    await call_when(chat, status="PENDING", progress=0.25, progressMessage="A quarter")
    (tmp_path / "go").touch()
    assert "crunched" in await last_says(chat, "Ended: succeeded")


async def test_a_file_joins_the_calls_reply_and_reaches_the_model_with_the_report(start_server, model):
    tools = {"sheet": {"target": f"{__name__}:sheet", "background": True}}
    chat = await chat_with(await start_server({"tools": tools}), "sheet")
    await chat.ask("sheet 1")
    await last_says(chat, "Ended: succeeded")
    assert [part["__typename"] for part in (await chat.messages())[1]["parts"]][-1] == "FilePart"
    assert "| 2030 | many |" in model.requests[-1].turns[-1][1]
    await chat.ask("Thanks")
    assert_each_prompt_extends_the_last(model)


@pytest.mark.parametrize("resent", [False, True])
async def test_a_pending_call_reads_the_file_that_it_was_made_with(start_server, model, monkeypatch, resent):
    monkeypatch.setitem(globals(), "may_read", asyncio.Event())
    chat = await chat_with(server := await start_server(QUOTE), "quote")
    model.reply(ToolCall("quote", {"paper": "attachment:a.txt"}))
    await chat.ask("Quote it", fileIds=[await upload_file(server, "a.txt", b"March")])
    replaced = (await chat.messages())[0]["id"] if resent else None
    await chat.ask("Next month", fileIds=[await upload_file(server, "a.txt", b"April")], replacesId=replaced)
    may_read.set()
    assert "succeeded March" in await last_says(chat, "Ended:")


@pytest.mark.parametrize(
    ("arguments", "cause"), [({"paper": "attachment:b.txt"}, "no such file"), ({"page": 1}, "Wrong arguments")]
)
async def test_a_call_that_cannot_be_made_is_never_pending(start_server, model, arguments, cause):
    chat = await chat_with(await start_server(QUOTE), "quote")
    model.reply(ToolCall("quote", arguments))
    run = await chat.ask("Quote it")
    assert cause in run["messages"]["nodes"][-1]["content"]
    await call_when(chat, status="FAILED")
    assert len((await chat.state())["runs"]["nodes"]) == 1


async def test_the_chat_protocols_end_the_stream_with_the_call_pending(start_server):
    server = await start_server({"tools": {"ship": {"target": "tests.runs.test_pending_calls:ship"}}})
    chat = await chat_with(server, "ship")
    message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "ship 1"}]}
    response = await server.http.post("/chat/clerk", json={"id": chat.id, "messages": [message]})
    chunks = [json.loads(line) for line in re.findall(r"^data: (\{.*)", response.text, re.MULTILINE)]
    assert [chunk["output"] for chunk in chunks if chunk["type"] == "tool-output-available"] == [{"status": "pending"}]
    assert chunks[-1]["type"] == "finish"
    _, reply = (await server.http.get(f"/chat/clerk/{chat.id}")).json()
    [call] = [part for part in reply["parts"] if part["type"] == "tool-ship"]
    assert (call["state"], call["output"]) == ("output-available", {"status": "pending"})
