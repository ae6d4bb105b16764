"""A tool server's questions, in the protocol that asks between rounds and in those that ask during a call."""

import asyncio
import json
import sys
from functools import partial

import pytest
from mcp import Client

from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from gql_server.engine.tools import mcp_questions, mcp_server
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.providers.agents import travel
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when
from tests.support.places import places_with
from tests.support.upkeep import purge

STDIO = {"command": [sys.executable, travel.__file__]}
PARTY = {"traveller": "Ada", "seats": 2}
GUARDS = {"words": {"target": "tests.guards.house:words", "stages": ["result"]}}
both_protocols = pytest.mark.parametrize("protocol", ["auto", "legacy"])
older_protocol = pytest.mark.parametrize("protocol", ["legacy"])


@pytest.fixture
def protocol():
    return "auto"


@pytest.fixture
def start(start_server, serve, model, monkeypatch, protocol):
    """Starts a server whose model makes the call that the user spells, and then repeats its result."""
    monkeypatch.setattr(mcp_server, "Client", partial(Client, mode=protocol))

    def script(request):
        role, text = request.turns[-1]
        return text if role == "tool" else [ToolCall(*json.loads(text))]

    model.script = script

    async def start(section=None, guards=(), **runs):
        section = section or {"url": f"{await serve(travel.make_server().streamable_http_app())}/mcp"}
        server = await start_server(config := {"tool_servers": {"travel": section}, "runs": runs, "guards": GUARDS})
        server.agent = await create_agent(server, "clerk", tools=["travel"], guards=list(guards))
        server.start_another = partial(start_server, config)
        return server

    return start


async def call(server, tool, user="ada", **arguments):
    chat = await Conversation.start(server.client((await new_key(server, "USER", user))[1]), agentIds=[server.agent])
    chat.run = await chat.send(json.dumps([tool, arguments]))
    return chat


async def question(chat):
    [asked] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    return asked


async def answer(chat, **input):
    await mutate(chat.client, "resolveInterrupt", id=(await question(chat))["id"], **input)


async def result(chat):
    await run_when(chat.client, chat.run, "COMPLETED")
    assert (await chat.state())["pendingInterrupts"] == []
    return (await chat.contents())[-1]


@both_protocols
async def test_a_form_is_checked_and_the_wait_is_not_the_tools_time(start):
    chat = await call(await start(tool_seconds=1.5), "book", city="Oslo")
    asked = await question(chat)
    assert asked["kind"] == "QUESTION"
    assert asked["request"].pop("schema")["required"] == ["traveller", "seats"]
    assert asked["request"] == {"question": "Who goes to Oslo?", "toolServer": "travel", "fields": list(PARTY)}
    for wrong in (
        "Ada",
        True,
        {"traveller": "Ada"},
        PARTY | {"seats": 10},
        PARTY | {"pet": "cat"},
        PARTY | {"seats": None},
    ):
        assert await attempt(chat.client, "resolveInterrupt", id=asked["id"], response=wrong) == "BAD_USER_INPUT"
    await asyncio.sleep(1.6)
    for _ in range(2):
        await mutate(chat.client, "resolveInterrupt", id=asked["id"], response=PARTY)
    assert await result(chat) == "Oslo: 2 for Ada"


@both_protocols
async def test_guards_judge_a_question_as_a_result(start):
    server = await start(guards=["words"])
    rewritten, blocked = [await call(server, "book", city=city) for city in ("Kite", "internal")]
    assert (await question(rewritten))["request"]["question"] == "Who goes to it?"
    await answer(rewritten, response=PARTY)
    assert await result(rewritten) == "it: 2 for Ada"
    await result(blocked)
    assert await places_with(server.backend.db, "Who goes to internal") == set()


