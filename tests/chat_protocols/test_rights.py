"""Credentials, visibility, limits, staff and bad input, which are the same on every chat route."""

import asyncio
import json
from typing import NamedTuple

import pytest

from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.waiting import eventually
from tests.chat_protocols.stored import only_session, sessions
from tests.clients.users import token
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate


def ai_sdk(handle, text, chat):
    message = {"id": f"m{len(text)}", "role": "user", "parts": [{"type": "text", "text": text}]}
    return f"/chat/{handle}", {"id": chat, "messages": [message]}


def agui(handle, text, chat):
    message = {"id": f"m{len(text)}", "role": "user", "content": text}
    return f"/agui/{handle}", {"threadId": chat, "runId": "r", "messages": [message]}


def openai(handle, text, _):
    return "/v1/chat/completions", {"model": handle, "stream": True, "messages": [{"role": "user", "content": text}]}


class Protocol(NamedTuple):
    request: object
    error_message: object

    async def send(self, client, text="Hi", handle="clerk", chat="c"):
        path, body = self.request(handle, text, chat)
        return await client.http.post(path, content=json.dumps(body), headers={"content-type": "application/json"})

    async def refusal(self, client, *args, **options):
        response = await self.send(client, *args, **options)
        assert response.is_error, response.text
        return response.status_code, self.error_message(response)


AI_SDK = Protocol(ai_sdk, lambda response: response.text)
AGUI = Protocol(agui, lambda response: response.json()["message"])
OPENAI = Protocol(openai, lambda response: response.json()["error"]["message"])
each_protocol = pytest.mark.parametrize("protocol", [AI_SDK, AGUI, OPENAI], ids=lambda p: p.request.__name__)


@each_protocol
async def test_who_may_send_what(protocol, start_shop, model):
    limits = {"user_enqueues_per_minute": 2, "request_bytes": 5000, "sockets_per_user": 1}
    server = await start_shop(auth={}, limits=limits)
    ada, bob = server.client(token()), server.client(token("bob"))
    await create_agent(server.admin, "secret", visibility="PRIVATE")
    assert (await protocol.refusal(server))[0] == 401
    assert await protocol.refusal(ada, handle="secret") == await protocol.refusal(ada, handle="nobody")
    assert (await protocol.refusal(ada, handle="secret"))[0] == 404
    assert (await protocol.refusal(ada, "x" * 5000))[0] == 413
    for text in ("\x00", "\ud800"):
        assert (await protocol.refusal(ada, text))[0] == 400
    path, _ = protocol.request("clerk", "", "")
    for body in ([], {"messages": 1}, None):
        assert (await ada.http.post(path, json=body)).status_code == 400
    assert (await ada.http.post(path, content="{}", headers={"content-type": "text/plain"})).status_code == 415
    assert await sessions(server.admin) == []

    for client, text in [(ada, "ada"), (bob, "bob")]:
        assert (await protocol.send(client, text)).status_code == 200
        await (await only_session(client)).shows(text, f"Reply to: {text}")
    _, boss = await new_key(server, "ADMIN", "boss")
    assert (await protocol.send(server.client(boss), handle="secret")).status_code == 200
    await protocol.send(ada, "second")
    status, message = await protocol.refusal(ada, "the third")
    assert (status, "limits.user_enqueues_per_minute" in message) == (429, True)

    key_id, secret = await new_key(server, "USER", "eve")
    eve, gate = server.client(secret), Gate()
    model.reply("Before", gate, "after")
    streaming = asyncio.create_task(protocol.send(eve))
    await gate.reached()
    assert "limits.sockets_per_user" in (await protocol.refusal(eve, "Other"))[1]
    await server.admin.data("mutation($id: ID!) { revokeApiKey(id: $id) { __typename } }", id=key_id)
    assert "key was revoked" in (await streaming).text
    gate.release()
    await (await sessions(server.admin))[-1].shows("Hi", "Beforeafter")


@each_protocol
async def test_a_relay_names_its_users_and_they_share_no_chat(protocol, start_shop):
    server = await start_shop(auth={})
    _, key = await new_key(server)
    relay = server.client(key)
    if protocol is not OPENAI:
        status, message = await protocol.refusal(relay, chat="main")
        assert (status, "X-On-Behalf-Of" in message) == (400, True)
    for owner in ("ada", "bob"):
        relay.http.headers["X-On-Behalf-Of"] = owner
        assert (await protocol.send(relay, owner, chat="main")).status_code == 200
        await (await only_session(server.client(token(owner)))).shows(owner, f"Reply to: {owner}")


