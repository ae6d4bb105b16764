import json
import resource
import time

import psutil
import pytest
from graphql import get_introspection_query

from gql_server.base.config import MIB
from gql_server.base.errors import LimitExceeded
from gql_server.base.rates import RateLimit
from gql_server.base.scope import Scope
from gql_server.conversations.runs.turns import enqueue_message
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.testing.waiting import eventually
from tests.gateway.operations import APPEND, REPLIES, VIEWER, code_of, new_session
from tests.support.callers import Wire, new_key, token

ENQUEUE = 'mutation($id: ID) { enqueueMessage(input: {sessionId: $id, content: "hi"}) { run { id } message { id } } }'
METADATA = "mutation($json: JSON) { createSession(input: {metadata: $json}) { session { id } } }"
JSON = {"Content-Type": "application/json"}


def request(query, **variables):
    return json.dumps({"query": query, "variables": variables})


def nested_metadata(depth):
    return request(METADATA, json="HERE").replace('"HERE"', '{"a":' * depth + "1" + "}" * depth)


def excesses(session):
    """Requests past each default limit, by the setting that the error must name."""
    doubling = " ".join(f"fragment F{n} on Query {{ ...F{n + 1} ...F{n + 1} }}" for n in range(60))
    pages = "sessions(first: 500) { nodes { messages(first: 500) { nodes { run { messages(first: 500) { nodes { id"
    return [
        ("request_bytes", request(APPEND, id=session, content="x" * 9 * MIB)),
        ("message_bytes", request(APPEND, id=session, content="é" * (MIB // 2 + 1))),
        ("metadata_bytes", request(METADATA, json={"a": "x" * 70_000})),
        ("json_depth", nested_metadata(70)),
        ("json_depth", nested_metadata(1_000_000)),
        ("query_depth", request(f'{{ message(id: "{session}") {{ {"parent { " * 30} id {"}" * 32}')),
        ("query_depth", request("{ a " * 3_000 + "}" * 3_000)),
        ("query_depth", request(f"{{ node(id: {'[' * 4_000}{']' * 4_000}) {{ id }} }}")),
        ("query_aliases", request("{" + " ".join(f"a{n}: __typename" for n in range(101)) + "}")),
        ("query_tokens", request("{" + "__typename " * 50_000 + "}")),
        ("query_tokens", request(f"{{ ...F0 }} {doubling} fragment F60 on Query {{ __typename }}")),
        ("query_characters", request("{ __typename }" + " " * 2 * MIB)),
        ("query_cost", request(f"{{ {pages} {'}' * 8}")),
        ("search_characters", request("query($s: String) { messages(search: $s) { totalCount } }", s="東" * 100_000)),
        ("search_characters", request("query($s: String) { sessions(search: $s) { totalCount } }", s="%" * 100_000)),
        ("list_items", request("query($r: [Role!]!) { agentMessages(roles: $r) { cursor } }", r=["USER"] * 500_000)),
    ]


async def test_an_integer_of_any_length_fails_only_its_own_operation(server):
    body = request(METADATA, json="HERE").replace('"HERE"', f'{{"a": {"9" * 5_000}}}')
    async with Wire(server) as wire:
        await wire.init()
        await wire.connection.send(f'{{"id": "1", "type": "subscribe", "payload": {body}}}')
        [error] = (await wire.receive())["payload"]["errors"]
        assert error["extensions"] == {"code": "BAD_USER_INPUT", "field": "metadata"}


async def test_what_is_past_a_limit_is_refused_under_a_cap_on_memory_and_time(spawn):
    server = await spawn("serve", "--no-worker")
    session = await new_session(server)
    # The kernel holds the caps, and counts CPU time, which a busy machine does not stretch.
    process = psutil.Process(server.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + 300 * MIB,) * 2)
    process.rlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 10,) * 2)

    async with Wire(server) as wire:
        await wire.init()
        for setting, body in excesses(session):
            result = (await server.http.post("/graphql", content=body, headers=JSON)).json()
            assert code_of(result) == "LIMIT_EXCEEDED", setting
            assert f"limits.{setting}" in result["errors"][0]["message"]
            if len(body) < MIB:
                await wire.connection.send(f'{{"id": "1", "type": "subscribe", "payload": {body}}}')
                frame = await wire.receive()
                if frame["type"] == "next":
                    assert (await wire.receive())["type"] == "complete"
                assert f"limits.{setting}" in json.dumps(frame)

    async def long_body():
        for _ in range(400):
            yield b" " * MIB

    assert (await server.http.post("/graphql", content=long_body(), headers=JSON)).status_code == 413
    async with Wire(server) as wire:
        await wire.init()
        # Only the header of a masked text frame, which announces a gigabyte.
        wire.connection.transport.write(b"\x81\xff" + (1024 * MIB).to_bytes(8) + b"mask")
        assert (await wire.closed())[0] == 1009

    assert await server.data(APPEND, id=session, content="\x01" * MIB)
    everything = dict.fromkeys(
        ["specified_by_url", "directive_is_repeatable", "schema_description", "input_value_deprecation"], True
    )
    assert await server.data(get_introspection_query(**everything))


