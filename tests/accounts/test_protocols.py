"""The link to sign in at, in the chat protocols and the console."""

import json

import pytest
from playwright.async_api import expect

from tests.accounts.steps import FINISH, App, asked, caller
from tests.support.callers import new_key
from tests.support.console import Console
from tests.support.conversation import Conversation


@pytest.fixture
async def app(start_server, model, crm):
    return await App().start(start_server, model, crm.section)


@pytest.fixture
async def ada(app):
    return await caller(app.server, "ada")


async def events_of(client, path, body):
    lines = (await client.http.post(path, json=body)).text.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data: {")]


async def test_the_ai_sdk_gets_the_link_as_data_and_then_the_rest_of_the_reply(ada, crm):
    question = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "add_note"}]}
    body = {"id": "chat", "trigger": "submit-message", "messages": [question]}
    [link] = [event for event in await events_of(ada, "/chat/sales", body) if event["type"] == "data-authorization"]
    loaded = (await ada.http.get("/chat/sales/chat")).json()
    reply = (loaded["messages"] if isinstance(loaded, dict) else loaded)[-1]
    assert reply["parts"][-1] == link
    assert reply["parts"][-2]["providerExecuted"]

    await ada.data(FINISH, url=await crm.open_link(link["data"]["url"], "ada@crm"))

    rest = await events_of(ada, "/chat/sales", body | {"messages": [question, reply]})
    assert "".join(event["delta"] for event in rest if event["type"] == "text-delta") == "Noted as ada@crm."


async def test_ag_ui_gets_an_interrupt_and_resumes_it(ada, crm):
    messages = [{"id": "m1", "role": "user", "content": "add_note"}]
    body = {"threadId": "chat", "runId": "1", "messages": messages, "tools": [], "context": []}
    [interrupt] = (await events_of(ada, "/agui/sales", body))[-1]["outcome"]["interrupts"]
    url = interrupt["metadata"]["request"]["url"]
    assert (interrupt["reason"], interrupt["message"]) == (
        "gql-server:authorization",
        f"Sign in to crm to go on: {url}",
    )

    await ada.data(FINISH, url=await crm.open_link(url, "ada@crm"))

    resume = [{"interruptId": interrupt["id"], "status": "resolved"}]
    rest = await events_of(ada, "/agui/sales", body | {"runId": "2", "resume": resume})
    assert "".join(event["delta"] for event in rest if event["type"] == "TEXT_MESSAGE_CONTENT") == "Noted as ada@crm."


async def test_an_openai_client_gets_the_link_as_a_call_and_the_reply_for_its_result(ada, crm):
    body = {"model": "sales", "messages": [{"role": "user", "content": "add_note"}]}
    message = (await ada.http.post("/v1/chat/completions", json=body)).json()["choices"][0]["message"]
    [call] = message["tool_calls"]
    assert call["function"]["name"] == "sign_in"

    await ada.data(FINISH, url=await crm.open_link(json.loads(call["function"]["arguments"])["url"], "ada@crm"))

    body["messages"] += [message, {"role": "tool", "tool_call_id": call["id"], "content": "done"}]
    answer = (await ada.http.post("/v1/chat/completions", json=body)).json()
    assert (answer["choices"][0]["message"]["content"], crm.notes) == ("Noted as ada@crm.", ["ada@crm"])


async def test_the_console_shows_the_link_to_the_owner_alone(app, ada, page, start_server, crm):
    chat = await Conversation.start(ada, agentIds=[app.agent])
    await chat.send("add_note")
    url, link = (await asked(chat))["request"]["url"], page.get_by_role("link", name="Sign in")

    await page.goto(f"{app.server.url}/#/sessions/{chat.id}")
    await expect(page.get_by_text("Sales needs them to sign in.")).to_be_visible(timeout=30_000)
    await expect(link).to_have_count(0)

    closed = await start_server({"tool_servers": {"crm": crm.section}}, require_auth=True, worker=False)
    await Console(page).open_signed_in(closed.url, (await new_key(closed, "USER", "ada"))[1], f"/sessions/{chat.id}")
    await expect(link).to_have_attribute("href", url, timeout=30_000)
    await page.get_by_label("Waiting for you").get_by_role("button", name="Cancel").click()
    await chat.when("COMPLETED")
