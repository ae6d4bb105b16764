import asyncio
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.responses import Response

from gql_server.base.config import Config
from gql_server.base.errors import RunFailure, ToolError
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.tool_listings import listings_by_server
from gql_server.engine.tools.interface import ToolContext
from gql_server.engine.tools.toolbox import ConfiguredToolbox
from gql_server.testing.waiting import eventually
from tests.providers.agents import shop
from tests.providers.agents.tickets import make_server
from tests.providers.streams import is_alive


@pytest.fixture
def toolbox(closing, backend):
    def toolbox(**servers):
        box = ConfiguredToolbox(SimpleNamespace(db=backend.db, config=Config.model_validate({"tool_servers": servers})))
        closing.push_async_callback(box.close)
        return box

    return toolbox


async def tools_of(box, *names):
    agent = Agent("acme", "id", "helper", "Helper", "echo", None, None, tools=list(names))
    return {
        tool.spec.name: tool
        for tool in await box.tools_for(
            agent, SimpleNamespace(tenant_id="acme", accessible_paths=[]), SimpleNamespace(parent_id=None)
        )
    }


async def call(tool, arguments):
    context = ToolContext(tenant="acme", owner="ada", session_id="session", run_id="run", call_id="call")
    return (await tool.call(arguments, context)).value


async def test_stdio_results_failures_and_one_shared_process(toolbox, tickets, monkeypatch, tmp_path):
    monkeypatch.setenv("TICKETS_KEY", "tk-0123456789")
    monkeypatch.setenv("DATABASE_URL", "no")
    box = toolbox(tickets=tickets | {"pass_env": ["TICKETS_KEY"]})
    tools, again = await asyncio.gather(tools_of(box, "tickets", "ask_user"), tools_of(box, "tickets"))
    assert (tools["find"].spec.description, tools["find"].spec.parameters["required"]) == ("Finds a ticket.", ["title"])
    assert await call(tools["find"], {"title": "é"}) == {"title": "é", "state": "open"}
    assert await call(tools["read_file"], {}) == "the server's own"
    with pytest.raises(ToolError, match=r"No such ticket for \*\*\*\.$"):
        await call(tools["refuse"], {})
    with pytest.raises(ToolError, match="title"):
        await call(tools["find"], {})
    about = await call(tools["about_process"], {})
    assert {"TICKETS_KEY", "DATABASE_URL"} & set(about["variables"]) == {"TICKETS_KEY"}

    hanging = asyncio.create_task(call(tools["hang"], {"log": str(tmp_path / "log")}))
    await eventually((tmp_path / "log").exists)
    hanging.cancel()
    await asyncio.wait([hanging])
    assert await call(again["about_process"], {}) == about
    await box.close()
    assert not is_alive(about["pid"])


async def test_a_dead_server_starts_again_and_no_call_is_repeated(toolbox, tickets, tmp_path):
    tools = await tools_of(toolbox(tickets=tickets), "tickets")
    pid = (await call(tools["about_process"], {}))["pid"]
    os.kill(pid, signal.SIGKILL)
    await eventually(lambda: not is_alive(pid))
    with pytest.raises(ToolError, match="Whether the call took effect is unknown"):
        await call(tools["crash"], {"log": str(tmp_path / "log")})
    assert (await call(tools["about_process"], {}))["pid"] != pid
    assert (tmp_path / "log").read_text() == "called\n"


async def test_http_with_a_key_and_clashing_names(toolbox, serve, monkeypatch):
    app, keys = make_server().streamable_http_app(), set()

    async def watched(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    monkeypatch.setenv("TICKETS_KEY", "secret")
    section = {"url": await serve(watched) + "/mcp", "api_key_env": "TICKETS_KEY"}
    box = toolbox(eu=section, us=section)
    tools = await tools_of(box, "read_file", "eu", "us")
    assert {"read_file", "eu_read_file", "eu_find", "us_find", "us_about_process"} <= set(tools)
    assert await call(tools["us_find"], {"title": "x"}) == {"title": "x", "state": "open"}
    assert keys == {b"Bearer secret"}
    assert {name for name, tool in tools.items() if tool.is_among(["find"])} == {"eu_find", "us_find"}
    assert tools["us_find"].is_among(["us"]) and not tools["us_find"].is_among(["eu", "eu_find"])
    assert tools["us_about_process"].is_among(["about_process"])
    assert (await tools_of(box, "us"))["find"].is_among(["us_find"])


async def test_an_http_server_that_goes_away_and_comes_back(toolbox, serve):
    apps = [make_server().streamable_http_app() for _ in range(2)]
    for app in apps:
        await serve(app)
    current = apps[0]

    async def switch(scope, receive, send):
        if scope["type"] == "http":
            await current(scope, receive, send)

    find = (await tools_of(toolbox(tickets={"url": await serve(switch) + "/mcp"}), "tickets"))["find"]
    current = Response(status_code=502)
    with pytest.raises(ToolError, match="The call was not made"):
        await call(find, {"title": "x"})
    current = apps[1]
    assert (await call(find, {"title": "x"}))["title"] == "x"


async def test_a_server_that_cannot_be_reached(toolbox, backend, refusing_port):
    url = f"http://ada:hunter2@127.0.0.1:{refusing_port}/mcp"
    servers = {"down": {"url": url}, "keyless": {"url": url, "api_key_env": "NO_SUCH_KEY"}}
    box = toolbox(**servers, exits={"command": ["false"]}, missing={"command": ["./no-such-server"]})
    causes = {"down": "not be reached", "keyless": "NO_SUCH_KEY", "exits": "not be reached", "missing": "not found"}
    assert not any(tool.is_available for tool in (await tools_of(box, *causes)).values())
    listings = await listings_by_server(backend.db, None, list(causes))
    for name, cause in causes.items():
        [problem] = listings[name].problems
        assert f"'{name}'" in problem and cause in problem and "hunter2" not in problem
    with pytest.raises(RunFailure, match="'unknown'") as raised:
        await tools_of(box, "unknown")
    assert not raised.value.transient


async def test_tools_are_listed_on_change_and_a_result_is_checked(toolbox):
    box = toolbox(terse={"command": [sys.executable, str(Path(__file__).parent / "agents" / "terse_server.py")]})
    for _ in range(3):
        tools = await tools_of(box, "terse")
        assert await call(tools["listings"], {}) == {"count": 1}
    with pytest.raises(ToolError, match=r"The call was made, but its result does not fit.*'many' is not of type"):
        await call(tools["wrong"], {})
    await call(tools["grow"], {})

    async def has_grown():
        return (await tools_of(box, "terse")).get("grown")

    assert await call(await eventually(has_grown), {}) == {"count": 2}


async def test_a_change_is_heard_in_the_protocol_without_a_handshake(toolbox, serve):
    app, methods = shop.make_server().streamable_http_app(), []

    async def watched(scope, receive, send):
        methods.append(dict(scope.get("headers", ())).get(b"mcp-method"))
        await app(scope, receive, send)

    box = toolbox(shop={"url": await serve(watched) + "/mcp"})

    async def is_kept():
        methods.clear()
        await tools_of(box, "shop")
        return methods == [b"server/discover"]

    await eventually(is_kept)
    await call((await tools_of(box, "shop"))["grow"], {})

    async def has_grown():
        return "grown" in await tools_of(box, "shop")

    await eventually(has_grown)
    await box.close()
