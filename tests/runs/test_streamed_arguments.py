"""A call's arguments stream as the model writes them, to those who ask for them and may see them."""

import json

import pytest

from gql_server.testing.model import Finish, Gate, call_piece
from tests.support.callers import JWT_CONFIG, SECRET, token
from tests.support.conversation import Conversation, Mirror, create_agent, run_when

EVENTS = """subscription($id: ID!, $after: String) {
  sessionEvents(sessionId: $id, after: $after, argumentEvents: true) {
    ... on ArgumentsDelta { messageId partId runId name number text }
    cursor
  }
}"""


async def pieces_until(cursor, events):
    pieces = []
    while (event := await events.next())["cursor"] != cursor:
        pieces += [event] if "text" in event else []
    return pieces


@pytest.mark.parametrize("visible_tools", [[], ["remember"]])
async def test_arguments_stream_to_those_who_may_see_them(start_server, model, monkeypatch, visible_tools):
    monkeypatch.setenv("TEST_JWT_SECRET", SECRET)
    server = await start_server({"auth": {"jwt": JWT_CONFIG}})
    admin, owner = server.client(token(sub="sam", role="admin")), server.client(token())
    agent = await create_agent(admin, "clerk", tools=["remember"], visibleTools=visible_tools)
    chat = await Conversation.start(owner, agentIds=[agent])
    mirror, plain_events = Mirror(await chat.state()), await chat.events()
    admins, owners = [await client.subscribe(EVENTS, id=chat.id) for client in (admin, owner)]

    gate = Gate()
    model.reply(call_piece('{"text": "Likes', "remember"), gate, call_piece(' tea"}'), Finish("tool_calls"))
    model.reply("Noted.")
    run_id = await chat.send("I like tea")
    while "text" not in (first := await admins.next()):
        pass
    assert (first["runId"], first["name"], first["number"], first["text"]) == (run_id, "remember", 0, '{"text": "Likes')
    gate.release()
    state = await chat.when("COMPLETED")
    pieces = [first, *await pieces_until(state["eventCursor"], admins)]
    assert json.loads("".join(piece["text"] for piece in pieces)) == {"text": "Likes tea"}
    reply = (await run_when(admin, run_id, "COMPLETED"))["messages"]["nodes"][-1]
    assert {(piece["messageId"], piece["partId"]) for piece in pieces} == {(reply["id"], reply["parts"][0]["id"])}

    replay = await owner.subscribe(EVENTS, id=chat.id, after=mirror.cursor)
    for events in (owners, replay):
        assert await pieces_until(state["eventCursor"], events) == (pieces if visible_tools else [])
    await mirror.follow(plain_events, chat, state["eventCursor"])
    mirror.assert_equals(state)
