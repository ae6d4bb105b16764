"""One bad tool, result or tool server spoils only itself."""

import asyncio
import base64
import io
import threading

import pytest
from mcp import types
from PIL import Image, PngImagePlugin
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gql_server.engine.tools.mcp_results import read_result
from gql_server.engine.tools.threads import STUCK_THREADS
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.providers.agents import shop
from tests.support.conversation import Conversation, create_agent, mutate, run_when

OBJECT = {"type": "object"}
released = threading.Event()


def hang() -> None:
    released.wait()


class PlainServer:
    """An MCP server without an SDK, which can therefore list and answer anything."""

    def __init__(self, *names):
        self.tools = [{"name": name, "inputSchema": OBJECT} for name in names]
        self.result = {"content": [{"type": "text", "text": "Done."}]}
        self.status = 200
        self.is_listening = asyncio.Event()
        self.is_listening.set()
        self.calls = []

    async def answer(self, http):
        request = await http.json()
        await self.is_listening.wait()
        if self.status != 200 or "id" not in request:
            return Response(status_code=202 if self.status == 200 else self.status)
        about = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {}}}
        results = {
            "initialize": {"protocolVersion": "2025-11-25", **about},
            "tools/list": {"tools": self.tools},
            "tools/call": self.result,
        }
        if request["method"] == "tools/call":
            self.calls.append(request["params"]["name"])
        result = results.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return JSONResponse({"jsonrpc": "2.0", "id": request["id"], **outcome})


@pytest.fixture
def section_of(serve):
    async def section_of(server):
        return {"url": await serve(Starlette(routes=[Route("/", server.answer, methods=["POST"])]))}

    return section_of


async def chat_with(server, **fields):
    agent = await create_agent(server, "clerk", **fields)
    return agent, await Conversation.start(server, agentIds=[agent])


async def warnings(server, agent):
    return (await server.data("query($id: ID!) { agent(id: $id) { warnings } }", id=agent))["agent"]["warnings"]


def results(run):
    return [part["result"] for part in run["messages"]["nodes"][-1]["parts"] if "result" in part]


async def test_an_agent_answers_without_a_server_that_refuses_its_key(start_server, section_of, model):
    wiki, orders = PlainServer("search"), PlainServer("refund")
    wiki.status = 401
    server = await start_server({"tool_servers": {"wiki": await section_of(wiki), "orders": await section_of(orders)}})
    agent, chat = await chat_with(server, tools=["wiki", "orders"])
    assert (await chat.ask("hello"))["attempt"] == 1
    assert model.requests[-1].tool_names == ["refund"]
    assert "The tools of wiki are unavailable" in model.requests[-1].turns[0][1]
    [warning] = await warnings(server, agent)
    assert warning.startswith("tools: Tool server 'wiki' answered HTTP 401. Check the key")

    async def is_back():
        await chat.ask("again")
        return model.requests[-1].tool_names == ["search", "refund"]

    wiki.status = 200
    await eventually(is_back)
    assert "unavailable" not in str(model.requests[-1].turns)
    assert await warnings(server, agent) == []


async def test_a_silent_server_is_waited_for_once(start_server, section_of, model):
    wiki = PlainServer("search")
    wiki.is_listening.clear()
    server = await start_server({"tool_servers": {"wiki": await section_of(wiki) | {"wait_seconds": 0.2}}})
    agent, chat = await chat_with(server, tools=["wiki"])
    await chat.ask("hello")
    [warning] = await warnings(server, agent)
    assert "did not answer within 0.2 seconds" in warning
    # A turn that waited again would now outlast the test.
    vars(server.settings.config.tool_servers["wiki"])["wait_seconds"] = 1_000
    await chat.ask("again")
    assert model.requests[-1].tool_names == []
    wiki.is_listening.set()


