"""Subscribers that are behind, or many alike, take short ways. What they get must be the same."""

import asyncio
from types import SimpleNamespace

from gql_server.base.scope import Scope
from gql_server.base.tasks import cancel_all
from gql_server.catalog.auth.keys import revoke_key
from gql_server.conversations.sessions.streams import session_events
from gql_server.server.api.execution import batches
from gql_server.server.api.transport.websocket import Socket
from gql_server.storage.db.database import Database
from gql_server.storage.feed import topic
from gql_server.testing.waiting import eventually
from tests.support.callers import new_key
from tests.support.conversation import mutate

MESSAGES = """subscription($after: String) {
    agentMessage(roles: [USER], after: $after) { message { id content session { id } } }
}"""


async def contents(subscription, count):
    return [(await subscription.next())["message"]["content"] for _ in range(count)]


async def test_a_replay_reads_in_batches_past_deleted_and_large_messages(server, chat, monkeypatch):
    start = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]
    texts = [str(number) for number in range(30)]
    texts[27] = "x" * 5_000
    ids = [await chat.append("USER", text) for text in texts]
    await server.data("mutation($id: ID!) { deleteMessage(id: $id) { deletedId } }", id=ids[3])
    del texts[3]
    reads, fetch = [], Database.fetch

    def counting(db, sql, *args):
        reads.extend([sql] if "FROM messages" in sql else [])
        return fetch(db, sql, *args)

    monkeypatch.setattr(Database, "fetch", counting)
    monkeypatch.setattr(batches, "_CHARACTERS", 10_000)
    assert await contents(await server.subscribe(MESSAGES, after=start), 29) == texts
    # Two batches, and then the large message and the two after it, each by itself.
    assert len(reads) == 5


async def test_a_follower_passes_over_only_what_was_sent_directly(server, chat):
    followers = [await session_events(server.backend, Scope.admin("default"), chat.id, None) for _ in range(25)]
    seen, taken = [[] for _ in followers], []

    async def read(follower, cursors):
        def send(entry):
            if takes := entry.place.number % 3 > 0:
                cursors.append(entry.cursor)
                taken.append(entry)
            return takes

        follower.send_through(SimpleNamespace(wait_for_results=lambda _: asyncio.sleep(0), send=send))
        async for entry in follower:
            cursors.append(entry.cursor)

    reading = [asyncio.create_task(read(*each)) for each in zip(followers, seen, strict=True)]
    await eventually(lambda: server.backend.hub.subscribers == 25)
    start = (await chat.state())["eventCursor"]
    for title in "abcdef":
        await mutate(server, "updateSession", id=chat.id, title=title)
    await chat.ask("Several events in one commit")
    await chat.append("USER", "the end")
    end = (await chat.state())["eventCursor"]
    await eventually(lambda: all(cursors[-1:] == [end] for cursors in seen))
    alone, expected = await session_events(server.backend, Scope.admin("default"), chat.id, start), []
    while end not in expected:
        expected.append((await anext(alone)).cursor)
    assert taken
    assert seen == [expected] * 25
    await alone.aclose()
    await cancel_all(reading)
    assert not server.backend.hub._topics


async def test_a_crowd_gets_each_message_once_until_its_key_is_revoked(server, chat, monkeypatch):
    direct, write = [], Socket._write_at_once
    monkeypatch.setattr(Socket, "_write_at_once", lambda *args: direct.append(write(*args)) or direct[-1])
    monkeypatch.setattr(topic, "_HEAD_START_SECONDS", 30)
    key_id, secret = await new_key(server)
    crowd = []
    for client in (server, server.client(secret)):
        socket = await client.socket()
        crowd.append([await socket.subscribe(MESSAGES) for _ in range(15)])
    await eventually(lambda: server.backend.hub.subscribers == 30)
    for text in "abc":
        await chat.append("USER", text)
        assert [await contents(each, 1) for each in crowd[0] + crowd[1]] == [[text]] * 30
    assert any(direct)
    await revoke_key(server.backend.db, "default", key_id)
    assert await socket.close_code() == 4403
    for text in "de":
        await chat.append("USER", text)
    assert [await contents(each, 2) for each in crowd[0]] == [["d", "e"]] * 15
