"""Erasing an owner leaves their name nowhere, and deleted text leaves the places that quoted it."""

import pytest

from gql_server.server.api.routes.chat import agui, ai_sdk
from gql_server.testing.model import HttpError, ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.places import places_with
from tests.support.upkeep import purge
from tests.support.usage import count_now, set_budget, usage

FAY, MARKER = "fay@example.com", "zanzibarquokka"
ERASE = "mutation($owner: String!) { eraseOwner(owner: $owner) { sessions } }"


async def places(server, text):
    await purge(server.backend)
    return set(await places_with(server.backend.db, text))


async def test_the_sessions_of_a_sender_are_erased(server):
    async def send(sender, content, **input):
        sent = await mutate(server, "enqueueMessage", content=content, channel="email", sender=sender, **input)
        await run_when(server, sent["run"]["id"], "COMPLETED")

    await send(FAY, MARKER)
    await send(FAY, MARKER, sessionId=(await Conversation.start(server)).id)
    await send("gus@example.com", "Mine stays")
    assert (await server.data(ERASE, owner=FAY))["eraseOwner"] == {"sessions": 2}
    assert await places(server, MARKER) == await places(server, FAY) == set()
    assert await places(server, "Mine stays")


@pytest.mark.parametrize("begun", ["by a sender", "without an owner", "for an owner"])
async def test_a_session_that_others_share_loses_only_the_senders_turns(server, begun):
    if begun == "by a sender":
        sent = await mutate(server, "enqueueMessage", content="Hello", sender="gus")
        chat = Conversation(server, sent["session"]["id"])
    else:
        chat = await Conversation.start(server, **({"owner": "gus"} if begun == "for an owner" else {}))
    await chat.ask("Mine stays", sender="gus")
    kept = await chat.contents()
    await chat.ask(MARKER, sender=FAY)
    assert (await server.data(ERASE, owner=FAY))["eraseOwner"] == {"sessions": 0}
    assert await places(server, MARKER) == await places(server, FAY) == set()
    assert await chat.contents() == kept


async def test_a_shared_session_that_is_busy_is_named(server, model):
    chat = await Conversation.start(server, owner="gus", agentIds=[await create_agent(server, "a", tools=["ask_user"])])
    await chat.ask(MARKER, sender=FAY)
    model.reply(ToolCall("ask_user", {"question": "Which?"}))
    waiting = await chat.ask("Mine", "INTERRUPTED")
    [error] = (await server.execute(ERASE, owner=FAY))["errors"]
    assert error["extensions"]["code"] == "SESSION_BUSY" and chat.id in error["message"]
    await mutate(server, "cancelRun", waiting["id"])
    await server.data(ERASE, owner=FAY)
    assert await places(server, FAY) == set()


@pytest.mark.parametrize("channel", [ai_sdk.CHANNEL, agui.CHANNEL])
async def test_a_chat_whose_id_is_the_erased_name_stays(start_server, channel):
    server = await start_server(require_auth=True)
    admin, gus = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "gus")]]
    sent = await mutate(gus, "enqueueMessage", content="Mine stays", channel=channel, sender="42")
    await run_when(gus, sent["run"]["id"], "COMPLETED")
    await server.backend.db.fetch("UPDATE sessions SET memory_key = ''")  # as the chat routes set it for a user
    assert (await admin.data(ERASE, owner="42"))["eraseOwner"] == {"sessions": 0}
    assert await Conversation(gus, sent["session"]["id"]).contents() == ["Mine stays", "Reply to: Mine stays"]


async def test_the_sums_stay_under_a_name_that_leads_to_nobody(start_server):
    server = await start_server(require_auth=True)
    admin, fay = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", FAY)]]
    await set_budget(admin, owner=FAY, tokens=1e6)
    await (deleted_before := await Conversation.start(fay)).ask("One")
    await mutate(fay, "deleteSession", deleted_before.id)
    await count_now(server)
    await (await Conversation.start(fay)).ask("Two, which is not counted yet")
    await admin.data(ERASE, owner=FAY)
    assert await places(server, FAY) == set()
    await count_now(server)
    [row] = await usage(admin, "groupBy: [OWNER]", "owner calls inputTokens")
    assert (row["owner"][:7], row["calls"], row["inputTokens"]) == ("erased:", 2, 20)


@pytest.mark.parametrize("deletion", ["deleteSession", "deleteMessage"])
async def test_a_search_no_longer_quotes_what_was_deleted(start_server, model, deletion):
    server = await start_server(require_auth=True)
    admin, fay = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", FAY)]]
    said = await (earlier := await Conversation.start(fay)).append("USER", f"My parcel holds a {MARKER}.")
    await (await Conversation.start(fay)).append("USER", "My other parcel came.")
    chat = await Conversation.start(fay, agentIds=[await create_agent(admin, "keeper", tools=["search_sessions"])])
    model.reply(ToolCall("search_sessions", {"query": "parcel"}))
    model.reply("I found two.")
    await chat.ask("What did I say?")
    model.reply(HttpError(403, f"Flagged: {MARKER}"))
    await chat.ask("And?", "FAILED")
    assert {"parts.result", "runs.error_message"} <= await places(server, MARKER)

    await mutate(fay, deletion, earlier.id if deletion == "deleteSession" else said)
    assert await places(server, MARKER) == set()
    assert "parts.result" in await places(server, "My other parcel")


async def test_the_errors_of_later_runs_go_with_a_message(server, model):
    helper = await create_agent(server, "helper")
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "lead", subagentIds=[helper])])
    said = await chat.append("USER", MARKER)
    await chat.append("ASSISTANT", "Noted.")
    model.reply(ToolCall("helper", {"task": "Dig"}))
    for _ in ("helper", "lead"):
        model.reply(HttpError(403, f"Flagged: {MARKER}"))
    await chat.ask("Later", "FAILED")
    assert {"parts.result", "runs.error_message"} <= await places(server, MARKER)
    await mutate(server, "deleteMessage", said)
    assert await places(server, MARKER) == set()
