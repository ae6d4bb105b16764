"""What one caller asks for, however large, leaves the others served."""

import asyncio
import random
from threading import current_thread

import pytest

from gql_server.base import tasks
from gql_server.base.errors import StatementTimeout, Unavailable
from gql_server.base.scope import Scope
from gql_server.server.api.execution import adapter
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import Conversation, mutate

SEARCH = "query($text: String!) { messages(search: $text) { nodes { id } } }"
RENAME = 'mutation($id: ID!) { updateSession(input: {id: $id, title: "new"}) { __typename } }'
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
CHEAP = "{ sessions { nodes { id } } }"
COSTLY = {
    "objects": "{ sessions(first: 100) { nodes { messages(first: 500) { nodes { id } } } } }",
    "count": '{ messages(search: "hello") { totalCount } }',
    "pages": f"{{ {' '.join(f'a{n}: sessions {{ nodes {{ id }} }}' for n in range(25))} "
    "sessions { nodes { lastMessage { id } } } }",
}
TEXTS = "{ messages { nodes { content } } }"
# So little that one costly piece of work makes the next wait as long as it can.
NO_ALLOWANCE = {"user_costly_seconds_per_minute": 0.00001}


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


@pytest.mark.parametrize("costly", COSTLY.values(), ids=COSTLY)
async def test_a_users_costly_queries_run_one_at_a_time_and_hold_up_no_other(start_server, costly):
    server = await start_server({"limits": {"user_costly_seconds_per_minute": 60}}, require_auth=True, worker=False)
    ada, bob = [server.client((await new_key(server, "USER", name))[1]) for name in ("ada", "bob")]
    await (await Conversation.start(ada)).append("USER", "Hello")

    async def one_waits():
        return await server.backend.db.fetchval(WAITING) == 1

    async with server.backend.db.transaction() as tx:
        await tx.fetch("SET LOCAL idle_in_transaction_session_timeout = 0")
        await tx.fetch("LOCK TABLE messages")
        requests = [asyncio.create_task(ada.data(costly)) for _ in range(8)]
        await eventually(one_waits)
        assert await bob.data(COSTLY["objects"])
        assert len((await ada.data(CHEAP))["sessions"]["nodes"]) == 1
        assert await one_waits()
    await asyncio.gather(*requests)


async def run_slowly(server, client, query):
    async with server.backend.db.transaction() as tx:
        await tx.fetch("LOCK TABLE messages")
        request = asyncio.create_task(client.data(query))
        await eventually(lambda: server.backend.db.fetchval(WAITING))
        await tx.fetch("SELECT pg_sleep(0.02)")
    await request


async def assert_waits_until_shutdown(server, request):
    await server.gateway.close_sockets()
    error = await request
    assert (error["extensions"]["code"], "shutting down" in error["message"]) == ("UNAVAILABLE", True)


@pytest.mark.parametrize("query", [COSTLY["count"], TEXTS], ids=["costly reads", "a large result"])
async def test_past_their_allowance_only_that_users_costly_queries_wait(start_server, query):
    server = await start_server({"limits": NO_ALLOWANCE}, worker=False)
    ada, bob = [server.client((await new_key(server, "USER", name))[1]) for name in ("ada", "bob")]
    admin = server.client((await new_key(server))[1])
    for known in (CHEAP, query, COSTLY["objects"]):  # so that no user reads them first
        await admin.data(known)
    for client in (admin, ada):
        await (await Conversation.start(client)).append("USER", "." * 600_000)
        await run_slowly(server, client, query)
    waiting = asyncio.create_task(ada.error(query))
    assert await ada.data(CHEAP) and await Conversation.start(ada)
    assert await admin.data(query)
    # Bob's results are small, so it is not his fault that the database is slow.
    await Conversation.start(bob)
    await run_slowly(server, bob, COSTLY["objects"])
    assert not server.gateway._service.engine._running.is_overspent(Scope("default", "bob"))
    assert await bob.data(query)
    await assert_waits_until_shutdown(server, waiting)


async def test_a_query_that_waits_for_the_allowance_is_answered_in_the_end(start_server):
    server = await start_server({"limits": NO_ALLOWANCE | {"statement_seconds": 2}}, worker=False)
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    await run_slowly(server, ada, COSTLY["count"])
    assert server.gateway._service.engine._running.is_overspent(Scope("default", "ada"))
    assert await ada.data(COSTLY["count"]) == {"messages": {"totalCount": 0}}


async def test_new_documents_use_an_allowance_even_if_they_are_invalid(start_server):
    server = await start_server({"limits": NO_ALLOWANCE}, worker=False)
    ada = server.client((await new_key(server, "USER", "ada"))[1])
    await server.client((await new_key(server))[1]).data(CHEAP)
    long = f"{{ sessions(metadata: {{numbers: {list(range(9_000))}}}) {{ unknown }} }}"
    assert "unknown" in (await ada.error(long))["message"]
    waiting = asyncio.create_task(ada.error("{ viewer { role } }"))
    assert await ada.data(CHEAP)
    await assert_waits_until_shutdown(server, waiting)


@pytest.mark.parametrize("count", [2, 1_000])
async def test_long_lists_are_converted_in_a_thread_with_the_same_outcome(server, chat, monkeypatch, count):
    threads, convert = set(), adapter.convert_argument
    monkeypatch.setattr(adapter, "convert_argument", lambda *args: threads.add(current_thread()) or convert(*args))
    query = "mutation($in: AppendMessageInput!) { appendMessage(input: $in) { message { content } } }"

    def variables(last):
        return {"in": {"sessionId": chat.id, "role": "ASSISTANT", "parts": [{"text": "a"}] * count + [last]}}

    stored = await server.data(query, **variables({"text": "b"}))
    assert stored["appendMessage"]["message"]["content"] == "a" * count + "b"
    assert (current_thread() in threads) == (count == 2)
    refused = await server.error(query, **variables({"text": "\0"}))
    assert (refused["path"], refused["extensions"]) == (["appendMessage"], {"code": "BAD_USER_INPUT", "field": "text"})
    assert await server.error_code(query, **variables({"text": 1})) == "BAD_USER_INPUT"


async def test_a_statement_that_always_times_out_is_given_up_and_an_outage_is_not(monkeypatch):
    monkeypatch.setattr(tasks, "PAUSE_SECONDS", 0)
    faults = iter([*[Unavailable("Away.")] * 20, *[StatementTimeout()] * 5])

    async def statement():
        raise next(faults)

    with pytest.raises(StatementTimeout):
        await tasks.outlast_outage(statement)
    assert len(list(faults)) == 1
