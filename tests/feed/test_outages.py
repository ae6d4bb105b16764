import os
from contextlib import AsyncExitStack
from signal import SIGCONT, SIGSTOP

import asyncpg
import pytest

from gql_server.testing.model import Gate
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import AGENT_MESSAGES, Conversation, Mirror, attempt, run_when
from tests.support.pooler import transaction_pooler
from tests.support.servers import running_server

QUICK = {"database": {"listener_ping_seconds": 0.5, "wait_seconds": 1}}
LISTENER = """SELECT pid FROM pg_stat_activity
WHERE application_name = 'gql-server listener' AND datname = current_database()"""


async def test_a_restart_of_postgres_in_mid_reply(private_postgres, start_server, model):
    server = await start_server(database_url=private_postgres.url)
    chat = await Conversation.start(server)
    mirror, events, replies = Mirror(await chat.state()), await chat.events(), await server.subscribe(AGENT_MESSAGES)
    model.reply("before", during := Gate(), ", during", after := Gate(), " and after")
    run_id = await chat.send("hi")
    await chat.shows("hi", "before")

    await private_postgres.stop()
    during.release()
    assert await attempt(server, "enqueueMessage", content="refused") == "UNAVAILABLE"
    assert await server.error_code("{ sessions { totalCount } }") == "UNAVAILABLE"
    await private_postgres.start()
    await chat.shows("hi", "before, during")
    after.release()

    assert (await run_when(server, run_id, "COMPLETED"))["attempt"] == 1
    assert (await replies.next())["message"]["content"] == "before, during and after"
    state = await chat.state()
    await mirror.follow(events, chat, state["eventCursor"])
    mirror.assert_equals(state)


async def test_a_killed_listener_leaves_no_gap(server, chat, database_url):
    replies = await server.subscribe(AGENT_MESSAGES)
    for number in range(3):
        [(pid,)] = await eventually(lambda: sql(database_url, LISTENER))
        await sql(database_url, "SELECT pg_terminate_backend($1, 10000)", pid)
        await chat.append("ASSISTANT", str(number))
        assert (await replies.next())["message"]["content"] == str(number)


async def test_a_silent_listener_is_replaced(start_server, database_url):
    server = await start_server(QUICK)
    chat, replies = await Conversation.start(server), await server.subscribe(AGENT_MESSAGES)
    await eventually(lambda: server.backend.listener.healthy)
    [(pid,)] = await sql(database_url, LISTENER)
    os.kill(pid, SIGSTOP)
    try:
        await chat.ask("hi")
        assert (await replies.next())["message"]["content"] == "Reply to: hi"
        await eventually(lambda: sql(database_url, f"{LISTENER} AND pid <> {pid}"))
    finally:
        os.kill(pid, SIGCONT)


async def test_an_exhausted_pool_refuses_and_heals(start_server):
    server = await start_server({"database": {"size": 1, "wait_seconds": 1}})
    chat, replies = await Conversation.start(server), await server.subscribe(AGENT_MESSAGES)
    async with server.backend.db.transaction():
        assert await attempt(server, "enqueueMessage", content="refused") == "UNAVAILABLE"
    await chat.ask("hi")
    assert (await replies.next())["message"]["content"] == "Reply to: hi"


async def test_behind_pgbouncer_with_and_without_a_direct_listener(start_server, stack, database_url, model):
    pooled_url = await stack.enter_async_context(transaction_pooler(database_url))
    direct = await start_server(database_url=pooled_url, listen_url=database_url)
    polling = await start_server(QUICK, database_url=pooled_url)
    subscriptions = [await server.subscribe(AGENT_MESSAGES) for server in (direct, polling)]
    model.script = lambda request: ["re ", 0.1, request.last_user_text]
    for number in range(10):
        await (await Conversation.start((direct, polling)[number % 2])).send(str(number))
    for replies in subscriptions:
        received = [(await replies.next())["message"]["content"] for _ in range(10)]
        assert sorted(received) == [f"re {number}" for number in range(10)]
    await eventually(lambda: direct.backend.listener.healthy)


async def test_behind_pgbouncer_types_are_looked_up_on_one_connection(start_backend, stack, database_url):
    pooled_url = await stack.enter_async_context(transaction_pooler(database_url, pool_size=5, round_robin=True))

    async def jit_of_each_connection():
        settings = []
        async with AsyncExitStack() as held:
            for _ in range(5):
                connection = await asyncpg.connect(pooled_url, statement_cache_size=0)
                held.push_async_callback(connection.close)
                await held.enter_async_context(connection.transaction())
                settings.append(await connection.fetchval("SHOW jit"))
        return settings

    assert await jit_of_each_connection() == ["on"] * 5
    db = (await start_backend(database_url=pooled_url, listen_url=database_url)).db
    assert await db.fetchval("SELECT $1::run_kind[]::text", ["SUBAGENT"]) == "{SUBAGENT}"
    # The look-up turns JIT off and on again. Spread over several connections, it would leave one of them changed.
    assert await jit_of_each_connection() == ["on"] * 5


@pytest.mark.parametrize("round_robin", [False, True])
async def test_no_session_state_is_left_in_a_pooler(make_settings, stack, database_url, round_robin, caplog):
    set_by_the_pooler = ["application_name", "client_encoding", "DateStyle", "TimeZone"]
    state = """SELECT ARRAY(SELECT pg_listening_channels()), ARRAY(SELECT name || setting FROM pg_settings
        WHERE setting <> reset_val AND name NOT LIKE 'transaction%' AND source = 'session' AND name <> ALL ($1)),
        (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'),
        (SELECT count(*) FROM pg_prepared_statements)"""
    pooled_url = await stack.enter_async_context(transaction_pooler(database_url, 3, round_robin))
    async with running_server(make_settings(database_url=pooled_url)) as server:
        await (await Conversation.start(server)).ask("Hi")
        await eventually(lambda: "LISTEN is down" in caplog.text)
    async with AsyncExitStack() as held:
        for _ in range(3):
            connection = await asyncpg.connect(pooled_url, statement_cache_size=0)
            held.push_async_callback(connection.close)
            await connection.execute("BEGIN")
            assert tuple(await connection.fetchrow(state, set_by_the_pooler)) == ([], [], 0, 0)
