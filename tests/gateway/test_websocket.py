import asyncio
import json
import socket
import struct
import uuid

import pytest

from gql_server.server.api.transport import websocket, ws_protocols
from gql_server.testing.waiting import eventually
from tests.gateway.operations import APPEND, DELETE_SESSION, EVENTS, REPLIES, VIEWER, code_of, new_session, say
from tests.support.callers import Wire, new_key

BROKEN_FRAMES = ["", "{", "[]", "null", "{}", '{"type": []}', '{"type": "next"}', "[" * 50_000, b"{}"]


def is_quiet(server):
    return server.gateway.subscriptions == server.backend.hub.subscribers == 0


async def test_queries_mutations_and_subscriptions_share_a_socket(server):
    session = await new_session(server)
    async with Wire(server) as wire:
        await wire.init()
        # No wait between the two: the subscription is live before the mutation starts.
        await wire.send("subscribe", id='a"\ud800', payload={"query": REPLIES})
        await wire.send("subscribe", id="b", payload={"query": APPEND, "variables": {"id": session, "content": "é😀"}})
        frames = [await wire.receive() for _ in range(3)]
        assert [frame["type"] for frame in frames if frame["id"] == "b"] == ["next", "complete"]
        [event] = [frame["payload"]["data"] for frame in frames if frame["id"] == 'a"\ud800']
        assert event["agentMessage"]["message"] == {"content": "é😀"}

        await wire.send("complete", id='a"\ud800')
        await wire.send("subscribe", id="b", payload={"query": "{ __typename }"})
        assert await wire.receive() == {"id": "b", "type": "next", "payload": {"data": {"__typename": "Query"}}}
        await eventually(lambda: is_quiet(server))


async def test_a_subscription_that_is_over_completes(server):
    session = await new_session(server)
    events = await server.subscribe(EVENTS, id=session)
    await server.data(DELETE_SESSION, id=session)
    assert await events.next() == {"__typename": "SessionDeleted"}
    assert (await events.frame())["type"] == "complete"
    await eventually(lambda: is_quiet(server))


async def test_a_bad_operation_is_an_error_and_the_socket_goes_on(server):
    session = await new_session(server)
    async with Wire(server) as wire:
        await wire.init()
        for payload, code in [
            (None, "BAD_USER_INPUT"),
            ({"query": "subscription {"}, "BAD_USER_INPUT"),
            ({"query": "\ud800"}, "BAD_USER_INPUT"),
            ({"query": VIEWER, "operationName": "\ud800"}, "BAD_USER_INPUT"),
            ({"query": EVENTS, "variables": {"id": "nonsense"}}, "BAD_USER_INPUT"),
            ({"query": EVENTS, "variables": {"id": float("nan")}}, "BAD_USER_INPUT"),
            ({"query": EVENTS, "variables": {"id": str(uuid.uuid4())}}, "NOT_FOUND"),
            ({"query": EVENTS, "variables": {"id": session, "after": "nonsense"}}, "CURSOR_INVALID"),
        ]:
            await wire.send("subscribe", id="1", payload=payload)
            frame = await wire.receive()
            assert (frame["type"], code_of({"errors": frame["payload"]})) == ("error", code), payload
        for content in ("\ud83d", "\x00"):
            await wire.send(
                "subscribe", id="1", payload={"query": APPEND, "variables": {"id": session, "content": content}}
            )
            assert code_of((await wire.receive())["payload"]) == "BAD_USER_INPUT"
            assert (await wire.receive())["type"] == "complete"


async def test_a_broken_frame_closes_with_4400_and_a_reason(server):
    more = [
        '{"type": "subscribe"}',
        '{"type": "complete", "id": {}}',
        json.dumps({"type": "complete", "id": "x" * 257}),
    ]
    for frame in BROKEN_FRAMES + more:
        async with Wire(server) as wire:
            await wire.init()
            await wire.connection.send(frame)
            code, reason = await wire.closed()
            assert code == 4400
            assert reason.startswith(("BAD_USER_INPUT: ", "LIMIT_EXCEEDED: "))


async def test_the_close_codes_of_the_protocol(server, monkeypatch):
    async with Wire(server, protocol=None) as wire:
        assert (await wire.closed())[0] == 4406
    async with Wire(server) as wire:
        await wire.send("subscribe", id="1", payload={"query": VIEWER})
        assert (await wire.closed())[0] == 4401
    async with Wire(server) as wire:
        await wire.send("connection_init", payload={"padding": "x" * 70_000})
        assert (await wire.closed())[0] == 4400
    async with Wire(server) as wire:
        await wire.init()
        await wire.send("connection_init")
        assert (await wire.closed())[0] == 4429
    async with Wire(server) as wire:
        await wire.init()
        for _ in range(2):
            await wire.send("subscribe", id="😀" * 200, payload={"query": REPLIES})
        assert (await wire.closed())[0] == 4409
    monkeypatch.setattr(websocket, "INIT_SECONDS", 0.01)
    async with Wire(server) as wire:
        assert (await wire.closed())[0] == 4408


