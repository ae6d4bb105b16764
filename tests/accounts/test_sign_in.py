"""Tool servers that are called with each owner's own token."""

import asyncio
import logging

import pytest
from mcp.shared.auth import OAuthClientInformationFull

from gql_server.base.errors import Unavailable
from gql_server.conversations.runs import sign_ins
from gql_server.engine import preambles
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.accounts.crm import REDIRECT_URL
from tests.accounts.steps import DELETE, FINISH, LIST, SET, App, asked, caller, sign_in, store
from tests.support.conversation import Conversation, attempt, mutate
from tests.support.places import places_with

pytestmark = pytest.mark.slow


@pytest.fixture
async def app(start_server, model, crm):
    return await App().start(start_server, model, crm.section)


async def test_a_user_signs_in_only_when_a_tool_is_needed_and_then_acts_as_themselves(app, crm, model):
    ada, boss = await app.chat("ada"), await app.chat("bob")
    await ada.ask("hello")
    assert model.requests[-1].tool_names == ["sign_in_to_crm"]

    await sign_in(crm, ada, "ada@crm")
    assert model.requests[-1].tool_names == ["add_note", "complain"]
    await sign_in(crm, boss, "boss")
    assert model.requests[-1].tool_names == ["add_note", "complain", "close_books"]
    await (await app.chat("ada")).ask("add_note")

    assert crm.notes == ["ada@crm", "boss", "ada@crm"]
    assert "close_books" not in model.requests[-1].tool_names


async def test_a_forwarded_link_gives_nobody_an_account_and_a_link_works_once(app, crm):
    ada = await app.chat("ada")
    await ada.send("add_note")
    interrupt = await asked(ada)

    forwarded = await crm.open_link(interrupt["request"]["url"], "bob@crm")
    for other in (await caller(app.server, "bob"), app.admin, await caller(app.server, "ada", "elsewhere")):
        assert await other.error_code(FINISH, url=forwarded) == "BAD_USER_INPUT"
    assert await attempt(ada.client, "resolveInterrupt", id=interrupt["id"], response="done") == "BAD_USER_INPUT"
    assert crm.grants.issued == []

    await ada.client.data(FINISH, url=await crm.open_link(interrupt["request"]["url"], "ada@crm"))
    await ada.when("COMPLETED")
    assert await ada.client.error_code(FINISH, url=forwarded) == "CONFLICT"
    await ada.ask("add_note")
    assert crm.notes == ["ada@crm", "ada@crm"]


async def test_a_sign_in_that_an_outage_cut_off_after_its_grant_is_finished_by_a_repeat(app, crm, monkeypatch):
    async def fail(*_):
        raise Unavailable("The database is away.")

    chat = await app.chat("ada")
    await chat.send("add_note")
    callback = await crm.open_link((await asked(chat))["request"]["url"], "ada@crm")
    with monkeypatch.context() as outage:
        outage.setattr(sign_ins, "close_if_pending", fail)
        assert await chat.client.error_code(FINISH, url=callback) == "UNAVAILABLE"

    await chat.client.data(FINISH, url=callback)
    await chat.when("COMPLETED")
    assert (crm.notes, await chat.client.error_code(FINISH, url=callback)) == (["ada@crm"], "CONFLICT")


async def test_a_user_who_declines_or_writes_on_is_not_kept_waiting(app, crm):
    chat = await app.chat("ada")
    await chat.send("add_note")
    declined = await crm.open_link((await asked(chat))["request"]["url"], None)
    assert "Access was denied" in (await chat.client.error(FINISH, url=declined))["message"]
    await chat.when("COMPLETED")

    await chat.ask("add_note", "INTERRUPTED")
    await chat.ask("hello")
    assert crm.notes == []


async def test_fifty_calls_on_two_replicas_refresh_an_expired_token_once(app, crm, model, start_server):
    await sign_in(crm, await app.chat("ada"), "ada@crm")
    replicas = [app.server, await start_server(app.config)]
    gate, before = Gate(), len(model.requests)
    for _ in replicas:
        model.reply(gate, *(ToolCall("add_note", {}) for _ in range(25)))
    chats = [await app.chat("ada", replica) for replica in replicas]
    for chat in chats:
        await chat.send("add_note")

    async def both_have_listed():
        return len(model.requests) == before + 2

    await eventually(both_have_listed, timeout=60)
    assert [replica.worker.active for replica in replicas] == [1, 1]
    crm.grants.expire()
    gate.release()

    async def all_are_made():
        return len(crm.notes) == 51

    await eventually(all_are_made, timeout=60)
    assert crm.grants.refreshes == 1


async def test_a_grant_that_is_revoked_in_mid_turn_asks_again_and_the_call_is_made_once(app, crm, model):
    chat = await app.chat("ada")
    await sign_in(crm, chat, "ada@crm")
    model.reply(gate := Gate(), ToolCall("add_note", {}))
    await chat.send("add_note")
    await gate.reached()
    crm.grants.revoke()
    gate.release()

    request = (await asked(chat))["request"]
    assert (request["toolServer"], request["tool"], len(crm.notes)) == ("crm", "add_note", 1)
    await chat.client.data(FINISH, url=await crm.open_link(request["url"], "ada@new"))
    await chat.when("COMPLETED")
    assert crm.notes == ["ada@crm", "ada@new"]

    crm.grants.revoke()
    await sign_in(crm, chat, "ada@third")
    assert crm.notes[2:] == ["ada@third"]