async def test_operations_per_socket(start_server):
    server = await start_server({"limits": {"subscriptions_per_socket": 2}})
    socket = await server.socket()
    first, _, third = [await socket.subscribe(REPLIES) for _ in range(3)]
    assert await third.error_code() == "LIMIT_EXCEEDED"
    await first.stop()
    assert (await (await socket.subscribe(VIEWER)).next())["role"] == "ADMIN"


async def test_sockets_per_caller_whichever_token_they_use(start_jwt_server):
    server = await start_jwt_server({"limits": {"sockets_per_user": 2, "sockets_per_admin": 3}})

    async def is_refused(**claims):
        async with Wire(server) as wire:
            await wire.send("connection_init", payload={"Authorization": f"Bearer {token(**claims)}"})
            code, reason = await wire.closed()
            return code == 1013 and reason.startswith("LIMIT_EXCEEDED")

    sockets = [await server.client(token(exp=time.time() + 600 + number)).socket() for number in range(2)]
    assert await is_refused()
    for claims in [{"sub": "bob"}, {"tenant": "globex"}, *[{"role": "admin"}] * 3]:
        await server.client(token(**claims)).socket()
    assert await is_refused(role="admin")
    await sockets[0].close()
    await eventually(lambda: len(server.gateway._service.connections._open) == 6)
    await server.client(token()).socket()


async def test_enqueue_rate_per_caller(start_jwt_server):
    server = await start_jwt_server({"limits": {"user_enqueues_per_minute": 1}})
    ada = server.client(token())
    queued = (await ada.data(ENQUEUE))["enqueueMessage"]
    for query in (
        ENQUEUE,
        f'mutation {{ retryRun(id: "{queued["run"]["id"]}") {{ run {{ id }} }} }}',
        f'mutation {{ regenerateMessage(id: "{queued["message"]["id"]}") {{ run {{ id }} }} }}',
    ):
        assert "limits.user_enqueues_per_minute" in (await ada.error(query))["message"]
    for claims in [{"sub": "bob"}, {"role": "admin"}, {"role": "admin"}]:
        assert await server.client(token(**claims)).data(ENQUEUE)


async def test_the_rate_holds_for_every_route_and_each_admin_key(start_server):
    server = await start_server({"limits": {"user_enqueues_per_minute": 1, "admin_enqueues_per_minute": 1}})
    for _ in range(2):
        admin = server.client((await new_key(server))[1])
        assert await admin.data(ENQUEUE)
        assert await admin.error_code(ENQUEUE) == "LIMIT_EXCEEDED"
    assert await server.client((await new_key(server, "USER", "ada"))[1]).data(ENQUEUE)
    with pytest.raises(LimitExceeded, match="user_enqueues_per_minute"):
        await enqueue_message(server.backend, Scope("default", "ada"), Enqueue(content="by another route"))


def test_a_rate_refills_evenly_and_forgets_idle_callers():
    now = [0]
    rate = RateLimit(30, clock=lambda: now[0])
    now[0] = 59
    assert [rate.take("ada") for _ in range(31)] == [0] * 30 + [2]
    now[0] = 61
    assert [rate.take("ada"), rate.take("ada")] == [0, 2]
    for now[0] in (200, 300):
        rate.take("bob")
    assert "ada" not in rate._buckets | rate._older_buckets
    assert [rate.take("ada") for _ in range(31)] == [0] * 30 + [2]


def test_a_debt_is_paid_off_evenly_and_has_a_bound():
    now = [0]
    rate = RateLimit(30, clock=lambda: now[0])
    rate.spend("ada", 30, 20)
    assert rate.seconds_in_debt("ada") == 0
    rate.spend("ada", 4, 20)
    now[0] = 3
    assert (rate.seconds_in_debt("ada"), rate.seconds_in_debt("bob")) == (5, 0)
    rate.spend("ada", 1_000, 20)
    assert rate.seconds_in_debt("ada") == 20


async def test_queued_runs_per_session(start_server):
    server = await start_server({"limits": {"queued_runs_per_session": 2}})
    session = await new_session(server)
    results = [await server.execute(ENQUEUE, id=session) for _ in range(4)]
    assert not any("errors" in result for result in results[:2])
    assert "limits.queued_runs_per_session" in results[-1]["errors"][0]["message"]


async def test_statement_time(start_server, start_backend):
    backend = await start_backend({"runs": {"lease_seconds": 120}})
    server = await start_server({"limits": {"statement_seconds": 1}})
    async with backend.db.transaction() as tx:
        await tx.fetch("LOCK TABLE teams")
        error = await server.error("{ teams { totalCount } }")
    assert error["extensions"]["code"] == "LIMIT_EXCEEDED"
    assert "limits.statement_seconds" in error["message"]
    assert await server.data("{ teams { totalCount } }")
