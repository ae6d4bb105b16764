"""Instructions and tools that repeat are stored once, and an owner's part of them goes with the owner."""

import asyncio
import hashlib

import pytest

from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate
from tests.support.places import places_with
from tests.support.upkeep import purge
from tests.support.usage import calls_of

MARKER = "zanzibarquokka"
TOOLS = {f"lookup_{n}": {"target": f"{__name__}:lookup"} for n in range(50)}
CONFIG = {"tools": TOOLS, "runs": {"listed_tools": 50}, "retention": {"request_days": 1}}
AGE = """WITH requests AS (UPDATE model_requests SET created_at = created_at - $1::text::interval)
UPDATE request_pieces SET used_until = used_until - $1::text::interval"""


def lookup(order: str) -> str:
    """Finds an order by its number."""
    return order


def prose(seed, size):
    """Text that Postgres can't compress much."""
    return hashlib.shake_128(seed.encode()).hexdigest(size // 2)


INSTRUCTIONS = f"{prose('before', 10_000)} You serve {{{{caller.owner}}}}. {prose('after', 10_000)}"


async def chat_of(server, agent, owner, **input):
    user = server.client((await new_key(server, "USER", owner))[1])
    return await Conversation.start(user, agentIds=[agent], **input)


async def assert_shown_as_sent(server, run, sent):
    [call] = await calls_of(server, run["id"])
    assert call["request"]["instructions"] == sent.messages[0]["content"]
    assert call["request"]["tools"] == [tool["function"] for tool in sent.body.get("tools", [])]


@pytest.mark.slow
async def test_users_share_an_agents_instructions_and_tools(start_server, model):
    server = await start_server(CONFIG)
    agent = await create_agent(server, "guide", instructions=INSTRUCTIONS, tools=list(TOOLS))
    chats = [await chat_of(server, agent, f"user-{n}") for n in range(5)]

    runs = await asyncio.gather(*(chat.ask("Hi") for chat in chats))

    for n, run in enumerate(runs):
        [sent] = [one for one in model.requests if f"You serve user-{n}." in one.messages[0]["content"]]
        assert len(sent.tool_names) == 50
        await assert_shown_as_sent(server, run, sent)
    url = server.settings.database_url
    assert [run_id for (run_id,) in await sql(url, "SELECT run_id FROM request_pieces")] == [None] * 3
    assert all(size < 700 for (size,) in await sql(url, "SELECT length(request::text) FROM model_requests"))


@pytest.mark.slow
@pytest.mark.parametrize("erases_owner", [False, True])
async def test_what_may_be_an_owners_is_kept_for_one_session_and_goes_with_it(start_server, model, erases_owner):
    server = await start_server(CONFIG)
    db, long = server.backend.db, f"{MARKER} {prose('own', 1_000)}"
    instructions = f"{INSTRUCTIONS} {{{{caller.privateMetadata.file}}}} {prose('end', 1_000)}"
    agent = await create_agent(server, "guide", instructions=instructions, tools=list(TOOLS))
    client_tools = [{"name": "look", "description": long, "parameters": {"type": "object", "properties": {}}}]
    chats = {owner: await chat_of(server, agent, owner) for owner in ("ada", "bob")}
    for chat in chats.values():
        await mutate(server, "updateSession", id=chat.id, instructions=long, privateMetadata={"file": long})
        for _ in range(2):
            run = await chat.ask("Hi", clientTools=client_tools)
    counts = "SELECT count(run_id), count(*) FILTER (WHERE content::text LIKE $1) FROM request_pieces"
    assert tuple(*await db.fetch(counts, f"%{MARKER}%")) == (6, 6)

    async def delete(owner):
        if erases_owner:
            await server.data("mutation($owner: String!) { eraseOwner(owner: $owner) { sessions } }", owner=owner)
        else:
            await mutate(server, "deleteSession", chats[owner].id)

    await delete("ada")
    await assert_shown_as_sent(server, run, model.requests[-1])
    await delete("bob")
    assert await places_with(db, MARKER) == set()


@pytest.mark.slow
async def test_a_piece_lasts_as_long_as_its_newest_request(start_server, model):
    server = await start_server(CONFIG)
    url, agent = server.settings.database_url, await create_agent(server, "guide", instructions=INSTRUCTIONS)
    chat = await Conversation.start(server, agentIds=[agent], instructions=prose("own", 1_000))
    older = await chat.ask("Hi")
    await sql(url, AGE, "20 hours")
    newer = await chat.ask("Again")
    await sql(url, AGE, "20 hours")
    await purge(server.backend)
    assert [call["request"] for call in await calls_of(server, older["id"])] == [None]
    await assert_shown_as_sent(server, newer, model.requests[-1])

    await sql(url, AGE, "6 hours")
    await purge(server.backend)
    assert await sql(url, "SELECT FROM request_pieces") == []
    await assert_shown_as_sent(server, await chat.ask("Once more"), model.requests[-1])


@pytest.mark.slow
async def test_a_call_that_meets_the_purge_of_its_piece_stores_it_again(start_server, model):
    server = await start_server(CONFIG)
    db, agent = server.backend.db, await create_agent(server, "guide", instructions=INSTRUCTIONS)
    chat = await Conversation.start(server, agentIds=[agent])
    await chat.ask("Hi")
    await db.fetch(AGE, "2 days")

    async with db.transaction() as purging:
        await purging.fetch("DELETE FROM request_pieces")
        asking = asyncio.create_task(chat.ask("Again"))
        blocked = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"
        await eventually(lambda: sql(server.settings.database_url, blocked))

    await assert_shown_as_sent(server, await asking, model.requests[-1])
