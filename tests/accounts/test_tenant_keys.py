"""Tenants' own keys for providers, and what `tenants` keeps from a tenant."""

import pytest
from aiohttp import web
from pydantic import ValidationError

from gql_server.base.config import HOSTED_PROVIDERS, Config
from gql_server.base.errors import StartupError
from gql_server.catalog.credentials.keyring import Keyring, embedded_key
from gql_server.catalog.credentials.store import reencrypt_all
from gql_server.testing.model import HttpError, ScriptedModel
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.accounts.steps import DELETE, LIST, SET, caller, store
from tests.providers.vendors import URL_VARIABLES
from tests.support.conversation import Conversation, attempt, create_agent
from tests.support.embeddings import MONEY_BACK, REFUNDS, SHIPPING, Embeddings, all_are, fill, found
from tests.support.places import places_with


@pytest.fixture
def config(model, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "operators-key")
    return {"providers": {"lab": model.provider | {"api_key_env": "LAB_KEY"}}}


async def chat_of(admin, handle="helper", **agent):
    return await Conversation.start(admin, agentIds=[await create_agent(admin, handle, **agent)])


async def key_sent(chat, model):
    await chat.ask("Hi")
    return model.requests[-1].headers["authorization"].removeprefix("Bearer ")


async def test_a_tenants_key_reaches_a_running_worker_and_pays_for_no_other_tenant(start_server, config, model):
    api, _ = await start_server(config, worker=False), await start_server(config)
    acme, other = await caller(api, tenant="acme"), await caller(api, tenant="other")
    ours, theirs = await chat_of(acme), await chat_of(other)
    assert await key_sent(ours, model) == "operators-key"

    for secret in ("acme-first", "acme-second"):
        id = await store(acme, provider="lab", secret=f"{secret}\n")
        assert (await key_sent(ours, model), await key_sent(theirs, model)) == (secret, "operators-key")

    assert (await acme.data(LIST))["credentials"] == [{"id": id, "owner": None, "provider": "lab", "toolServer": None}]
    for stranger in (other, await caller(api, "ada", "acme")):
        assert (await stranger.data(LIST))["credentials"] == []
        assert await stranger.error_code(DELETE, id=id) == "NOT_FOUND"
    await acme.data(DELETE, id=id)
    assert await key_sent(ours, model) == "operators-key"


async def test_titles_and_summaries_use_the_tenants_key(start_server, config, model):
    config["providers"]["lab"]["context_tokens"] = 2000
    server = await start_server(config | {"runs": {"title_model": "lab:titles", "summary_model": "lab:summaries"}})
    model.script = lambda request: ["Fine."]
    await store(server, provider="lab", secret="tenants-key")
    chat = await chat_of(server)
    for _ in range(8):
        await chat.ask("many words " * 150)

    async def all_were_asked():
        return {request.body["model"] for request in model.requests} == {"helper", "titles", "summaries"}

    await eventually(all_were_asked)
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer tenants-key"}