async def test_a_server_that_lost_its_requests_is_soon_found_again(start_server, section_of, model):
    wiki = PlainServer("search")
    wiki.is_listening = lost = asyncio.Event()
    server = await start_server({"tool_servers": {"wiki": await section_of(wiki) | {"wait_seconds": 0.5}}})
    _, chat = await chat_with(server, tools=["wiki"])
    await chat.ask("hello")
    wiki.is_listening = asyncio.Event()
    wiki.is_listening.set()

    async def is_back():
        await chat.ask("again")
        return model.requests[-1].tool_names == ["search"]

    try:
        await eventually(is_back, 20)
    finally:
        lost.set()


async def test_names_and_approvals_hold_while_a_server_is_down(start_server, section_of, model):
    orders, wiki = PlainServer("search", "refund"), PlainServer("search", "edit")
    config = {"tool_servers": {"orders": await section_of(orders), "wiki": await section_of(wiki)}}
    server = await start_server(config)
    _, chat = await chat_with(server, tools=["orders", "wiki"], staffApprovalTools=["orders"], approvalTools=["refund"])
    await chat.ask("hello")
    orders.status = 503
    await server.worker.drain()
    await start_server(config)

    model.reply(ToolCall("wiki_search"), ToolCall("refund"))
    run = await chat.send("refund me", clientTools=[{"name": "refund"}])
    [approval] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    assert (approval["kind"], approval["request"]["tool"]) == ("APPROVAL", "refund")
    assert model.requests[-1].tool_names == ["wiki_search", "edit"]
    await mutate(server, "resolveInterrupt", id=approval["id"], approved=True)
    not_made = "Tool server 'orders' is unavailable. The call was not made."
    assert results(await run_when(server, run, "COMPLETED")) == ["Done.", not_made]
    assert (orders.calls, wiki.calls) == ([], ["search"])


async def test_an_odd_tool_is_mended_or_left_out_and_named(start_server, section_of, model):
    odd = PlainServer("plain")
    odd.tools += [
        {"name": "either", "inputSchema": {"anyOf": [OBJECT | {"properties": {"a": {"type": "string"}}}, OBJECT]}},
        {"name": "bare"},
        {"name": "listed", "inputSchema": {"type": "array"}},
        {"name": "wordy", "inputSchema": OBJECT, "description": ["a", "b"]},
        {"name": "lengthy", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}},
        None,
    ]
    server = await start_server({"tool_servers": {"odd": await section_of(odd)}})
    agent, chat = await chat_with(server, tools=["odd"])
    model.reply(ToolCall("either"), ToolCall("bare"))
    assert results(await chat.ask("hello")) == ["Done.", "Done."]
    assert model.requests[-1].tool_names == ["plain", "either", "bare"]
    expected = ["'listed', which is left out. inputSchema.type", "'wordy', which is left out. desc", "None", "task"]
    assert all(part in warning for part, warning in zip(expected, await warnings(server, agent), strict=True))


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (["Found 2."], {"ids": [1, 2]}, 'Found 2.\n{"ids":[1,2]}'),
        (["Found 2."], {"result": 2}, "Found 2.\n2"),
        (["Found 2.", '{ "ids": [1, 2] }'], {"ids": [1, 2]}, 'Found 2.\n{ "ids": [1, 2] }'),
        (['Found {"ids":[1,2]}.'], {"ids": [1, 2]}, 'Found {"ids":[1,2]}.'),
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}, 'a\n{"b": 1}'),
        (["The file."], {"content": "The file."}, "The file."),
        (['{"ids": [1]}'], {"ids": [1]}, {"ids": [1]}),
        ([], {"ids": [1]}, {"ids": [1]}),
    ],
)
def test_the_model_reads_structured_content_once(texts, structured, shown):
    content = [types.TextContent(text=text) for text in texts]
    result = read_result(types.CallToolResult(content=content, structured_content=structured))
    assert (result.text or result.value) == shown


