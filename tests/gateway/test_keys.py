import asyncio

from gql_server.server.api import authenticator
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.gateway.operations import REPLIES, VIEWER, code_of, new_session, say
from tests.support.callers import Wire, new_key

CREATE = "mutation($input: CreateApiKeyInput!) { createApiKey(input: $input) { secret apiKey { id prefix } } }"
REVOKE = "mutation($id: ID!) { revokeApiKey(id: $id) { apiKey { revokedAt } } }"


async def test_the_commands_make_list_and_revoke_a_key(start_server, cli, database_url):
    server = await start_server(require_auth=True)
    flags = ["--tenant", "acme", "--database-url", database_url]
    created, refused = await asyncio.gather(
        cli("keys", "create", "--role", "user", "--subject", "ada", "--name", "two\nlines", *flags),
        cli("keys", "create", "--role", "user", *flags),
    )
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "needs a subject" in refused.stderr
    [secret] = created.stdout.splitlines()
    ada = server.client(secret)
    assert await ada.data(VIEWER) == {"viewer": {"tenant": "acme", "subject": "ada", "role": "USER"}}
    assert await ada.data("{ agents { nodes { handle } } }") == {"agents": {"nodes": [{"handle": "default"}]}}

    _, line = (await cli("keys", "list", *flags)).stdout.splitlines()
    key_id, *cells = line.split("\t")
    assert cells[:4] == [secret[:10], "user", "ada", r"two\nlines"]
    subscription = await ada.subscribe(REPLIES)
    assert (await cli("keys", "revoke", key_id, *flags)).returncode == 0
    assert await subscription.frame() == {"type": "closed", "code": 4403}
    assert await ada.error_code(VIEWER) == "UNAUTHENTICATED"


async def test_a_key_is_shown_once_and_stored_hashed(server, database_url):
    created = (await server.data(CREATE, input={"role": "USER", "subject": "ada", "name": "phone"}))["createApiKey"]
    assert (await server.client(created["secret"]).data(VIEWER))["viewer"]["subject"] == "ada"
    listed = await server.data("{ apiKeys { id prefix name role subject revokedAt } }")
    assert listed["apiKeys"] == [
        created["apiKey"] | {"name": "phone", "role": "USER", "subject": "ada", "revokedAt": None}
    ]
    assert created["secret"][10:] not in str(await sql(database_url, "SELECT api_keys::text FROM api_keys"))
    for subject in (None, " ", "x" * 256):
        error = await server.error(CREATE, input={"role": "USER", "subject": subject})
        assert error["extensions"] == {"code": "BAD_USER_INPUT", "field": "subject"}


async def test_a_missing_or_bad_credential_is_refused(start_server):
    server = await start_server(require_auth=True)
    _, secret = await new_key(server)
    for authorization in ("", "Bearer", secret, f"Basic {secret}", f"Bearer {secret}0", "Bearer undefined", "Bearer é"):
        headers = {"Authorization": authorization.encode()}
        response = await server.http.post("/graphql", json={"query": VIEWER}, headers=headers)
        assert (response.status_code, code_of(response.json())) == (401, "UNAUTHENTICATED")
        assert response.headers["www-authenticate"] == "Bearer"
    for authorization in (None, f"Bearer {secret}0", "Bearer \ud800\x00", 7, {"a": 1}):
        async with Wire(server) as wire:
            await wire.send("connection_init", payload={"Authorization": authorization})
            assert (await wire.closed())[0] == 4403
    async with Wire(server, "graphql-ws") as wire:
        await wire.send("connection_init")
        assert (await wire.receive())["payload"]["extensions"]["code"] == "UNAUTHENTICATED"
        assert (await wire.closed())[0] == 4403


async def test_a_socket_takes_its_credential_from_a_header_or_in_any_letter_case(start_server):
    server = await start_server(require_auth=True)
    _, secret = await new_key(server)
    async with Wire(server, additional_headers={"Authorization": f"Bearer {secret}"}) as wire:
        await wire.init()
    async with Wire(server) as wire:
        await wire.send("connection_init", payload={"authorization": f"bearer {secret}"})
        assert await wire.receive() == {"type": "connection_ack"}


async def test_an_open_server_does_not_take_a_bad_key_for_its_admin(server):
    assert await server.client("gqs_unknown").error_code(VIEWER) == "UNAUTHENTICATED"


async def test_a_known_key_costs_no_query(server, monkeypatch):
    client = server.client((await new_key(server))[1])
    await eventually(lambda: server.backend.listener.healthy)
    await client.data(VIEWER)
    monkeypatch.delattr(authenticator, "find_valid_key")
    assert (await client.data(VIEWER))["viewer"]["role"] == "ADMIN"


async def test_a_revocation_reaches_every_replica_and_a_resume_loses_nothing(start_server):
    one, other = await start_server(), await start_server(require_auth=True)
    (key_id, secret), (_, spare) = await new_key(one), await new_key(one)
    session = await new_session(one)
    subscription, bystander = (
        await other.client(secret).subscribe(REPLIES),
        await other.client(spare).subscribe(REPLIES),
    )
    await say(one.client(secret), session, "before")
    cursor = (await subscription.next())["cursor"]

    revoked = await one.data(REVOKE, id=key_id)
    assert await one.client(secret).error_code(VIEWER) == "UNAUTHENTICATED"
    await say(one, session, "after")
    assert await subscription.frame() == {"type": "closed", "code": 4403}
    assert await other.client(secret).error_code(VIEWER) == "UNAUTHENTICATED"
    assert await one.data(REVOKE, id=key_id) == revoked

    resumed = await other.client(spare).subscribe(REPLIES, after=cursor)
    assert (await resumed.next())["message"]["content"] == "after"
    assert [(await bystander.next())["message"]["content"] for _ in range(2)] == ["before", "after"]


async def test_a_revocation_that_went_unheard_is_found_after_the_gap(server, database_url):
    (key_id, secret), (_, spare) = await new_key(server), await new_key(server)
    subscription, bystander = (
        await server.client(secret).subscribe(REPLIES),
        await server.client(spare).subscribe(REPLIES),
    )
    await sql(database_url, "UPDATE api_keys SET revoked_at = now() WHERE id = $1", key_id)
    await sql(
        database_url,
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )
    assert await subscription.frame() == {"type": "closed", "code": 4403}
    assert await server.client(secret).error_code(VIEWER) == "UNAUTHENTICATED"
    await say(server, await new_session(server), "still here")
    assert (await bystander.next())["message"]["content"] == "still here"


async def test_a_replica_that_cannot_listen_does_not_trust_its_cache(start_server, postgres, database_url):
    listen_url = await postgres.create_database()
    server = await start_server(listen_url=listen_url)
    await postgres.drop_database(listen_url)
    await eventually(lambda: not server.backend.listener.healthy)
    key_id, secret = await new_key(server)
    subscription = await server.client(secret).subscribe(REPLIES)
    await sql(database_url, "UPDATE api_keys SET revoked_at = now() WHERE id = $1", key_id)
    assert await server.client(secret).error_code(VIEWER) == "UNAUTHENTICATED"
    assert await subscription.frame() == {"type": "closed", "code": 4403}
