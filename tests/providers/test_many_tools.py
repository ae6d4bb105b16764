"""An agent takes single tools of a server, and searches when it has many."""

import json

import pytest
from mcp.server import MCPServer

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when

THINGS = ["invoice", "ticket", "customer", "order", "parcel", "product", "coupon", "meeting", "report", "contract"]
VERBS = [
    "create",
    "get",
    "list",
    "update",
    "delete",
    "archive",
    "restore",
    "copy",
    "export",
    "import",
    "share",
    "lock",
    "unlock",
    "rename",
    "approve",
]


@pytest.fixture
def made():
    return []


@pytest.fixture
async def server(start_server, serve, made):
    erp = MCPServer("erp", log_level="CRITICAL")
    for thing in THINGS:
        for verb in VERBS:

            def tool(number: int, reason: str = "", *, name: str = f"{verb}_{thing}") -> dict:
                made.append((name, number))
                return {"number": number, "by": name}

            erp.tool(f"{verb}_{thing}", description=f"Use this to {verb} one {thing} of the signed-in company.")(tool)
    return await start_server({"tool_servers": {"erp": {"url": f"{await serve(erp.streamable_http_app())}/mcp"}}})


async def warnings(server, agent):
    return (await server.data("query($id: ID!) { agent(id: $id) { warnings } }", id=agent))["agent"]["warnings"]


def use(name, **arguments):
    return ToolCall("use_tool", {"name": name, "arguments": arguments})


async def test_150_tools_are_searched_and_every_prompt_begins_with_the_one_before(server, model, made):
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=["erp", "ask_user"])])
    await chat.ask("hello")
    assert model.requests[0].tool_names == ["ask_user", "search_tools", "use_tool"]
    assert len(json.dumps(model.requests[0].body["tools"])) < 10_000

    model.reply(ToolCall("search_tools", {"query": "archiving old invoices"}))
    model.reply(use("archive_invoice", reason="old", number=1))
    await chat.ask("Archive it.")
    found = [json.loads(line) for line in model.requests[2].turns[-1][1].splitlines()]
    assert (len(found), found[0]["name"], found[0]["parameters"]["required"]) == (5, "archive_invoice", ["number"])

    model.reply(use("archive_invoice", number=2), ToolCall("search_tools", {"query": "lock_order, copy_report"}))
    await chat.ask("The next too.")
    assert made == [("archive_invoice", 1), ("archive_invoice", 2)]
    assert [json.loads(line)["name"] for line in model.requests[-1].turns[-1][1].splitlines()] == [
        "lock_order",
        "copy_report",
    ]
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert json.dumps(later.body["tools"]) == json.dumps(earlier.body["tools"])
        assert later.messages[: len(earlier.messages)] == earlier.messages
    calls = [call["function"] for message in model.requests[-1].messages for call in message.get("tool_calls", ())]
    assert [call["name"] for call in calls] == ["search_tools", "use_tool", "use_tool", "search_tools"]
    assert json.loads(calls[2]["arguments"]) == {"name": "archive_invoice", "arguments": {"number": 2}}


async def test_approvals_disclosure_and_effects_name_the_real_tool(server, model, made):
    agent = await create_agent(
        server, "clerk", tools=["erp"], approvalTools=["delete_order"], visibleTools=["get_order"]
    )
    chat = await Conversation.start(server.client((await new_key(server, "USER", "ada"))[1]), agentIds=[agent])
    model.reply(use("get_order", number=1), use("list_order", number=2), use("delete_order", number=3))
    run = await chat.send("Delete it.")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert asked["request"] == {"tool": "delete_order", "arguments": {"number": 3}}
    assert ("delete_order", 3) not in made
    await mutate(chat.client, "resolveInterrupt", id=asked["id"], approved=True)
    await run_when(server, run, "COMPLETED")

    calls = (await chat.messages())[-1]["parts"][:3]
    assert [(call["name"], bool(call["result"])) for call in calls] == [
        ("get_order", True),
        ("list_order", False),
        ("delete_order", False),
    ]
    acted = await server.backend.db.fetch("SELECT name FROM parts WHERE id IN (SELECT id FROM effects)")
    assert {name for (name,) in acted} == {"get_order", "list_order", "delete_order"}


async def test_a_model_is_told_what_is_wrong_with_a_search_or_a_relayed_call(server, model, made):
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=["erp"])])
    model.reply(
        ToolCall("search_tools", {"query": "zebra"}),
        ToolCall("use_tool", {"name": "get_order", "number": 1}),
        use("get_zebra"),
        ToolCall("use_tool", {"name": "get_order", "arguments": '{"number": 4}'}),
    )
    await chat.ask("go")
    results = [text for role, text in model.requests[-1].turns if role == "tool"]
    for result, expected in zip(results, ["No tool matches", "inside 'arguments'", "no tool named", "4"], strict=True):
        assert expected in result
    assert made == [("get_order", 4)]


async def test_an_agent_has_only_the_tools_that_it_names(server, model, made):
    for wrong in "erp/", "ask_user/x", "crm/x":
        assert await attempt(server, "createAgent", handle="a", name="A", tools=[wrong]) == "BAD_USER_INPUT"
    tools = ["erp/get_order", "erp/lock_order", "erp/get_zebra"]
    agent = await create_agent(server, "clerk", tools=tools, approvalTools=["erp/lock_order"])
    chat = await Conversation.start(server, agentIds=[agent])
    model.reply(*(ToolCall(name, {"number": 1}) for name in ("get_order", "delete_order", "lock_order")))
    run = await chat.send("go")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert model.requests[0].tool_names == ["get_order", "lock_order"]
    assert await warnings(server, agent) == [
        "tools: Tool server 'erp' has no tool 'get_zebra'. Correct the name, or remove it."
    ]

    await mutate(server, "updateAgent", id=agent, tools=["erp/get_order"], approvalTools=["lock_order"])
    assert "'lock_order' matches none" in (await warnings(server, agent))[0]
    assert await attempt(server, "resolveInterrupt", id=asked["id"], approved=True) == "CONFLICT"
    await run_when(server, run, "COMPLETED")
    assert made == [("get_order", 1)]