@both_protocols
async def test_the_server_learns_of_a_refusal_a_cancel_and_an_expiry(start):
    server = await start()
    declined, cancelled, expired = [await call(server, "book", city="Oslo") for _ in range(3)]
    await answer(declined, approved=False)
    await mutate(cancelled.client, "cancelInterrupt", (await question(cancelled))["id"])
    id = (await question(expired))["id"]
    await server.backend.db.fetch("UPDATE interrupts SET expires_at = now() WHERE id = $1", id)
    assert await attempt(expired.client, "resolveInterrupt", id=id, response=PARTY) == "CONFLICT"
    assert [await result(chat) for chat in (declined, cancelled, expired)] == ["decline", "cancel", "cancel"]


async def test_a_link_must_be_a_web_address_and_be_accepted(start):
    server = await start()
    accepted, declined, odd = [
        await call(server, "pay", url=url) for url in ("https://pay.example/1", "https://pay.example/2", "javascript:1")
    ]
    request = (await question(accepted))["request"]
    assert request == {"question": "Pay.", "toolServer": "travel", "url": "https://pay.example/1"}
    await answer(accepted, approved=True)
    await answer(declined, response=False)
    assert await result(accepted) == "Paid."
    assert "did not open the link" in await result(declined)
    assert "no web address" in await result(odd)


@pytest.mark.parametrize("section", [None, STDIO], ids=["the tool server stays", "it loses its state's key"])
async def test_questions_survive_a_restart_and_none_is_asked_twice(start, section):
    chat = await call(server := await start(section), "cater", city="Oslo")
    await answer(chat, response=PARTY)
    assert (await question(chat))["request"]["question"] == "What does Ada eat?"
    await eventually(lambda: server.worker.active == 0)
    await server.worker.drain()
    await server.start_another()
    await answer(chat, response={"vegan": True})
    assert await result(chat) == "Oslo: vegan is True"

    assert "interrupts.continuation" in await places_with(server.backend.db, "traveller")
    await mutate(server, "deleteSession", chat.id)
    await purge(server.backend)
    assert await places_with(server.backend.db, "traveller") == set()


@older_protocol
async def test_a_question_in_an_open_call_ends_with_the_call_or_the_worker(start):
    server = await start(drain_seconds=0.1)
    assert await result(await call(server, "ask_briefly")) == "Too late."
    await question(chat := await call(server, "book", city="Oslo"))
    await server.worker.drain()
    await server.start_another()
    assert await result(chat) == f"Error: {UNKNOWN_OUTCOME}"


@older_protocol
@pytest.mark.parametrize("section", [None, STDIO], ids=["http", "stdio"])
async def test_no_user_gets_anothers_question(start, section, monkeypatch):
    monkeypatch.setattr(mcp_questions, "_DOUBT_SECONDS", 2)
    server = await start(section)
    other, first = await call(server, "dawdle", "bob"), await call(server, "ask_late", city="Oslo")
    assert (await question(first))["request"]["question"] == "Who goes to Oslo?"
    assert await result(other) == "Done."

    chats = {city: await call(server, "ask_late", city, city=city) for city in ("Rome", "Lima")}
    asked = 0
    for city, chat in chats.items():

        async def settled(chat=chat):
            return (state := await chat.state())["status"] != "RUNNING" and state

        if (await eventually(settled))["pendingInterrupts"]:
            assert (await question(chat))["request"]["question"] == f"Who goes to {city}?"
            await answer(chat, response=PARTY | {"traveller": city})
            assert await result(chat) == f"{city}: {city}"
            asked += 1
        else:
            assert (await result(chat)).startswith("Error")
    assert asked == 2 or section is STDIO
    await answer(first, response=PARTY)
    assert await result(first) == "Oslo: Ada"


@older_protocol
async def test_a_second_question_does_not_reach_the_only_call_that_has_none(start):
    server = await start(STDIO)
    await question(asking := await call(server, "ask_twice"))
    bystander = await call(server, "stand_by", "bob")

    async def settled():
        return (state := await bystander.state())["status"] != "RUNNING" and state

    assert (await eventually(settled))["pendingInterrupts"] == []
    assert await result(bystander) == "Stood by."
    await answer(asking, response=PARTY)
    assert await result(asking) == "Asked."
