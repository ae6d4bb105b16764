"""An admin's request that names a user in X-On-Behalf-Of runs as that user."""

import json
import time

import pytest

from gql_server.base.scope import Scope
from gql_server.catalog.auth.caller import Caller
from tests.support.callers import Wire, new_key, token

HEADER = "X-On-Behalf-Of"
VIEWER = "{ viewer { tenant subject role } }"
OWNERS = ["ada", "Zoë 山田", "%61da@example.com", "山" * 512]


def headers(credential, *owners):
    named = [(HEADER, owner if isinstance(owner, bytes) else owner.encode()) for owner in owners]
    return [("Authorization", f"Bearer {credential}"), *named]


def post(server, query, credential, *owners):
    return server.http.post("/graphql", json={"query": query}, headers=headers(credential, *owners))


async def init(wire, credential, owner):
    await wire.send("connection_init", payload={"Authorization": f"Bearer {credential}", HEADER.lower(): owner})


async def viewer_on(wire):
    assert await wire.receive() == {"type": "connection_ack"}
    await wire.send("subscribe", id="1", payload={"query": VIEWER})
    return (await wire.receive())["payload"]["data"]["viewer"]


async def test_every_transport_runs_as_the_owner(start_jwt_server):
    server = await start_jwt_server()
    _, key = await new_key(server, tenant="acme")
    for credential in (key, token(sub="boss", role="admin")):
        for owner in OWNERS:
            user = {"tenant": "acme", "subject": owner, "role": "USER"}
            assert (await post(server, VIEWER, credential, owner)).json()["data"]["viewer"] == user
            streaming = [*headers(credential, owner), ("Accept", "text/event-stream")]
            events = (await server.http.get("/graphql", params={"query": VIEWER}, headers=streaming)).text
            assert json.loads(events.partition("data: ")[2].partition("\n")[0])["data"]["viewer"] == user
            async with Wire(server) as wire:
                await init(wire, credential, owner)
                assert await viewer_on(wire) == user
        async with Wire(server, additional_headers={HEADER: "ada"}) as wire:
            await wire.send("connection_init", payload={"Authorization": f"Bearer {credential}"})
            assert (await viewer_on(wire))["subject"] == "ada"
        assert (await post(server, VIEWER, credential)).json()["data"]["viewer"]["role"] == "ADMIN"


async def test_it_has_only_that_users_rights_on_every_route(start_jwt_server):
    server = await start_jwt_server()
    _, key = await new_key(server)
    made = await post(server, "mutation { createSession(input: {}) { session { id owner } } }", key, "ada")
    session = made.json()["data"]["createSession"]["session"]
    assert session["owner"] == "ada"
    for owner, finds in [("ada", True), ("bob", False)]:
        assert (session["id"] in (await post(server, "{ sessions { nodes { id } } }", key, owner)).text) is finds
        assert (session["id"] in (await server.http.get("/export", headers=headers(key, owner))).text) is finds
    assert "FORBIDDEN" in (await post(server, "{ apiKeys { id } }", key, "ada")).text
    for method, path in [("POST", "/import"), ("GET", "/metrics")]:
        assert (await server.http.request(method, path, headers=headers(key, "ada"))).status_code == 403


async def test_a_user_who_sends_it_is_refused_everywhere(start_jwt_server):
    server = await start_jwt_server()
    _, key = await new_key(server, "USER", "ada")
    posts = ["/graphql", "/files", "/import", "/chat/default", "/agui/default", "/v1/chat/completions"]
    routes = [("GET", "/export"), ("GET", "/v1/models"), *(("POST", path) for path in posts)]
    for credential, owner in [(key, "bob"), (token(), "ada")]:
        for method, path in routes:
            response = await server.http.request(method, path, headers=headers(credential, owner))
            assert (response.status_code, HEADER in response.text) == (403, True), path
        async with Wire(server) as wire:
            await init(wire, credential, owner)
            assert await wire.closed() == (4403, f"FORBIDDEN: Only an admin can send {HEADER}.")


