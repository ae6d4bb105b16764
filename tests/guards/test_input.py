"""Guards on what users send."""

import asyncio

import pytest

from gql_server.base.errors import StartupError
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.guards import house
from tests.guards.house import CARD
from tests.support.callers import JWT_CONFIG, token
from tests.support.conversation import attempt, mutate, run_when
from tests.support.places import places_with

MARK = "[card number]"
RATE = """mutation ($id: ID!, $comment: String) {
  rateMessage(input: {id: $id, rating: DOWN, comment: $comment}) { __typename }
}"""
PATCH = "mutation($id: ID!, $patch: JSON!) { patchSessionState(id: $id, patch: $patch) { __typename } }"


@pytest.mark.parametrize("guards", [["cards"], ["cards", "words"]])
async def test_a_pasted_card_number_reaches_no_table_model_or_title(shop, model, guards):
    chat = await shop.chat(*guards, title=None)
    model.reply(ToolCall("ask_user", {"question": "Which?"}))
    run = await chat.send(f"My card is {CARD}")
    state = await chat.when("INTERRUPTED")
    assert state["title"] == f"My card is {MARK}"
    await mutate(shop.ada, "resolveInterrupt", id=state["pendingInterrupts"][0]["id"], response={"card": CARD})
    first = (await run_when(shop.ada, run, "COMPLETED"))["messages"]["nodes"][0]["id"]

    async def title_was_asked_for():
        return any(request.body["model"] == "titles" for request in model.requests)

    await eventually(title_was_asked_for)
    reply = (await chat.ask("This page", modelContext={"page": CARD}))["messages"]["nodes"][-1]["id"]
    await shop.ada.data(RATE, id=reply, comment=f"You lost {CARD}")
    await shop.ada.data(PATCH, id=chat.id, patch=[{"op": "add", "path": "/card", "value": CARD}])
    await chat.ask(f"{'Long. ' * 2000}{CARD}")
    await mutate(shop.admin, "updateMessage", id=first, content=f"Edited {CARD}")
    halves = [{"text": CARD[:9]}, {"text": CARD[9:]}]
    await mutate(shop.ada, "appendMessage", sessionId=chat.id, role="USER", parts=halves)
    await mutate(shop.ada, "updateSession", id=chat.id, title=f"On {CARD}", goal=f"Charge {CARD}")
    await mutate(shop.ada, "forkSession", messageId=first, title=CARD)
    await mutate(shop.ada, "createSession", agentIds=[shop.agent], title=CARD)
    contents = await chat.contents()
    assert (contents[0], contents[-1], (await chat.state())["title"]) == (f"Edited {MARK}", MARK, f"On {MARK}")
    await chat.ask(f"Again {CARD}", replacesId=first)
    alone = await mutate(shop.ada, "enqueueMessage", agentId=shop.agent, content=CARD)
    await run_when(shop.ada, alone["run"]["id"], "COMPLETED")

    assert await places_with(shop.db, "4111 1111") == set()
    assert not any("4111 1111" in str(request.body) for request in model.requests)
    assert not any("4111 1111" in str(given) for given in house.seen)
    assert await shop.verdicts(chat.id) == ["cards MESSAGE REWRITE"] * 11
    await shop.admin.data('mutation { eraseOwner(owner: "ada") { __typename } }')
    assert await shop.verdicts() == []


async def test_a_repeated_send_finds_the_redacted_message(shop):
    chat, id = await shop.chat("cards"), "0198c0de-0000-7000-8000-000000000001"
    assert await chat.send(CARD, id=id) == await chat.send(CARD, id=id)
    assert await shop.verdicts() == ["cards MESSAGE REWRITE"]


@pytest.mark.parametrize(
    ("guard", "content", "action"),
    [
        ("words", "forbidden", "BLOCK"),
        ("words", "crash", "FAIL"),
        ("words", "nonsense", "FAIL"),
        ("hasty", "wait", "FAIL"),
    ],
)
async def test_a_guard_that_refuses_fails_or_times_out_blocks(shop, model, caplog, guard, content, action):
    chat = await shop.chat(guard)
    for name, input in (
        ("enqueueMessage", {"sessionId": chat.id}),
        ("enqueueMessage", {"agentId": shop.agent}),
        ("appendMessage", {"sessionId": chat.id, "role": "USER"}),
    ):
        assert await attempt(shop.ada, name, content=content, **input) == "GUARD_BLOCKED"
    assert (await chat.contents(), model.requests) == ([], [])
    assert await shop.db.fetchval("SELECT count(*) FROM sessions") == 1
    assert await shop.verdicts() == [f"{guard} MESSAGE {action}"] * 3
    assert len(await shop.verdicts(chat.id)) == 2
    assert "crash" not in caplog.text


async def test_a_slow_guard_holds_no_lock(shop):
    chat = await shop.chat("slow")
    slow = asyncio.create_task(chat.send("wait"))
    await house.gate.reached()
    await chat.ask("Meanwhile")
    assert not slow.done()
    house.gate.release()
    await run_when(shop.ada, await slow, "COMPLETED")
    assert house.gate.arrivals == 1


async def test_an_agent_without_guards_is_left_alone(shop):
    chat = await shop.chat()
    await chat.ask(CARD)
    assert await chat.contents() == [CARD, f"Reply to: {CARD}"]


async def test_a_guard_that_the_configuration_has_lost_blocks(shop, start_server):
    await shop.chat("words", tools=[], visibleTools=[])
    bare = (await start_server({"auth": {"jwt": JWT_CONFIG}})).client(token(sub="sam", role="admin"))
    assert await attempt(bare, "enqueueMessage", agentId=shop.agent, content="Hello") == "GUARD_BLOCKED"
    [warning] = (await bare.data('{ agent(handle: "clerk") { warnings } }'))["agent"]["warnings"]
    assert "blocks everything" in warning
    assert await attempt(bare, "updateAgent", id=shop.agent, guards=["card"]) == "BAD_USER_INPUT"


@pytest.mark.parametrize(
    ("guard", "cause"),
    [
        ({"target": "tests.guards.house:absent"}, "must be a function of one GuardInput"),
        ({"tool": "refund", "when": {"type": "numbr"}, "then": "deny"}, "is no JSON Schema"),
    ],
)
async def test_a_guard_that_cannot_work_stops_the_start(start_backend, guard, cause):
    with pytest.raises(StartupError, match=cause):
        await start_backend({"guards": {"mine": guard}})
