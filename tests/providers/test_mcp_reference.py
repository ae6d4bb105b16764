"""MCP's reference server. Only tools that stay inside its process are called."""

import asyncio
import json
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.model import ToolCall
from tests.support.waiting import eventually
from web.build import install_packages, node_dir

PROJECT = Path(__file__).parent / "reference_server"
CALLS = {
    "echo": {"message": "héllo"},
    "get-sum": {"a": 2, "b": 3},
    "get-structured-content": {"location": "Chicago"},
    "get-resource-links": {"count": 2},
    "get-tiny-image": {},
}


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_the_model_is_shown_what_a_plain_client_gets_also_after_a_restart_in_a_call(start_server, model):
    await asyncio.to_thread(install_packages, PROJECT)
    program = PROJECT / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    command = [str(node_dir() / "node"), str(program), "stdio"]
    async with Client(StdioServerParameters(command=command[0], args=command[1:])) as client:
        listed = (await client.list_tools()).tools
        direct = {name: await client.call_tool(name, arguments) for name, arguments in CALLS.items()}

    config = {"tool_servers": {"all": {"command": command}}}
    server = await start_server(config)
    agent = await create_agent(server, "clerk", tools=["all"])
    chat = await Conversation.start(server, agentIds=[agent])
    model.reply(*(ToolCall(name, arguments) for name, arguments in CALLS.items()))
    await chat.ask("go")

    request = model.requests[-1]
    tasks = [tool.name for tool in listed if tool.execution and tool.execution.task_support == "required"]
    offered = {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}
    assert list(offered) == [tool.name for tool in listed if tool.name not in tasks]
    for tool in listed:
        if ours := offered.get(tool.name):
            assert ours["description"] == tool.description
            assert ours["parameters"]["properties"].keys() == tool.input_schema.get("properties", {}).keys()
    warnings = (await server.data("query($id: ID!) { agent(id: $id) { warnings } }", id=agent))["agent"]["warnings"]
    assert tasks and all(name in warning for name, warning in zip(tasks, warnings, strict=True))

    results = [text for role, text in request.turns if role == "tool"]
    shown = dict(zip(CALLS, results, strict=True))
    assert json.loads(shown.pop("get-structured-content")) == direct["get-structured-content"].structured_content
    for name, text in shown.items():
        for block in direct[name].content:
            sign = block.text if block.type == "text" else "gave an image" if block.type == "image" else block.uri
            assert text.count(sign) == 1
    assert [part["type"] for part in request.messages[-1]["content"]].count("image_url") == 1

    async def is_calling():
        return [part.get("status") for part in (await chat.messages())[-1]["parts"]] == ["RUNNING"]

    model.reply(ToolCall("trigger-long-running-operation", {"duration": 100, "steps": 2}))
    run = await chat.send("wait")
    await eventually(is_calling)
    await server.worker.drain()
    await start_server(config)
    await run_when(server, run, "COMPLETED")
    assert model.requests[-1].turns[-1] == ("tool", f"Error: {UNKNOWN_OUTCOME}")

    *_, prompt, reply = await chat.messages()
    for message in (reply, prompt):
        await mutate(server, "deleteMessage", message["id"])
    await chat.ask("again")
    later = dict(zip(CALLS, (text for role, text in model.requests[-1].turns if role == "tool"), strict=True))
    assert json.loads(later.pop("get-structured-content")) == direct["get-structured-content"].structured_content
    assert later == shown
