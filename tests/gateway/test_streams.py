"""Server-sent events and Apollo's multipart, byte for byte. The real clients run in tests/clients."""

import email
import json
import uuid

import pytest

from gql_server.catalog.auth.keys import revoke_key
from gql_server.server.api.transport import streams
from gql_server.testing.waiting import eventually
from tests.gateway.operations import DELETE_SESSION, EVENTS, REPLIES, code_of, new_session, say
from tests.support.callers import new_key

SSE = "text/event-stream"
MULTIPART = "multipart/mixed;boundary=graphql;subscriptionSpec=1.0,application/json"

pytestmark = pytest.mark.parametrize("accept", [SSE, MULTIPART], ids=["sse", "multipart"])


def stream(client, accept, query, **variables):
    return client.http.stream(
        "POST", "/graphql", json={"query": query, "variables": variables}, headers={"Accept": accept}
    )


async def read(response):
    """The results, and whether the operation was completed."""
    body, media_type = await response.aread(), response.headers["content-type"]
    if media_type.startswith(SSE):
        events = [block.split(b"\n") for block in body.split(b"\n\n") if block.startswith(b"event: ")]
        results = [json.loads(data.removeprefix(b"data: ")) for name, data in events if name == b"event: next"]
        return results, events[-1:] == [[b"event: complete", b"data:"]]
    message = email.message_from_bytes(f"Content-Type: {media_type}\r\n\r\n".encode() + body)
    parts = [json.loads(part.get_payload() or "{}") for part in message.get_payload()]
    return [part["payload"] for part in parts if part], not message.defects


async def test_events_and_then_the_completion(server, accept):
    session = await new_session(server)
    async with stream(server, accept, EVENTS, id=session) as response:
        await server.data(DELETE_SESSION, id=session)
        assert await read(response) == ([{"data": {"sessionEvents": {"__typename": "SessionDeleted"}}}], True)


async def test_an_event_is_sent_at_once_and_idle_streams_keep_alive(server, accept, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.01)
    async with stream(server, accept, REPLIES) as response:
        await say(server, await new_session(server), "one\n\n--graphql\r\ntwo")
        after_event = b""
        async for chunk in response.aiter_bytes():
            after_event += chunk if after_event or b"agentMessage" in chunk else b""
            if after_event.count(b":\n\n" if accept == SSE else b"\r\n{}\r\n--graphql") > 2:
                break
        assert json.dumps("one\n\n--graphql\r\ntwo").encode() in after_event
    await eventually(lambda: server.gateway.subscriptions == server.backend.hub.subscribers == 0)


async def test_a_lasting_refusal_is_a_result_so_that_clients_do_not_retry(server, accept):
    for variables, code in [({"id": str(uuid.uuid4())}, "NOT_FOUND"), ({}, "BAD_USER_INPUT")]:
        async with stream(server, accept, EVENTS, **variables) as response:
            [result], completed = await read(response)
            assert (response.status_code, code_of(result), completed) == (200, code, True)


async def test_a_drain_ends_a_stream_without_completing_it(server, accept):
    async with stream(server, accept, REPLIES) as response:
        await server.gateway.close_sockets()
        assert await read(response) == ([], False)
    async with stream(server, accept, REPLIES) as response:
        assert response.status_code == 503


async def test_streams_have_the_auth_and_limits_of_sockets(start_server, accept):
    server = await start_server({"limits": {"sockets_per_user": 1}}, require_auth=True)
    async with stream(server, accept, REPLIES) as response:
        assert response.status_code == 401
    key_id, secret = await new_key(server, "USER", "ada")
    ada = server.client(secret)
    async with stream(ada, accept, REPLIES) as response:
        async with stream(ada, accept, REPLIES) as second:
            assert second.status_code == 429
        await revoke_key(server.backend.db, "default", key_id)
        assert await read(response) == ([], False)