@each_protocol
async def test_the_stream_waits_while_staff_approve(protocol, start_shop, model):
    server = await start_shop(auth={})
    model.reply(ToolCall("close_account"))
    model.reply("It is closed.")
    streaming = asyncio.create_task(protocol.send(server.client(token())))
    chat = (await eventually(lambda: sessions(server.admin)))[0]
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(server.admin, "resolveInterrupt", id=asked["id"], approved=True)
    text = (await streaming).text
    assert ("It is closed." in text, asked["id"] in text) == (True, False)


async def test_sessions_by_id_takeover_and_repeats(start_shop, model):
    server = await start_shop(auth={})
    ada, bob = server.client(token()), server.client(token("bob"))
    secret = await create_agent(server.admin, "secret", visibility="PRIVATE")
    assert "secret" not in (await ada.http.get("/v1/models")).text
    chat = await Conversation.start(server.admin, owner="ada", agentIds=[secret])
    to_chat = {"handle": "secret", "chat": chat.id}
    for response in await asyncio.gather(*(AI_SDK.send(ada, **to_chat) for _ in range(3))):
        assert "Reply to: " in response.text
    await chat.shows("Hi", "Reply to: Hi")
    assert (await AI_SDK.refusal(bob, **to_chat))[0] == 404
    assert (await bob.http.get(f"/chat/clerk/{chat.id}")).json() == []

    await mutate(server.admin, "takeOverSession", chat.id)
    assert "data-takenOver" in (await AI_SDK.send(ada, "Help", **to_chat)).text
    assert '"takenOver"' in (await AGUI.send(ada, "Hello", **to_chat)).text
    await chat.append("ASSISTANT", "Staff here.")
    *_, reply = loaded = (await ada.http.get(f"/chat/secret/{chat.id}")).json()
    assert [message["parts"][-1]["text"] for message in loaded[2:]] == ["Help", "Hello", "Staff here."]
    assert (reply["metadata"]["fromStaff"], len(model.requests)) == (True, 1)

    await OPENAI.send(bob)
    taken = (await sessions(server.admin))[-1]
    await mutate(server.admin, "takeOverSession", taken.id)
    history = [("user", "Hi"), ("assistant", "Reply to: Hi"), ("user", "Help")]
    body = {"model": "clerk", "messages": [{"role": role, "content": text} for role, text in history]}
    assert (await bob.http.post("/v1/chat/completions", json=body)).status_code == 409
    await taken.shows("Hi", "Reply to: Hi", "Help")


async def test_a_staff_approval_cannot_be_answered_here(start_shop, model):
    server = await start_shop()
    chat = await Conversation.start(server)
    model.reply(ToolCall("close_account"))
    await chat.send("@clerk Close it")
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    entry = {"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}
    body = {"threadId": chat.id, "runId": "r", "messages": [], "resume": [entry]}
    async with server.http.stream("POST", "/agui/clerk", json=body) as response:
        assert "RUN_STARTED" in await anext(response.aiter_lines())
    assert (await chat.state())["pendingInterrupts"] == [asked]


async def test_a_spent_budget_refuses_a_message(start_shop):
    server = await start_shop(auth={})
    ada = server.client(token())
    assert "Reply to: " in (await AI_SDK.send(ada, chat="first")).text
    await server.admin.data('mutation { setBudget(input: {owner: "ada", tokens: 10}) { __typename } }')
    for protocol in (AI_SDK, AGUI, OPENAI):
        assert (await protocol.refusal(ada))[0] == 402
    await only_session(ada)


async def test_an_allow_list_closes_the_routes_to_users(start_shop, tmp_path):
    (tmp_path / "allowed.json").write_text(json.dumps({"me": "{ viewer { role } }"}))
    server = await start_shop(auth={"allowed_operations": [str(tmp_path / "allowed.json")]})
    ada, boss = server.client(token()), server.client((await new_key(server, "ADMIN", "boss"))[1])
    for protocol in (AI_SDK, AGUI, OPENAI):
        status, message = await protocol.refusal(ada)
        assert (status, "auth.allowed_operations" in message) == (403, True)
        assert (await protocol.send(boss)).status_code == 200
    for path in ("/chat/clerk/c", "/chat/clerk/c/stream", "/v1/models"):
        assert (await ada.http.get(path)).status_code == 403
