"""What one caller asks for, however large, leaves the others served."""

import asyncio
import random

import pytest

from gql_server import tasks
from gql_server.errors import StatementTimeout, Unavailable
from tests.support.callers import new_key
from tests.support.conversation import Conversation, mutate
from tests.support.waiting import eventually

SEARCH = "query($text: String!) { messages(search: $text) { nodes { id } } }"
RENAME = 'mutation($id: ID!) { updateSession(input: {id: $id, title: "new"}) { __typename } }'
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


async def found(client, text):
    return len((await client.data(SEARCH, text=text))["messages"]["nodes"])


async def test_no_user_and_no_tenant_holds_all_connections(start_server, database_url):
    server = await start_server({"database": {"size": 8, "wait_seconds": 60}}, require_auth=True, worker=False)
    ada, bob, other = [
        server.client((await new_key(server, "USER", *who))[1]) for who in [("ada",), ("bob",), ("eve", "other")]
    ]
    chats = [await Conversation.start(client) for client in (ada, bob)]
    locker = await start_server(worker=False)

    async def flood(chat, total):
        """Its requests wait for a lock, each with a connection."""
        requests = [asyncio.create_task(chat.client.data(RENAME, id=chat.id)) for _ in range(12)]

        async def all_wait():
            return await locker.backend.db.fetchval(WAITING) == total

        await eventually(all_wait)
        return requests

    async with locker.backend.db.transaction() as tx:
        await tx.fetch("SET LOCAL idle_in_transaction_session_timeout = 0")
        await tx.fetch("SELECT FROM sessions FOR UPDATE")
        requests = await flood(chats[0], 4)
        assert await found(bob, "anything") == 0
        requests += await flood(chats[1], 6)
        assert await found(other, "anything") == 0
        assert await locker.backend.db.fetchval(WAITING) == 6
    await asyncio.gather(*requests)


async def test_a_long_message_is_indexed_outside_its_transaction(start_server):
    api = await start_server(worker=False)
    chat = await Conversation.start(api)
    message = await chat.append("USER", "début " + "déjà vu " * 5_000 + "éléphant")
    await mutate(api, "forkSession", messageId=message)
    assert (await found(api, "debut"), await found(api, "elephant")) == (2, 0)
    await start_server()

    async def is_whole():
        return await found(api, "elephant") == 2

    await eventually(is_whole)


async def test_a_search_of_thousands_of_terms_still_needs_each(server, chat):
    draw = random.Random(1)
    text = "".join(chr(draw.randrange(0x4E00, 0x9FA5)) for _ in range(30_000))
    await chat.append("USER", text)
    assert (await found(server, text[:10_000]), await found(server, text[:9_990] + " absent")) == (1, 0)


async def test_a_users_dear_queries_run_one_at_a_time_and_hold_up_no_other(start_server):
    server = await start_server(require_auth=True, worker=False)
    ada, bob = [server.client((await new_key(server, "USER", name))[1]) for name in ("ada", "bob")]
    dear = "{ sessions(first: 100) { nodes { messages(first: 500) { totalCount nodes { id } } } } }"
    await Conversation.start(ada)

    async def one_waits():
        return await server.backend.db.fetchval(WAITING) == 1

    async with server.backend.db.transaction() as tx:
        await tx.fetch("SET LOCAL idle_in_transaction_session_timeout = 0")
        await tx.fetch("LOCK TABLE messages")
        requests = [asyncio.create_task(ada.data(dear)) for _ in range(8)]
        await eventually(one_waits)
        assert await bob.data(dear) == {"sessions": {"nodes": []}}
        assert await ada.data("{ sessions { totalCount } }") == {"sessions": {"totalCount": 1}}
        assert await one_waits()
    await asyncio.gather(*requests)


async def test_a_statement_that_always_times_out_is_given_up_and_an_outage_is_not(monkeypatch):
    monkeypatch.setattr(tasks, "_PAUSE_SECONDS", 0)
    faults = iter([*[Unavailable("Away.")] * 20, *[StatementTimeout()] * 5])

    async def statement():
        raise next(faults)

    with pytest.raises(StatementTimeout):
        await tasks.outlast_outage(statement)
    assert len(list(faults)) == 1
