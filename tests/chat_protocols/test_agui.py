"""/agui/{handle}, with @ag-ui/client, which checks the order of events, and with TanStack AI's client."""

import json

import pytest
from ag_ui.core import Event
from pydantic import TypeAdapter

from gql_server.testing.model import Drop, Gate, HttpError, Reasoning, ToolCall
from tests.chat_protocols.stored import only_session

pytestmark = pytest.mark.timeout(300)

EVENTS = TypeAdapter(list[Event])


def user(text):
    return [{"id": f"id of {text}", "role": "user", "content": text}]


def resume(outcome, payload):
    return {
        "resume": [{"interruptId": i["id"], "status": "resolved", "payload": payload} for i in outcome["interrupts"]]
    }


def outline(messages):
    return [
        (message["role"], message.get("content") or "", *(c["function"]["name"] for c in message.get("toolCalls", ())))
        for message in messages
    ]


async def run(driver, messages, parameters=None):
    result = await driver.call("run", messages, parameters or {})
    EVENTS.validate_python(result["events"])
    return result["messages"], result["events"][-1].get("outcome"), result["events"]


async def test_a_chat_with_tools_interrupts_and_a_retry(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("agui")
    await driver.call("open", f"{server.url}/agui/clerk", "thread-1")
    model.reply(Reasoning("Hm."), "Looking.", ToolCall("find_order"))
    model.reply("Order 7.")
    messages, outcome, _ = await run(driver, user("My order?"), {"forwardedProps": {"page": "cart"}})
    result = '{"order":7,"context":{"forwardedProps":{"page":"cart"}}}'
    assert [json.loads(messages[3]["content"]), outcome] == [json.loads(result), {"type": "success"}]
    first = outline(messages)
    assert first[:3] == [("user", "My order?"), ("reasoning", "Hm."), ("assistant", "Looking.", "find_order")]
    assert first[4:] == [("assistant", "Order 7.")]

    model.reply("Refunding.", ToolCall("refund", {"order": 7}))
    model.reply(ToolCall("ask_user", {"question": "More?"}), ToolCall("locate"))
    model.reply("Bye.")
    tools = {"tools": [{"name": "locate", "description": "Finds the user.", "parameters": {"type": "object"}}]}
    messages, outcome, _ = await run(driver, user("Refund it"), tools)
    assert [(i["reason"], i["toolCallId"]) for i in outcome["interrupts"]] == [
        ("tool_call", messages[-1]["toolCalls"][0]["id"])
    ]
    _, outcome, _ = await run(driver, [], resume(outcome, {"approved": True, "editedArgs": {"order": 8}}))
    assert [(i["reason"], i["message"]) for i in outcome["interrupts"]] == [("input_required", "More?")]
    _, outcome, _ = await run(driver, [], resume(outcome, "No"))
    [call_id] = outcome["pendingToolCallIds"]
    messages, _, _ = await run(driver, [{"id": "t", "role": "tool", "toolCallId": call_id, "content": "Oslo"}])
    second = [("user", "Refund it"), ("assistant", "Refunding.", "refund"), ("tool", "refunded 8")]
    second += [("assistant", "", "ask_user", "locate"), ("tool", "No"), ("tool", "Oslo"), ("assistant", "Bye.")]
    assert outline(messages) == first + second

    failing = Gate()
    model.reply(Reasoning("Wrong."), "A first try", failing, Drop())
    model.reply("A second try")
    call = driver.begin("run", user("Once more"))
    await driver.until(lambda: driver.reports["event"][-1].get("delta") == "A first try")
    failing.release()
    third = [("user", "Once more"), ("reasoning", ""), ("assistant", "A second try")]
    assert outline((await driver.finish(call))["messages"]) == first + second + third
    said = ["My order?", "Looking.Order 7.", "Refund it", "Refunding.Bye.", "Once more", "A second try"]
    await (await only_session(server)).shows(*said)

    model.reply("For ever", Gate())
    call = driver.begin("run", user("Go on"))
    await driver.until(lambda: driver.reports["event"][-1].get("delta") == "For ever")
    assert (await server.http.post("/agui/clerk/cancel", json={"threadId": "thread-1"})).json() == {"stopped": True}
    assert (await driver.finish(call))["events"][-1]["outcome"] == {"type": "cancelled"}
    model.reply(HttpError(400, "no such luck"))
    _, _, events = await run(driver, user("Fail"))
    assert (events[-1]["type"], "no such luck" in events[-1]["message"]) == ("RUN_ERROR", True)


async def test_a_subagent_is_suspended_for_its_approval(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("agui")
    await driver.call("open", f"{server.url}/agui/boss", "t")
    model.reply(ToolCall("clerk", {"task": "Refund 7"}))
    model.reply("Asking.", ToolCall("refund", {"order": 7}))
    model.reply("Denied.")
    model.reply("Sorry.")
    messages, outcome, events = await run(driver, user("Refund"))
    started, suspended = (event for event in events if event["type"].startswith("SUBAGENT"))
    [asked] = outcome["interrupts"]
    assert (started["name"], started["parentToolCallId"]) == ("Clerk", messages[1]["toolCalls"][0]["id"])
    assert suspended["outcome"] == {"type": "suspended", "interruptIds": [asked["id"]]}
    assert asked["subagentRunId"] == started["subagentRunId"]

    messages, outcome, events = await run(driver, [], resume(outcome, {"approved": False, "reason": "no"}))
    assert [e["type"] for e in events if e["type"].startswith("SUBAGENT")] == ["SUBAGENT_STARTED", "SUBAGENT_FINISHED"]
    assert outline(message for message in messages if message.get("subagentRunId")) == [
        ("assistant", "Asking.", "refund"),
        ("tool", "The user denied this call: no"),
        ("assistant", "Denied."),
    ]
    assert (outline(messages)[-1], outcome) == (("assistant", "Sorry."), {"type": "success"})


async def test_tanstacks_client(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("tanstack")

    async def shows(*expected, loading=False):
        def check():
            parts = [part for message in driver.view["messages"] for part in message["parts"]]
            shown = [part.get("content") or part.get("name") for part in parts]
            assert (shown, driver.view["loading"], driver.view["error"]) == (list(expected), loading, None)
            return True

        await driver.until(check)

    await driver.call("open", f"{server.url}/agui/clerk", "t")
    model.reply("Looking.", ToolCall("find_order"))
    model.reply("Order 7.")
    await driver.call("act", "sendMessage", "My order?")
    said = ["My order?", "Looking.", "find_order", '{"order":7}', "Order 7."]
    await shows(*said)

    failing = Gate()
    model.reply(ToolCall("refund", {"order": 7}))
    model.reply("A first try", failing, Drop())
    model.reply("Refunded.")
    await driver.call("act", "sendMessage", "Refund it")
    await driver.until(lambda: driver.view["interrupts"])
    await driver.call("answer", {"approved": True})
    await shows(*said, "Refund it", "refund", "refunded 7", "A first try", loading=True)
    failing.release()
    await shows(*said, "Refund it", "refund", "refunded 7", "Refunded.")

    model.reply("For ever", Gate())
    driver.begin("act", "reload")
    await shows(*said, "Refund it", "refund", "refunded 7", "For ever", loading=True)
    await driver.call("act", "stop")
    chat = await only_session(server)
    await chat.when("STOPPED")
    await chat.shows("My order?", "Looking.Order 7.", "Refund it", "For ever")