async def test_an_unclear_owner_is_refused(start_jwt_server):
    server = await start_jwt_server()
    _, key = await new_key(server)
    for owners in ([""], ["Zoë".encode("latin-1")], ["x" * 513], ["ada", "bob"]):
        response = await post(server, VIEWER, key, *owners)
        assert (response.status_code, HEADER in response.text) == (400, True)
    cases = [({}, owner) for owner in (None, "", " ", 7, ["ada"], "a\x00")] + [({HEADER: "ada"}, "bob")]
    for handshake, owner in cases:
        async with Wire(server, additional_headers=handshake) as wire:
            await init(wire, key, owner)
            assert (await wire.closed())[0] == 4400


async def test_limits_are_the_owners_and_a_socket_ends_with_the_key(start_jwt_server):
    server = await start_jwt_server({"limits": {"sockets_per_user": 1}})
    key_id, key = await new_key(server, tenant="acme")
    async with Wire(server) as ada, Wire(server) as bob, Wire(server) as second:
        for wire, owner in [(ada, "ada"), (bob, "bob")]:
            await init(wire, key, owner)
            assert await wire.receive() == {"type": "connection_ack"}
        await second.send("connection_init", payload={"Authorization": f"Bearer {token()}"})
        assert "limits.sockets_per_user" in (await second.closed())[1]
        await post(server, f'mutation {{ revokeApiKey(id: "{key_id}") {{ __typename }} }}', token(role="admin"))
        for wire in (ada, bob):
            assert await wire.closed() == (4403, "The API key was revoked.")
    assert (await post(server, VIEWER, key, "ada")).status_code == 401


@pytest.mark.slow
async def test_a_socket_ends_with_the_admins_token(start_jwt_server):
    server = await start_jwt_server()
    async with Wire(server) as wire:
        await init(wire, token(role="admin", exp=time.time() + 3), "bob")
        assert await wire.receive() == {"type": "connection_ack"}
        assert (await wire.closed())[0] == 4403


async def test_one_key_shares_no_result_between_its_admin_and_its_user(start_jwt_server):
    server = await start_jwt_server()
    _, key = await new_key(server)
    made = await post(server, 'mutation { createSession(input: {owner: "ada"}) { session { id } } }', key)
    id = made.json()["data"]["createSession"]["session"]["id"]
    selection = "{ ... on SessionChanged { session { instructions } } }"
    query = f'subscription {{ sessionEvents(sessionId: "{id}") {selection} }}'
    async with Wire(server) as admin, Wire(server) as ada:
        await admin.init(key)
        await init(ada, key, "ada")
        await ada.receive()
        for wire in (admin, ada):
            await wire.send("subscribe", id="1", payload={"query": query})
            await wire.send("ping")
            assert await wire.receive() == {"type": "pong"}
        change = f'{{id: "{id}", title: "New", instructions: "Secret"}}'
        await post(server, f"mutation {{ updateSession(input: {change}) {{ __typename }} }}", key)
        for wire, shown in [(admin, "Secret"), (ada, None)]:
            assert (await wire.receive())["payload"]["data"]["sessionEvents"]["session"] == {"instructions": shown}


async def test_an_allowed_page_may_send_it(start_server):
    server = await start_server({"auth": {"allowed_origins": ["https://app.example"]}})
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": HEADER}
    response = await server.http.options("/chat/default", headers={"Origin": "https://app.example", **asking})
    assert (response.status_code, response.headers["access-control-allow-headers"]) == (200, HEADER)


def test_the_caller_knows_who_really_asked():
    admin = Caller(Scope("acme", "", is_admin=True, claims={"plan": "staff"}, key_id="k", author="relay"))
    ada = admin.on_behalf_of("ada")
    assert (ada.scope.subject, ada.scope.author, ada.key_id, ada.scope.claims) == ("ada", "relay", "k", {})
    assert (ada.is_on_behalf, admin.is_on_behalf) == (True, False)