async def test_the_app_can_store_a_token_which_ends_the_wait(start_server, model, crm):
    app = await App().start(start_server, model, {"url": crm.url, "auth": "user", "wait_seconds": 60})
    chat = await app.chat("ada")
    await chat.send("add_note")
    assert (await asked(chat))["request"] == {"toolServer": "crm", "url": None}

    id = await store(app.admin, owner="ada", toolServer="crm", secret=crm.grants.issue("ada@crm").access_token)
    await chat.when("COMPLETED")
    assert crm.notes == ["ada@crm"]

    bob = await caller(app.server, "bob")
    assert (await bob.data(LIST, owner="ada"))["credentials"] == []
    assert await bob.error_code(DELETE, id=id) == "NOT_FOUND"
    assert await bob.error_code(SET, input={"owner": "ada", "toolServer": "crm", "secret": "x"}) == "FORBIDDEN"
    listed = [{"id": id, "owner": "ada", "provider": None, "toolServer": "crm"}]
    assert (await chat.client.data(LIST))["credentials"] == listed
    await chat.client.data(DELETE, id=id)
    await chat.ask("add_note", "INTERRUPTED")


async def test_a_token_is_not_sent_to_a_url_that_it_was_not_stored_for(app, crm, model, start_server):
    await store(app.admin, owner="ada", toolServer="crm", secret=crm.grants.issue("ada@crm").access_token)
    moved = await start_server({"tool_servers": {"crm": crm.section | {"url": f"{crm.url}?moved"}}})

    await (await app.chat("ada", moved)).ask("hello")
    await (await app.chat("ada")).ask("hello")

    assert [request.tool_names[0] for request in model.requests] == ["sign_in_to_crm", "add_note"]


async def test_the_people_behind_one_relay_share_no_account(app, crm, model):
    await store(app.admin, owner="bot", toolServer="crm", secret=crm.grants.issue("bot@crm").access_token)
    bot = await caller(app.server, "bot")
    sent = await mutate(bot, "enqueueMessage", agentId=app.agent, sender="+15550100", content="add_note")

    await Conversation(bot, sent["session"]["id"]).shows(
        "add_note", "Error: Nobody can sign in here, because this session is not one user's own."
    )
    assert crm.notes == []


async def test_signing_in_needs_no_approval_but_the_tools_do(start_server, model, crm):
    app = await App().start(start_server, model, crm.section, approvalTools=["add_note"])
    chat = await app.chat("ada")
    await chat.send("add_note")
    await chat.client.data(FINISH, url=await crm.open_link((await asked(chat))["request"]["url"], "ada@crm"))

    assert [each["kind"] for each in (await chat.when("INTERRUPTED"))["pendingInterrupts"]] == ["APPROVAL"]


async def test_no_token_is_stored_in_the_clear_or_logged_and_erasure_takes_them(app, crm, caplog):
    caplog.set_level(logging.DEBUG)
    chat = await app.chat("ada")
    await sign_in(crm, chat, "ada@crm")
    crm.grants.expire()
    await chat.ask("complain")
    assert "The token *** may not" in (await chat.contents())[-1]

    logs = [record.getMessage() for record in caplog.records if not record.name.startswith("mcp.server")]
    assert len(crm.grants.issued) == 4
    for token in crm.grants.issued:
        assert not await places_with(app.server.backend.db, token)
        assert not [line for line in logs if token in line]

    await app.admin.data('mutation { eraseOwner(owner: "ada") { __typename } }')
    assert await sql(app.server.settings.database_url, "SELECT FROM credentials") == []


async def test_a_worker_keeps_only_so_many_connections(start_server, model, crm):
    app = await App().start(start_server, model, crm.section, {"runs": {"account_connections": 2}})
    names = ["ada", "bob", "cy", "di", "ada"]
    for name in names:
        await store(app.admin, owner=name, toolServer="crm", secret=crm.grants.issue(name).access_token)
        await (await app.chat(name)).ask("add_note")
    assert crm.notes == names

    async def two_are_open():
        return sum(task.get_coro().__qualname__ == "McpServer._hold" for task in asyncio.all_tasks()) == 2

    await eventually(two_are_open)


async def test_a_registered_client_signs_in_and_another_replica_finishes(start_server, model, crm, monkeypatch):
    monkeypatch.setenv("CRM_SECRET", "client-secret")
    crm.grants.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret="client-secret",
        redirect_uris=[REDIRECT_URL],
        token_endpoint_auth_method="client_secret_post",
    )
    client = {"issuer": crm.url.removesuffix("/mcp"), "client_id": "ours", "client_secret_env": "CRM_SECRET"}
    app = await App().start(start_server, model, crm.section | {"oauth": crm.section["oauth"] | client})
    chat = await app.chat("ada")
    await chat.send("add_note")
    callback = await crm.open_link((await asked(chat))["request"]["url"], "ada@crm")

    await (await caller(await start_server(app.config), "ada")).data(FINISH, url=callback)

    await chat.when("COMPLETED")
    assert (crm.notes, list(crm.grants.clients)) == (["ada@crm"], ["ours"])


async def test_the_tools_of_an_account_are_on_record_only_as_long_as_its_session(app, crm, monkeypatch):
    monkeypatch.setattr(preambles, "_SHORTEST_PIECE", 1)
    chat, db = await app.chat("bob"), app.server.backend.db
    await sign_in(crm, chat, "boss")
    assert await places_with(db, "close_books") == {"request_pieces.content"}
    await mutate(chat.client, "deleteSession", chat.id)
    assert await places_with(db, "close_books") == set()
