"""Shared state, the page's context and streamed arguments, with the protocols' own clients."""

import json

import pytest

from gql_server.testing.model import Drop, Finish, Gate, ToolCall, call_piece
from tests.chat_protocols.test_agui import outline, run, user
from tests.chat_protocols.test_ai_sdk import shows
from tests.providers.agents import office
from tests.runs.test_state import add, patch, read
from tests.support.conversation import Conversation, create_agent

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
async def server(start_server):
    server = await start_server({"tools": office.TOOLS})
    await create_agent(server, "clerk", tools=["tick"], visibleTools=["tick"])
    return server


async def gets_delta(driver, delta):
    await driver.until(lambda: any(event.get("delta") == delta for event in driver.reports["event"]))


async def test_agui_shares_state_and_loses_no_edit(server, start_driver, model):
    driver = await start_driver("agui")
    await driver.call("open", f"{server.url}/agui/clerk", "thread-1")
    await driver.call("setState", {"title": "Trip"})
    model.reply(ToolCall("tick", {"step": "pack"}))
    _, _, events = await run(driver, user("Pack"), {"context": [{"description": "page", "value": "/trips/7"}]})
    assert "/trips/7" in (asked := model.requests[0].turns[-1][1]) and '{"title":"Trip"}' in asked
    assert [event["snapshot"] for event in events if "snapshot" in event] == [{"title": "Trip", "pack": "done"}]

    chat = Conversation(server, events[0]["metadata"]["sessionId"])
    await patch(chat, add("/pack", "again"), add("/note", "from elsewhere"))
    await driver.call("setState", {"pack": "done", "budget": 5})
    await run(driver, user("Go on"))
    merged = {"pack": "again", "note": "from elsewhere", "budget": 5}
    assert (await read(chat))["state"] == await driver.call("getState") == merged


async def test_agui_streams_arguments_and_takes_back_an_abandoned_call(server, start_driver, model):
    driver = await start_driver("agui")
    await driver.call("open", f"{server.url}/agui/clerk", "thread-1")
    first, second = Gate(), Gate()
    model.reply(call_piece('{"step": "lost', "tick"), first, Drop())
    model.reply("Ticking.", call_piece('{"step": "pa', "tick"), second, call_piece('ck"}'), Finish("tool_calls"))
    model.reply("Done.")
    running = driver.begin("run", user("Pack"))
    for gate, delta in ((first, '{"step": "lost'), (second, '{"step": "pa')):
        await gets_delta(driver, delta)
        gate.release()
    messages = (await driver.finish(running))["messages"]
    assert outline(messages)[1:] == [
        ("assistant", "Ticking.", "tick"),
        ("tool", '{"pack":"done"}'),
        ("assistant", "Done."),
    ]
    assert json.loads(messages[1]["toolCalls"][0]["function"]["arguments"]) == {"step": "pack"}

    gate = Gate()
    model.reply(call_piece('{"step": "g', "tick"), gate, call_piece('o"}'), Finish("tool_calls"))
    running = driver.begin("run", user("Go"))
    await gets_delta(driver, '{"step": "g')
    gate.release()
    events = (await driver.finish(running))["events"]
    assert [event["delta"] for event in events if event["type"] == "TOOL_CALL_ARGS"] == ['{"step": "g', 'o"}']
    assert "MESSAGES_SNAPSHOT" not in [event["type"] for event in events]


async def test_the_ai_sdk_shows_arguments_as_they_are_written(server, start_driver, model):
    driver = await start_driver("ai-sdk")
    await driver.call("open", f"{server.url}/chat/clerk", "chat-1", {})
    failing, gate = Gate(), Gate()
    model.reply(call_piece('{"step": "lost', "tick"), failing, Drop())
    model.reply(call_piece('{"step": "pa', "tick"), gate, call_piece('ck"}'), Finish("tool_calls"))
    model.reply("Done.")
    sending = driver.begin("act", "sendMessage", {"text": "Pack"})
    await shows(driver, ("tool-tick", "input-streaming", None), status="streaming")
    failing.release()
    await driver.until(lambda: {"step": "pa"} in [part.get("input") for part in driver.view["messages"][-1]["parts"]])
    gate.release()
    await driver.finish(sending)
    await shows(driver, ("tool-tick", "output-available", {"pack": "done"}), "Done.")
