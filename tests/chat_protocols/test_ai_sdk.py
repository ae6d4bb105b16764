"""/chat/{handle}, with the AI SDK's `useChat`."""

import asyncio
import json

import pytest

from gql_server.testing.model import Drop, Gate, HttpError, Reasoning, ToolCall
from tests.chat_protocols.stored import only_session
from tests.support.conversation import Conversation

pytestmark = pytest.mark.timeout(300)

CHAT_ID = "my chat/1"
AGENTS = "{ agents { nodes { id handle } } }"


def brief(part):
    return part["text"] if "text" in part else (part["type"], part.get("state"), part.get("output"))


def outline(messages):
    return [[brief(part) for part in message["parts"] if part["type"] != "step-start"] for message in messages]


async def shows(driver, *last, status="ready"):
    """Waits until the last message has these parts."""

    def check():
        assert (outline(driver.view["messages"])[-1:], driver.view["status"]) == ([list(last)], status), driver.view
        return driver.view["messages"][-1]

    return await driver.until(check)


async def say(driver, text, **more):
    await driver.call("act", "sendMessage", {"text": text, **more})


async def approve(driver, message, **answer):
    await driver.call("act", "addToolApprovalResponse", {"id": message["parts"][-1]["approval"]["id"], **answer})


async def test_a_chat_with_tools_approvals_and_branches(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("ai-sdk")
    api, tools = f"{server.url}/chat/clerk", {"locate": {"description": "Finds the user."}}
    assert await driver.call("open", api, CHAT_ID, {"tools": tools}) == []
    model.reply(Reasoning("Hm."), "Looking.", ToolCall("find_order"))
    model.reply("It is ", "order 7.")
    await say(driver, "My order?")
    found = ("tool-find_order", "output-available", {"order": 7})
    await shows(driver, "Hm.", "Looking.", found, "It is order 7.")

    model.reply("Refunding.", ToolCall("refund", {"order": 7}))
    model.reply(ToolCall("refund", {"order": 8}))
    model.reply("One of two.")
    await say(driver, "Refund it")
    asking, refunded = ("tool-refund", "approval-requested", None), ("tool-refund", "output-available", "refunded 7")
    await approve(driver, await shows(driver, "Refunding.", asking), approved=True)
    await shows(driver, "Refunding.", refunded, asking)
    streamed = driver.view["messages"]
    loaded = await driver.call("open", api, CHAT_ID, {"tools": tools})
    assert (outline(loaded), [m["id"] for m in loaded]) == (outline(streamed), [m["id"] for m in streamed])
    await approve(driver, loaded[-1], approved=False, reason="not mine")
    await shows(driver, "Refunding.", refunded, ("tool-refund", "output-denied", None), "One of two.")
    assert "not mine" in model.requests[-1].turns[-1][1]
    assert driver.reports["toolCall"] == []

    model.reply(ToolCall("locate"))
    model.reply("In Oslo.")
    await say(driver, "Where am I?")
    await shows(driver, ("tool-locate", "input-available", None))
    [call] = driver.reports["toolCall"]
    await driver.call("act", "addToolOutput", {"tool": "locate", "toolCallId": call["toolCallId"], "output": "Oslo"})
    await shows(driver, ("tool-locate", "output-available", "Oslo"), "In Oslo.")
    assert model.requests[-1].turns[-1] == ("tool", "Oslo")

    await driver.call("act", "regenerate", None)
    await shows(driver, ("tool-locate", "output-available", "Oslo"), "Reply to: Where am I?")
    assert len(driver.reports["toolCall"]) == 1
    await say(driver, "Thanks", messageId=loaded[2]["id"])
    await shows(driver, "Reply to: Thanks")
    chat = await only_session(server)
    await chat.shows("My order?", "Looking.It is order 7.", "Thanks", "Reply to: Thanks")
    assert outline(await driver.call("open", api, CHAT_ID)) == outline(driver.view["messages"])
    assert driver.view["messages"][-1]["metadata"] == {"sessionId": chat.id}


async def test_retries_leaving_stopping_and_failing(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("ai-sdk")
    api = f"{server.url}/chat/clerk"
    await driver.call("open", api, "c")
    failing, finishing = Gate(), Gate()
    model.reply(ToolCall("find_order"))
    model.reply("A first try", failing, Drop())
    model.reply("A second", finishing, " try")
    driver.begin("act", "sendMessage", {"text": "Go"})
    found = ("tool-find_order", "output-available", {"order": 7})
    await shows(driver, found, "A first try", status="streaming")
    failing.release()
    await shows(driver, found, "A second", status="streaming")

    driver.reports["view"].clear()
    await driver.call("open", api, "c", {"resume": True})
    await shows(driver, found, "A second", status="streaming")
    finishing.release()
    await shows(driver, found, "A second try")
    assert (len(driver.view["messages"]), len(model.requests)) == (2, 3)
    assert (await server.http.get("/chat/clerk/c/stream")).status_code == 204

    model.reply("For ever", Gate())
    driver.begin("act", "sendMessage", {"text": "More"})
    await shows(driver, "For ever", status="streaming")
    assert (await server.http.post("/chat/clerk/c/stop")).json() == {"stopped": True}
    await shows(driver, "For ever")
    await (await only_session(server)).when("STOPPED")

    model.reply(HttpError(400, "no such luck"))
    await say(driver, "Again")
    await shows(driver, status="error")
    assert "no such luck" in driver.view["error"]
    await driver.call("act", "regenerate", None)
    await shows(driver, "Reply to: Again")
    await say(driver, " ")
    await driver.until(lambda: "is blank" in (driver.view["error"] or ""))


async def test_a_subagents_approval_and_a_question_left_open(start_shop, start_driver, model):
    server, driver = await start_shop(), await start_driver("ai-sdk")
    await driver.call("open", f"{server.url}/chat/boss", "c")
    model.reply(ToolCall("clerk", {"task": "Refund 7"}))
    model.reply("Quietly.", ToolCall("refund", {"order": 7}))
    model.reply("Refunded.")
    model.reply("Done.")
    await say(driver, "Refund")
    waiting = [("tool-clerk", "input-available", None), ("tool-refund", "approval-requested", None)]
    message = await shows(driver, *waiting)
    assert message["parts"][-1]["input"] == {"order": 7}
    assert outline((await server.http.get("/chat/boss/c")).json())[-1] == waiting
    await approve(driver, message, approved=True)
    delegated = ("tool-clerk", "output-available", "Quietly.Refunded.")
    await shows(driver, delegated, ("tool-refund", "output-available", "Approved."), "Done.")

    await driver.call("open", f"{server.url}/chat/clerk", "c")
    model.reply(ToolCall("ask_user", {"question": "Which?"}))
    await say(driver, "Refund")
    await shows(driver, ("tool-ask_user", "input-available", None))
    await say(driver, "Never mind")
    await shows(driver, "Reply to: Never mind")


async def test_a_turn_with_steering_and_a_hand_off_is_one_message(start_shop, model):
    server, gate = await start_shop(), Gate()
    agents = {agent["handle"]: agent["id"] for agent in (await server.data(AGENTS))["agents"]["nodes"]}
    chat = await Conversation.start(server, agentIds=[agents["clerk"], agents["boss"]])
    model.reply("Looking.", gate, ToolCall("find_order"))
    model.reply("[@boss: Decide]")
    model.reply("Agreed.")
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Go"}]}
    streaming = asyncio.create_task(server.http.post("/chat/clerk", json={"id": chat.id, "messages": [message]}))
    await gate.reached()
    await chat.send("Quickly", ifBusy="STEER")
    gate.release()
    chunks = [json.loads(line[6:]) for line in (await streaming).text.splitlines() if line.startswith("data: {")]
    said = ["Looking.", "[@boss: Decide]", "Agreed."]
    assert [chunk["delta"] for chunk in chunks if "delta" in chunk] == said
    _, reply, steering = loaded = (await server.http.get(f"/chat/clerk/{chat.id}")).json()
    assert [part for part in outline(loaded)[1] if isinstance(part, str)] == said
    assert (reply["id"], outline([steering])) == (chunks[0]["messageId"], [["Quickly"]])
