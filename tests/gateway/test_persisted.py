import json
from hashlib import sha256

import pytest

from gql_server.base.config import Limits
from gql_server.base.errors import Forbidden, StartupError
from gql_server.server.api.transport.allow_list import AllowList
from tests.support.callers import Wire, new_key

VIEWER = "{ viewer { role } }"
NOT_FOUND = "PERSISTED_QUERY_NOT_FOUND"


def hashed(text, **members):
    persisted = {"version": 1, "sha256Hash": sha256(text.encode()).hexdigest()}
    return {"extensions": {"persistedQuery": persisted}, **members}


def outcome(result):
    return result["errors"][0]["extensions"]["code"] if "errors" in result else result["data"]


async def post(client, request):
    return outcome((await client.http.post("/graphql", json=request)).json())


async def on_every_transport(server, secret, make_request):
    """The outcome over POST, SSE, multipart and both WebSocket protocols. Each gets a request for its own number."""
    client = server.client(secret)
    outcomes = [await post(client, make_request(0))]
    for number, accept in enumerate(["text/event-stream", "multipart/mixed"], 1):
        text = (await client.http.post("/graphql", json=make_request(number), headers={"Accept": accept})).text
        [line] = [line for line in text.splitlines() if '"errors"' in line or '"data"' in line]
        result = json.loads(line.removeprefix("data: "))
        outcomes.append(outcome(result.get("payload", result)))
    for number, (protocol, start) in enumerate([("graphql-transport-ws", "subscribe"), ("graphql-ws", "start")], 3):
        async with Wire(server, protocol) as wire:
            await wire.init(secret)
            await wire.send(start, id="1", payload=make_request(number))
            while (frame := await wire.receive())["type"] == "ka":
                pass
        payload = frame["payload"]
        errors = payload if isinstance(payload, list) else [payload]
        outcomes.append(outcome({"errors": errors} if frame["type"] == "error" else payload))
    return outcomes


async def test_a_query_is_registered_and_found_on_every_transport(server):
    _, secret = await new_key(server, "USER", "ada")
    texts = [f"# {number}\n{VIEWER}" for number in range(5)]
    answers = [{"viewer": {"role": "USER"}}] * 5
    assert await on_every_transport(server, secret, lambda n: hashed(texts[n])) == [NOT_FOUND] * 5
    assert await on_every_transport(server, secret, lambda n: hashed(texts[n], query=texts[n])) == answers
    assert await on_every_transport(server, secret, lambda n: hashed(texts[n])) == answers
    assert await post(server.client((await new_key(server, tenant="other"))[1]), hashed(texts[0])) == NOT_FOUND


async def test_what_is_not_remembered(start_server):
    server = await start_server({"limits": {"persisted_query_bytes": 3_000}})
    assert await post(server, hashed(VIEWER, query="{ __typename }")) == {"__typename": "Query"}
    assert await post(server, hashed("{ nothing }", query="{ nothing }")) == "BAD_USER_INPUT"
    assert [await post(server, hashed(text)) for text in (VIEWER, "{ nothing }")] == [NOT_FOUND] * 2
    for wrong in ({"version": 2, "sha256Hash": "a"}, {"version": 1, "sha256Hash": 1}, {"version": 1}, "a"):
        assert await post(server, {"extensions": {"persistedQuery": wrong}}) == "BAD_USER_INPUT"
    assert await post(server, {"documentId": ["a"]}) == "BAD_USER_INPUT"

    first, second, third, huge = [VIEWER + " " * size for size in (700, 701, 702, 3_000)]
    for request in (hashed(first, query=first), hashed(second, query=second), hashed(first)):
        await post(server, request)
    for text in (third, huge):
        assert await post(server, hashed(text, query=text)) == {"viewer": {"role": "ADMIN"}}
    forgotten = [text for text in (first, second, third, huge) if await post(server, hashed(text)) == NOT_FOUND]
    assert forgotten == [second, huge]

    mutation = "mutation { createSession(input: {}) { __typename } }"
    await post(server, hashed(mutation, query=mutation))
    by_get = await server.http.get("/graphql", params={"extensions": json.dumps(hashed(mutation)["extensions"])})
    assert by_get.status_code == 405


async def test_users_may_run_only_what_the_manifests_hold(start_server, tmp_path):
    (tmp_path / "codegen.json").write_text("\ufeff" + json.dumps({"sha256:abc": VIEWER}), encoding="utf-8")
    (tmp_path / "apollo.json").write_text(json.dumps({"operations": [{"id": "keys", "body": "{ apiKeys { id } }"}]}))
    server = await start_server({"auth": {"allowed_operations": [str(path) for path in tmp_path.glob("*.json")]}})
    _, secret = await new_key(server, "USER", "ada")
    ada, other = server.client(secret), "{ viewer { subject } }"
    by_hash = {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "abc"}}}
    for request in ({"query": "query{viewer{role}}"}, {"documentId": "sha256:abc"}, by_hash):
        assert await on_every_transport(server, secret, lambda _, r=request: r) == [{"viewer": {"role": "USER"}}] * 5
    # What an admin has registered is not allowed by that, and a listed id does not vouch for another text.
    assert await post(server, hashed(other, query=other)) == {"viewer": {"subject": None}}
    for request in ({"query": other}, hashed(other), by_hash | {"query": other}):
        assert await on_every_transport(server, secret, lambda _, r=request: r) == ["FORBIDDEN"] * 5
    assert await post(ada, {"query": "{ viewer { rol } }"}) == "FORBIDDEN"
    assert "Only an admin" in (await ada.http.post("/graphql", json={"documentId": "keys"})).text
    assert await post(ada, {"documentId": "unknown"}) == NOT_FOUND


@pytest.mark.parametrize(
    ("listed", "sent", "allowed"),
    [
        ("{ a(x: 1, y: 2) { b c } }", "{ a(y: 2 x: 1) { c __typename b } }", True),
        ("fragment F on T { a } query Q { ...F }", "query Q { ...F } fragment F on T { a }", True),
        ("mutation { a { b c } d }", "mutation { a { c b } d }", True),
        ("mutation { a d }", "mutation { d a }", False),
        ("{ a(x: [1, 2]) }", "{ a(x: [2, 1]) }", False),
        ("{ a(x: 1) }", '{ a(x: "1") }', False),
        ("{ a }", "{ a b: a }", False),
        ("{ a }", "{ a b: __typename }", False),
        ("{ a }", "mutation { a }", False),
        ("query Q { a }", "query Q { a } query R { b }", False),
    ],
)
def test_which_texts_match_a_listed_one(tmp_path, listed, sent, allowed):
    (path := tmp_path / "manifest.json").write_text(json.dumps({"id": listed}))
    allow_list = AllowList([path], Limits())
    if allowed:
        assert allow_list.check(sent) is None
    else:
        with pytest.raises(Forbidden):
            allow_list.check(sent)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("{", "not valid JSON"),
        ('["{ a }"]', "it must hold"),
        ('{"a": {"query": "{ a }"}}', "it must hold"),
        ('{"a": "{ a"}', "the operation a is refused: Syntax Error"),
        ('{"a": "{ a }", "sha256:a": "{ b }"}', "two different operations"),
    ],
)
def test_a_bad_manifest_stops_the_start(tmp_path, content, cause):
    if content:
        (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(StartupError, match=f"auth.allowed_operations: .*manifest.json: .*{cause}"):
        AllowList([tmp_path / "manifest.json"], Limits())