async def serving(stack, handle):
    app = web.Application()
    app.router.add_post("/{path:.*}", handle)
    await (runner := web.AppRunner(app)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


@pytest.mark.slow
@pytest.mark.parametrize("vendor", URL_VARIABLES)
async def test_a_hosted_provider_needs_no_key_but_the_tenants(start_server, stack, monkeypatch, vendor):
    keys = []

    async def refuse(request):
        [key] = {request.headers.get(name) for name in ("authorization", "x-api-key", "x-goog-api-key")} - {None}
        keys.append(key.removeprefix("Bearer "))
        return web.json_response({"error": {"message": f"{key} is wrong"}}, status=401)

    monkeypatch.delenv(HOSTED_PROVIDERS[vendor], raising=False)
    monkeypatch.setenv(URL_VARIABLES[vendor], await serving(stack, refuse))
    server = await start_server({"runs": {"lease_seconds": 2}})
    for tenant in ("acme", "other"):
        await store(admin := await caller(server, tenant=tenant), provider=vendor, secret=f"key-of-{tenant}")
        run = await (await chat_of(admin, model=f"{vendor}:any")).ask("Hi", "FAILED")
        assert "*** is wrong" in run["error"]["message"]

    assert keys == ["key-of-acme", "key-of-other"]


async def test_embeddings_use_the_tenants_key_and_its_wrong_key_pauses_no_other(start_server, stack):
    provider = {"kind": "openai", "base_url": await serving(stack, Embeddings().handle)}
    server = await start_server({"providers": {"embed": provider}, "knowledge": {"embedding_model": "embed:64"}})
    bases = {}
    for admin in (await caller(server, tenant="acme"), await caller(server, tenant="other")):
        await store(admin, provider="embed", secret="key")
        bases[admin] = await fill(admin, REFUNDS, SHIPPING)
        await all_are(admin, bases[admin], "READY")
    acme, other = bases

    await store(acme, provider="embed", secret="wrong")

    assert await found(acme, bases[acme], MONEY_BACK) == []
    assert (await found(other, bases[other], MONEY_BACK))[0] == REFUNDS


async def test_a_key_is_nowhere_in_the_clear_even_if_the_provider_quotes_it(start_server, config, model, caplog):
    server = await start_server(config)
    await store(server, provider="lab", secret="sk-of-the-tenant")
    model.reply(HttpError(401, "sk-of-the-tenant is wrong"))

    run = await (await chat_of(server)).ask("Hi", "FAILED")

    assert "*** is wrong" in run["error"]["message"]
    assert not await places_with(server.backend.db, "sk-of-the-tenant")
    assert "sk-of-the-tenant" not in caplog.text


async def test_a_key_goes_to_no_other_url_or_tenant_and_the_operators_does_not_step_in(start_server, config, model):
    api = await start_server(config, worker=False)
    await store(api, provider="lab", secret="tenants-key")
    async with ScriptedModel() as elsewhere:
        moved = await start_server({"providers": {"lab": elsewhere.provider}})
        run = await (await chat_of(moved)).ask("Hi", "FAILED")
        assert "stored for another URL" in run["error"]["message"]
        assert elsewhere.requests == []

    await sql(api.settings.database_url, "UPDATE credentials SET tenant_id = 'other'")
    await (await chat_of(await caller(await start_server(config), tenant="other"))).ask("Hi", "FAILED")
    assert model.requests == []


async def test_the_key_of_stored_secrets_can_be_rotated(start_server, config, model, secret_key):
    old = await start_server(config, worker=False)
    await store(old, provider="lab", secret="tenants-key")
    new_key = "n" * 32

    assert await reencrypt_all(old.backend.db, Keyring(new_key)) == (0, 1)
    assert await reencrypt_all(old.backend.db, Keyring(f"{new_key}, {secret_key}")) == (1, 0)

    assert await key_sent(await chat_of(await start_server(config, secret_key=new_key)), model) == "tenants-key"


async def test_bad_input_is_refused_with_its_cause(start_server):
    server, keyless = await start_server(), await start_server(secret_key="")
    for client, input, cause in [
        (keyless, {"provider": "lab"}, "GQL_SECRET_KEY"),
        (server, {}, "exactly one"),
        (server, {"provider": "lab", "toolServer": "crm"}, "exactly one"),
        (server, {"provider": "echo"}, "no provider that takes a key"),
        (server, {"provider": "lab", "owner": "ada"}, "Leave out owner"),
        (server, {"provider": "lab", "secret": "Bearer abc"}, "key or token alone"),
        (server, {"provider": "lab", "secret": "a" * 20_000}, "longer than"),
        (server, {"toolServer": "crm"}, "Name them as owner"),
        (server, {"toolServer": "crm", "owner": "ada"}, "no tool server"),
        (await caller(server, "ada"), {"provider": "lab"}, "Only an admin"),
    ]:
        assert cause in (await client.error(SET, input={"secret": "abc"} | input))["message"]


async def test_tenants_limits_who_sees_and_uses_a_provider_and_a_tool_server(start_server, model, crm):
    def config(**limit):
        return {"providers": {"own": model.provider | limit}, "tool_servers": {"crm": crm.section | limit}}

    before = await caller(await start_server(config(), worker=False), tenant="other")
    chats = [await chat_of(before, "one", model="own:a"), await chat_of(before, "two", tools=["crm"])]
    server = await start_server(config(tenants=["acme"]))

    for tenant, is_allowed in (("acme", True), ("other", False)):
        admin = await caller(server, tenant=tenant)
        offered = (await admin.data("{ capabilities { providers { name } tools } }"))["capabilities"]
        assert ({"name": "own"} in offered["providers"], "crm" in offered["tools"]) == (is_allowed, is_allowed)
        for handle, fields in {
            "a": {"model": "own:a"},
            "b": {"fallbackModels": ["own:a"]},
            "c": {"tools": ["crm"]},
        }.items():
            made = await attempt(admin, "createAgent", **{"handle": handle, "name": "New", "model": "echo"} | fields)
            assert (made != "BAD_USER_INPUT") == is_allowed
        assert ("errors" not in await admin.execute(SET, input={"provider": "own", "secret": "a"})) == is_allowed
    for chat in chats:
        assert "This tenant has no" in (await chat.ask("Hi", "FAILED"))["error"]["message"]
    assert model.requests == []


_USER = {"url": "https://crm.example/mcp", "auth": "user"}
_OAUTH = {"oauth": {"redirect_url": "https://app.example/signed-in"}}


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"tool_servers": {"a": {"command": ["a"], "auth": "user"}}}, "needs url"),
        ({"tool_servers": {"a": _USER | {"api_key_env": "KEY"}}}, "takes the place of api_key_env"),
        ({"tool_servers": {"a": {"url": _USER["url"]} | _OAUTH}}, "no effect without auth"),
        ({"tool_servers": {"a": _USER | _OAUTH, "b": _USER | _OAUTH}}, "a path of its own"),
        (
            {"providers": {"openai": {"kind": "hosted", "tenants": ["a"]}}, "runs": {"title_model": "openai:a"}},
            "works for every tenant",
        ),
    ],
)
def test_a_configuration_that_could_not_work_is_refused(sections, cause):
    with pytest.raises(ValidationError, match=cause):
        Config.model_validate(sections)


def test_an_embedded_database_keeps_a_private_key_and_a_short_one_is_refused(tmp_path):
    assert Keyring(embedded_key(tmp_path)).current_key_id == Keyring(embedded_key(tmp_path)).current_key_id
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("secret.key", 0o600)]
    with pytest.raises(StartupError, match="32 characters"):
        Keyring("short")