async def test_the_legacy_protocol(server):
    session = await new_session(server)
    async with Wire(server, "graphql-ws") as wire:

        async def receive():
            while (frame := await wire.receive())["type"] == "ka":
                pass
            return frame

        await wire.init()
        assert await wire.receive() == {"type": "ka"}
        for frame in BROKEN_FRAMES:
            await wire.connection.send(frame)
            assert (await receive())["type"] == "connection_error"
        await wire.send("start", id=1, payload={"query": REPLIES})
        await wire.send("start", id="2", payload={"query": REPLIES, "variables": {"after": "nonsense"}})
        error = await receive()
        assert (error["id"], error["type"], error["payload"]["extensions"]["code"]) == ("2", "error", "CURSOR_INVALID")

        await say(server, session, "hello")
        event = await receive()
        assert (event["id"], event["type"]) == (1, "data")
        assert event["payload"]["data"]["agentMessage"]["message"] == {"content": "hello"}
        await wire.send("stop", id=1)
        assert await receive() == {"id": 1, "type": "complete"}
        await eventually(lambda: is_quiet(server))
        await wire.send("connection_terminate")
        assert (await wire.closed())[0] == 1000


async def test_the_legacy_protocol_keeps_alive(server, monkeypatch):
    monkeypatch.setattr(ws_protocols, "KEEP_ALIVE_SECONDS", 0.01)
    async with Wire(server, "graphql-ws") as wire:
        await wire.init()
        assert [await wire.receive() for _ in range(3)] == [{"type": "ka"}] * 3


@pytest.mark.parametrize(("protocol", "start"), [("graphql-transport-ws", "subscribe"), ("graphql-ws", "start")])
async def test_a_socket_reset_at_any_point_leaves_nothing_behind(start_server, protocol, start):
    server = await start_server({"limits": {"sockets_per_admin": 30}})
    session = await new_session(server)
    for turns in range(30):
        async with Wire(server, protocol) as wire:
            await wire.send("connection_init")
            await wire.send(start, id="1", payload={"query": EVENTS, "variables": {"id": session}})
            await wire.send(start, id="2", payload={"query": REPLIES})
            await wire.send(start, id="3", payload={"query": APPEND, "variables": {"id": session, "content": "x"}})
            for _ in range(turns * turns):
                await asyncio.sleep(0)
            transport = wire.connection.transport
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()

    def socket_tasks():
        names = (task.get_coro().__qualname__ for task in asyncio.all_tasks())
        return [name for name in names if "Socket" in name or ("Service" in name and "Upkeep" not in name)]

    await eventually(lambda: is_quiet(server) and not socket_tasks())
    for _ in range(30):
        await server.subscribe(REPLIES)
    assert socket_tasks()


async def test_a_subscriber_that_stops_reading_holds_nobody_up_and_misses_nothing(server):
    session = await new_session(server)
    contents = [f"{number} " + "." * 500_000 for number in range(30)]
    async with Wire(server, max_queue=1) as stalled:
        await stalled.init()
        await stalled.send("subscribe", id="1", payload={"query": REPLIES})
        await stalled.send("ping")
        await stalled.receive()
        reader = await server.subscribe(REPLIES)
        for content in contents:
            await say(server, session, content)
            assert (await reader.next())["message"]["content"] == content
        for content in contents:
            assert (await stalled.receive())["payload"]["data"]["agentMessage"]["message"]["content"] == content


async def test_a_drain_closes_with_1012_now_and_later(server):
    subscription = await server.subscribe(REPLIES)
    await server.gateway.close_sockets()
    assert await subscription.frame() == {"type": "closed", "code": 1012}
    async with Wire(server) as wire:
        assert (await wire.closed())[0] == 1012
    assert is_quiet(server)


async def test_a_statement_timeout_at_connect_or_subscribe_is_a_passing_fault(start_server, start_backend):
    backend = await start_backend({"runs": {"lease_seconds": 120}})
    server = await start_server({"limits": {"statement_seconds": 1}})
    _, secret = await new_key(server)
    async with backend.db.transaction() as tx, Wire(server) as wire:
        await tx.fetch("LOCK TABLE sessions, api_keys")
        await wire.send("connection_init", payload={"Authorization": f"Bearer {secret}"})
        subscription, response = await asyncio.gather(
            server.subscribe(EVENTS, id=str(uuid.uuid4())),
            server.client(secret).http.get("/graphql", params={"query": VIEWER}),
        )
        assert await subscription.frame() == {"type": "closed", "code": 1013}
        assert (await wire.closed())[0] == 1013
        assert response.status_code == 503


async def test_an_outage_closes_with_1013_and_is_never_an_error_frame(private_postgres, start_server):
    server = await start_server(database_url=private_postgres.url, require_auth=True)
    (_, seen), (_, unseen) = await new_key(server), await new_key(server)
    connection = await server.client(seen).socket()
    await private_postgres.stop()

    subscription = await connection.subscribe(EVENTS, id=str(uuid.uuid4()))
    assert await subscription.frame() == {"type": "closed", "code": 1013}
    async with Wire(server) as wire:
        await wire.send("connection_init", payload={"Authorization": f"Bearer {unseen}"})
        assert (await wire.closed())[0] == 1013
    response = await server.client(unseen).http.get("/graphql", params={"query": VIEWER})
    assert (response.status_code, code_of(response.json())) == (503, "UNAVAILABLE")


async def test_results_on_both_sides_of_each_frame_length(server):
    session = await new_session(server)
    async with Wire(server) as wire:
        await wire.init()
        await wire.send("subscribe", id="a", payload={"query": REPLIES.replace("cursor ", "")})
        await eventually(lambda: server.backend.hub.subscribers)

        async def frame_of(content):
            await server.data(APPEND, id=session, content=content)
            return await wire.connection.recv()

        envelope = len(await frame_of("x")) - 1
        for size in (125, 126, 65_535, 65_536):
            assert len(await frame_of("x" * (size - envelope))) == size
