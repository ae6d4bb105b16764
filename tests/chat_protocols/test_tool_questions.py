"""A tool server's form is answered through each protocol, by its stock client."""

import json
import sys
from functools import partial

import openai
import pytest
from mcp import Client

from gql_server.engine.tools import mcp_server
from gql_server.testing.model import ToolCall
from tests.chat_protocols.test_agui import resume, run, user
from tests.chat_protocols.test_ai_sdk import say
from tests.providers.agents import travel
from tests.support.conversation import create_agent

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PARTY, MEAL, DONE = {"traveller": "Ada", "seats": 2}, {"vegan": True}, "Oslo: vegan is True"
QUESTIONS = {"Who goes to Oslo?": PARTY, "What does Ada eat?": MEAL}


@pytest.fixture(params=["auto", "legacy"])
async def server(request, start_server, model, monkeypatch):
    monkeypatch.setattr(mcp_server, "Client", partial(Client, mode=request.param))
    server = await start_server({"tool_servers": {"travel": {"command": [sys.executable, travel.__file__]}}})
    await create_agent(server, "clerk", tools=["travel"])
    model.reply(ToolCall("cater", {"city": "Oslo"}))
    model.script = lambda request: request.turns[-1][1]
    return server


async def test_the_ai_sdk(server, start_driver):
    driver = await start_driver("ai-sdk")
    await driver.call("open", f"{server.url}/chat/clerk", "chat", {})
    await say(driver, "Go")

    def last_part(has):
        part = driver.view["messages"][-1]["parts"][-1]
        assert driver.view["status"] == "ready" and has(part), driver.view
        return part

    for question, answer in QUESTIONS.items():
        asks = partial(last_part, lambda part, question=question: part.get("input", {}).get("question") == question)
        part = await driver.until(asks)
        assert (part["type"], part["input"]["fields"]) == ("tool-ask_user", list(answer))
        output = {"tool": "ask_user", "toolCallId": part["toolCallId"], "output": answer}
        await driver.call("act", "addToolOutput", output)
    await driver.until(partial(last_part, lambda part: part.get("text") == DONE))


async def test_ag_ui(server, start_driver):
    driver = await start_driver("agui")
    await driver.call("open", f"{server.url}/agui/clerk", "thread")
    messages, outcome, _ = await run(driver, user("Go"))
    for question, answer in QUESTIONS.items():
        [asked] = outcome["interrupts"]
        assert (asked["message"], asked["metadata"]["request"]["fields"]) == (question, list(answer))
        messages, outcome, _ = await run(driver, [], resume(outcome, answer))
    assert messages[-1]["content"] == DONE


async def test_openai(server):
    messages = [{"role": "user", "content": "Go"}]
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        complete = partial(client.chat.completions.create, model="clerk", messages=messages)
        for question, answer in QUESTIONS.items():
            reply = (await complete()).choices[0].message
            [call] = reply.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)["question"]) == ("ask_user", question)
            messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": json.dumps(answer)}]
        assert (await complete()).choices[0].message.content == DONE