async def test_a_bad_image_or_a_structured_error_loses_nothing_else(start_server, section_of, model):
    odd = PlainServer("find")
    odd.result["content"].append({"type": "image", "mimeType": "image/png", "data": "A"})
    _, chat = await chat_with(await start_server({"tool_servers": {"odd": await section_of(odd)}}), tools=["odd"])
    model.reply(ToolCall("find"))
    await chat.ask("one")
    assert model.requests[-1].turns[-1][1].startswith("Done.\n[The tool gave an image that is not valid base64")
    odd.result = {"content": [{"type": "text", "text": "Refused."}], "structuredContent": {"why": 7}, "isError": True}
    model.reply(ToolCall("find"))
    await chat.ask("two")
    assert model.requests[-1].turns[-1][1] == 'Error: Refused.\n{"why":7}'


async def test_a_tools_image_is_shown_despite_a_bad_checksum_or_else_the_reason(start_server, section_of, model):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", "before")
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG", pnginfo=notes)
    camera = PlainServer("snap")
    _, chat = await chat_with(await start_server({"tool_servers": {"it": await section_of(camera)}}), tools=["it"])

    async def last_shown(content):
        image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(content).decode()}
        camera.result = {"content": [image]}
        model.reply(ToolCall("snap"))
        await chat.ask("go")
        return model.requests[-1].messages[-1]

    assert (await last_shown(png.getvalue().replace(b"before", b"after!")))["content"][-1]["type"] == "image_url"
    told = await last_shown(png.getvalue()[:20])
    assert told["role"] == "tool" and "you can't see it" in told["content"]


async def test_an_object_that_is_cut_stays_an_object_and_says_so(start_server, section_of, model):
    big = PlainServer("dump")
    big.result = {"content": [], "structuredContent": {"rows": "é" * 500}}
    server = await start_server({"tool_servers": {"it": await section_of(big)}, "runs": {"tool_result_bytes": 100}})
    _, chat = await chat_with(server, tools=["it"])
    model.reply(ToolCall("dump"))
    start = '{"rows":"' + "é" * 45
    assert results(await chat.ask("go")) == [{"cut": True, "bytes": 1011, "start": start}]
    assert model.requests[-1].turns[-1][1] == f"{start}\n[cut: the result had 1,011 bytes]"


async def test_a_tool_whose_threads_all_hang_holds_up_no_other(start_server, model, closing, caplog):
    tools = {"hang": {"target": f"{__name__}:hang"}, "refund": {"target": f"{shop.__name__}:refund"}}
    server = await start_server({"tools": tools, "runs": {"concurrency": 3, "tool_seconds": 1}})
    _, chat = await chat_with(server, tools=["hang", "refund"])
    closing.callback(released.set)
    model.reply(*[ToolCall("hang")] * 3)
    assert all("timed out" in result for result in results(await chat.ask("one")))
    model.reply(ToolCall("hang"), ToolCall("refund", {"amount": 5}))
    refused, refunded = results(await chat.ask("two"))
    assert ("earlier calls hang" in refused, refunded) == (True, "Refunded 5.")
    assert caplog.text.count("The tool hang goes on in a thread") == 3
    assert 'gql_tool_threads_stuck{tool="hang"} 3.0' in (await server.http.get("/metrics")).text

    released.set()
    await eventually(lambda: not any(sample.value for sample in STUCK_THREADS.collect()[0].samples))
    model.reply(ToolCall("hang"))
    assert results(await chat.ask("three")) == [None]


@pytest.mark.parametrize("name", ["read_file", "ask_user", "remember", "search_knowledge"])
async def test_the_operators_tool_replaces_a_built_in_one(start_server, model, name):
    server = await start_server({"tools": {name: {"target": f"{shop.__name__}:refund"}}})
    created = 'mutation { it: createKnowledgeBase(input: {name: "Help"}) { knowledgeBase { id } } }'
    base = (await server.data(created))["it"]["knowledgeBase"]["id"]
    _, chat = await chat_with(server, tools=[name], knowledgeBaseIds=[base])
    model.reply(ToolCall(name, {"amount": 5}))
    assert results(await chat.ask("go")) == ["Refunded 5."]
