import asyncio
import weakref
from types import SimpleNamespace

import asyncpg

from gql_server.base.scope import Scope
from gql_server.base.tasks import cancel_all
from gql_server.conversations.sessions.streams import session_events
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually


async def test_a_reader_that_fell_behind_goes_back_to_the_table(server, chat):
    stalled = await session_events(server.backend, Scope.admin("default"), chat.id, None)
    ids = [await chat.append("USER", "first")]
    entries = [await anext(stalled)]
    ids += [await chat.append("USER", str(number)) for number in range(20)]
    [topic] = server.backend.hub._topics.values()
    await eventually(lambda: topic.end.number > 40 and not topic.following)
    while entries[-1].subject_id != ids[-1]:
        entries.append(await anext(stalled))
    assert [entry.subject_id for entry in entries if entry.kind == "MESSAGE_CHANGED"] == ids
    await stalled.aclose()
    assert not server.backend.hub._topics


async def test_a_cancelled_reader_leaves_nothing(server, chat):
    hub = server.backend.hub
    streams = [await session_events(server.backend, Scope.admin("default"), chat.id, None) for _ in range(2)]
    leaving, staying = [asyncio.ensure_future(anext(stream)) for stream in streams]
    await eventually(lambda: hub.subscribers == 2)
    leaving.cancel()
    await eventually(lambda: hub.subscribers == 1)
    id = await chat.append("USER", "hi")
    assert (await staying).subject_id == id
    await streams[1].aclose()
    assert (hub.subscribers, hub._topics) == (0, {})


async def test_a_crowd_is_not_held_up_by_the_first_of_it(server, chat):
    hub = server.backend.hub
    streams = [await session_events(server.backend, Scope.admin("default"), chat.id, None) for _ in range(30)]

    async def read(stream):
        never_done = asyncio.Event()
        stream.send_through(SimpleNamespace(wait_for_results=lambda _: never_done.wait(), send=lambda _: False))
        return (await anext(stream)).subject_id

    reading = asyncio.gather(*map(read, streams))
    await eventually(lambda: hub.subscribers == 30)
    id = await chat.append("USER", "hi")
    assert await reading == [id] * 30
    await asyncio.gather(*(stream.aclose() for stream in streams))


async def test_an_idle_reader_keeps_no_entry_of_its_replay(server, chat):
    start = (await chat.state())["eventCursor"]
    await chat.append("USER", "hi")
    end = (await chat.state())["eventCursor"]
    stream, results = await session_events(server.backend, Scope.admin("default"), chat.id, start), weakref.WeakSet()
    async for entry in stream:
        results.add(entry)
        if entry.cursor == end:
            break
    del entry
    waiting = asyncio.ensure_future(anext(stream))
    await eventually(lambda: not results)
    await cancel_all([waiting])


async def test_a_query_that_is_given_up_ends_its_statement(server, database_url):
    waiting = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'agents'::regclass"
    blocker = await asyncpg.connect(database_url)
    try:
        await blocker.execute("BEGIN; LOCK agents")
        query = await server.subscribe("{ agents { nodes { id } } }")
        await eventually(lambda: sql(database_url, waiting))
        await query.stop()

        async def ended():
            return not await sql(database_url, waiting)

        await eventually(ended, 10)
    finally:
        await blocker.close()
