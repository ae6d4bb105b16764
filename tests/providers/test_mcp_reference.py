"""MCP's reference server. Only tools that stay inside its process are called."""

import asyncio
import base64
import gzip
import json
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.providers.test_tool_files import given_files
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from web.build import install_packages, node_dir

PROJECT = Path(__file__).parent / "reference_server"
CALLS = {
    "echo": {"message": "héllo"},
    "get-sum": {"a": 2, "b": 3},
    "get-structured-content": {"location": "Chicago"},
    "get-resource-links": {"count": 2},
    "get-tiny-image": {},
    "get-annotated-message": {"messageType": "error"},
}
FORM = {"name": "Ada", "email": "ada@example.com", "integer": 7, "check": True, "untitledMultipleSelectEnum": ["Piano"]}
LINK = "https://pay.example/1"  # nobody opens it
# Without `data`, this tool would fetch a file from the web.
GZIP = {"name": "a.gz", "data": f"data:text/plain;base64,{base64.b64encode(b'hello').decode()}"}
# A tool, its arguments, the answers to its questions, and what the model is then shown.
OTHER_CALLS = [
    ("get-env", {}, [], '"PATH"'),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": 3}, [], "Resource 3"),
    ("gzip-file-as-resource", GZIP | {"outputType": "resourceLink"}, [], "[a.gz](demo://"),
    ("gzip-file-as-resource", GZIP | {"outputType": "resource"}, [], "gave a file"),
    ("toggle-simulated-logging", {}, [], "Started"),
    ("toggle-subscriber-updates", {}, [], "Started"),
    ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}, [], "completed"),
    ("trigger-elicitation-request", {}, [FORM], "Favorite Integer: 7"),
    ("trigger-elicitation-request", {}, [False], "declined"),
    ("trigger-url-elicitation", {"url": LINK}, [True], "completed the URL"),
    ("trigger-url-elicitation", {"url": LINK, "errorPath": True}, [True, True], "completed the URL"),
    (
        "simulate-research-query",
        {"topic": "python", "ambiguous": True},
        [{"interpretation": "snake"}],
        "python (snake)",
    ),
]


@pytest.fixture
async def command():
    await asyncio.to_thread(install_packages, PROJECT)
    program = PROJECT / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    return [str(node_dir() / "node"), str(program), "stdio"]


@pytest.mark.timeout(300)
async def test_every_tool_works(start_server, model, command):
    server = await start_server({"tool_servers": {"all": {"command": command}}})
    agent = await create_agent(server, "clerk", tools=["all"])
    files = {}
    for name, arguments, answers, expected in [*((*call, [], "") for call in CALLS.items()), *OTHER_CALLS]:
        chat = await Conversation.start(server, agentIds=[agent])
        model.reply(ToolCall(name, arguments))
        run = await chat.send("go")
        for answer in answers:
            [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
            await mutate(server, "resolveInterrupt", id=asked["id"], response=answer)
        await run_when(server, run, "COMPLETED")
        [shown] = [text for role, text in model.requests[-1].turns if role == "tool"]
        assert (await chat.messages())[-1]["parts"][0]["status"] == "SUCCEEDED", (name, shown)
        assert expected in shown, name
        files |= await given_files(chat)

    assert set(model.requests[-1].tool_names) == {*CALLS, *(name for name, *_ in OTHER_CALLS)}
    assert (await server.data("query($id: ID!) { agent(id: $id) { warnings } }", id=agent))["agent"]["warnings"] == []
    assert gzip.decompress(files["a.gz"]) == b"hello"


@pytest.mark.timeout(300)
async def test_the_model_is_shown_what_a_plain_client_gets_also_after_a_restart_in_a_call(start_server, model, command):
    async def decline(context, question):  # the server lists some tools only to a client that can ask
        return types.ElicitResult(action="decline")

    async with Client(
        StdioServerParameters(command=command[0], args=command[1:]), elicitation_callback=decline
    ) as client:
        listed = (await client.list_tools()).tools
        direct = {name: await client.call_tool(name, arguments) for name, arguments in CALLS.items()}

    config = {"tool_servers": {"all": {"command": command}}}
    server = await start_server(config)
    agent = await create_agent(server, "clerk", tools=["all"])
    chat = await Conversation.start(server, agentIds=[agent])
    model.reply(*(ToolCall(name, arguments) for name, arguments in CALLS.items()))
    await chat.ask("go")

    request = model.requests[-1]
    offered = {tool["function"]["name"]: tool["function"] for tool in request.body["tools"]}
    assert list(offered) == [tool.name for tool in listed]
    for tool in listed:
        assert offered[tool.name]["description"] == tool.description
        assert offered[tool.name]["parameters"]["properties"].keys() == tool.input_schema.get("properties", {}).keys()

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
