"""Deleted means gone: after a deletion and the next purge, no table holds the text.

To cover a feature, add a function with `@plants("its_table")` that gets MARKER into that table as a user would.
"""

import asyncio

import pytest

from gql_server.conversations.deletion import owners
from gql_server.testing.model import Gate, HttpError, Reasoning, ToolCall
from gql_server.testing.waiting import eventually
from tests.providers.agents import functions
from tests.runs.test_state import add, patch
from tests.support import world
from tests.support.callers import new_key
from tests.support.conversation import Conversation, attempt, create_agent, mutate
from tests.support.files import upload_file
from tests.support.places import places_with
from tests.support.upkeep import purge

MARKER = "zanzibarquokka"
CONFIG = {
    "providers": {"cashier": {"kind": "python", "target": f"{functions.__name__}:cashier"}},
    "tools": {"shout": {"target": f"{__name__}:shout", "background": True}},
}
ERASE = "mutation($owner: String!) { eraseOwner(owner: $owner) { sessions } }"

# Each function gets a new session of the user's, an admin and the model. With it, the columns or tables that it fills.
PLANTERS = []


def plants(*places):
    return lambda planter: PLANTERS.append((planter, places))


@plants("messages.content", "messages.search_terms", "messages.metadata", "parts.text", "sessions.title")
async def plain_turn(chat, admin, model):
    model.reply(Reasoning(MARKER), "About ", 0.06, MARKER)
    await chat.ask(MARKER, metadata={"note": MARKER})


@plants("runs.context")
async def context_for_tools(chat, admin, model):
    await chat.ask("hi", context={"page": MARKER})


@plants("messages.model_context", "messages.state_in_prompt")
async def page_and_state(chat, admin, model):
    await patch(chat, add("/note", MARKER))
    await chat.ask("hi", modelContext={"page": MARKER})
    await patch(chat, {"op": "remove", "path": "/note"})


@plants("messages.rating_comment")
async def rating(chat, admin, model):
    reply = (await chat.ask("hi"))["messages"]["nodes"][-1]["id"]
    await world.mutate(chat.client, "rateMessage", "__typename", id=reply, rating="DOWN", comment=MARKER)


@plants("runs.error_message")
async def error_that_quotes(chat, admin, model):
    model.reply(HttpError(400, f"Invalid input: {MARKER}"))
    await chat.ask(MARKER, "FAILED")


@plants("interrupts.request", "interrupts.response", "parts.arguments", "parts.result")
async def question(chat, admin, model):
    model.reply(ToolCall("ask_user", {"question": MARKER}))
    await chat.send("hi", agentId=await create_agent(admin, "asker", tools=["ask_user"]))
    [interrupt] = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(chat.client, "resolveInterrupt", id=interrupt["id"], response=MARKER)
    await chat.when("COMPLETED")


@plants("runs.provider_state")
async def paused_python_agent(chat, admin, model):
    run = await chat.ask(MARKER, "INTERRUPTED", agentId=await create_agent(admin, "cashier", model="cashier"))
    await mutate(chat.client, "cancelRun", run["id"])


@plants("runs.handoff_text")
async def subagent_and_handoff(chat, admin, model):
    helper = await create_agent(admin, "helper")
    lead = await create_agent(admin, "lead", subagentIds=[helper])
    await mutate(admin, "updateSession", id=chat.id, agentIds=[lead, helper])
    for step in (ToolCall("helper", {"task": MARKER}), MARKER, f"[@helper: {MARKER}]"):
        model.reply(step)
    await chat.send("hi")
    await chat.when("COMPLETED")


@plants("runs.output")
async def structured_output(chat, admin, model):
    model.reply(f'{{"name": "{MARKER}"}}')
    await chat.ask("hi", agentId=await create_agent(admin, "typed", outputSchema={"type": "object"}))


@plants("summaries.text")
async def summary(chat, admin, model):
    for _ in range(10):
        await chat.append("USER", f"{MARKER} " * 20)
        await Conversation(admin, chat.id).append("ASSISTANT", "ok")
    model.reply(HttpError(400, "This model's maximum context length is 100 tokens.", code="context_length_exceeded"))
    model.reply(f"They said {MARKER}.")
    await chat.ask("go on")


@plants("summary_pieces.text")
async def summary_before_a_failure(chat, admin, model):
    for _ in range(10):
        await chat.append("USER", f"{MARKER} " * 20)
        await Conversation(admin, chat.id).append("ASSISTANT", "ok")
    for step in (HttpError(413), f"They said {MARKER}.", HttpError(401)):
        model.reply(step)
    await chat.ask("go on", "FAILED")


@plants("schedules.content")
async def reminder(chat, admin, model):
    model.reply(ToolCall("set_reminder", {"text": MARKER, "in_minutes": 60}))
    await chat.ask("remind me", agentId=await create_agent(admin, "butler", tools=["set_reminder"]))


@plants("files.name", "file_chunks.bytes", "file_renditions.content", "parts.name")
async def attachment(chat, admin, model):
    await chat.ask("read", fileIds=[await upload_file(chat.client, f"{MARKER}.csv", f"a,b\n{MARKER},2".encode())])


@plants("memories.text")
async def note(chat, admin, model):
    model.reply(ToolCall("remember", {"text": MARKER}))
    keeper = await create_agent(admin, "keeper", tools=["remember"])
    await chat.ask("remember that", agentId=keeper)
    await chat.ask("what do you know?", agentId=keeper)


@plants("pending_calls.outcome")
async def background_call(chat, admin, model):
    model.reply(ToolCall("shout", {"text": MARKER}))
    await chat.ask("hi", agentId=await create_agent(admin, "crier", tools=["shout"]))

    async def is_reported():
        return [run["status"] for run in (await chat.state())["runs"]["nodes"]] == ["COMPLETED"] * 2

    await eventually(is_reported)


def shout(text: str) -> str:
    return f"{text}!"


async def delete_each_message(admin, user, chats):
    for chat in chats:
        for message in await chat.messages():
            await mutate(user, "deleteMessage", message["id"])


async def delete_each_session(admin, user, chats):
    for chat in chats:
        await mutate(admin, "updateSession", id=chat.id, goal=MARKER, instructions=MARKER, privateMetadata=MARKER)
        await patch(chat, add("/note", MARKER))
        await mutate(user, "deleteSession", chat.id)


async def erase_owner(admin, user, chats):
    base = await world.create(admin, "createKnowledgeBase", "knowledgeBase", name="Help", documentsPerUser=1)
    await world.create(user, "putOwnDocument", "document", knowledgeBaseId=base, source=MARKER, text=MARKER)
    await upload_file(user, f"{MARKER}.txt", MARKER.encode())
    assert {"files.name", "file_chunks.bytes"} <= await places_with(admin.backend.db, MARKER)
    await world.create(admin, "createApiKey", "apiKey", role="USER", subject="ada", name=MARKER)
    schedule = {"agentId": await create_agent(admin, "daily"), "owner": "ada", "content": MARKER, "cron": "0 0 1 1 *"}
    await world.create(admin, "createSchedule", "schedule", **schedule)
    assert await admin.data(ERASE, owner="ada") == {"eraseOwner": {"sessions": len(chats)}}


@pytest.mark.parametrize("delete", [delete_each_message, delete_each_session, erase_owner])
async def test_no_table_holds_deleted_text(start_server, model, delete):
    server = await start_server(CONFIG)
    db, user, chats = server.backend.db, server.client((await new_key(server, "USER", "ada"))[1]), []
    for planter, _ in PLANTERS:
        chats.append(await Conversation.start(user))
        await planter(chats[-1], server, model)
    filled = await places_with(db, MARKER)
    filled |= {place.partition(".")[0] for place in filled}
    assert {place for _, places in PLANTERS for place in places} - filled == set()

    await delete(server, user, chats)
    await purge(server.backend)
    assert await places_with(db, MARKER) == set()


@pytest.mark.parametrize("delete", [delete_each_message, delete_each_session, erase_owner])
async def test_a_judges_copy_of_a_conversation_goes_with_it(start_server, model, delete):
    server = await start_server({"experiments": {"judge_model": "lab:judge"}, "retention": {"interval_seconds": 0.1}})
    db, user = server.backend.db, server.client((await new_key(server, "USER", "ada"))[1])
    agent, questions = (
        await create_agent(server, "desk"),
        [{"name": "settled", "question": "?", "values": ["yes", "no"]}],
    )
    await world.mutate(
        server, "setAgentLabelling", "__typename", id=agent, questions=questions, percent=100, idleSeconds=0
    )
    model.reply("Done.")
    model.reply('{"reason": "It says so.", "verdict": "yes"}')
    await (chat := await Conversation.start(user, agentIds=[agent])).ask(MARKER)
    await eventually(lambda: db.fetch("SELECT FROM session_labels"))
    assert "model_requests.request" in await places_with(db, MARKER)

    await delete(server, user, [chat])
    await purge(server.backend)
    assert await places_with(db, MARKER) == set()
    assert bool(await db.fetch("SELECT FROM session_labels")) == (delete is delete_each_message)


async def test_an_owner_is_erased_in_batches_while_their_runs_stream(server, model, monkeypatch, caplog):
    monkeypatch.setattr(owners, "SESSION_BATCH", 2)
    monkeypatch.setattr(owners, "MESSAGE_BATCH", 3)
    ada, bob = [server.client((await new_key(server, "USER", name))[1]) for name in ("ada", "bob")]
    namesake = server.client((await new_key(server, "USER", "ada", "other"))[1])
    kept = [await Conversation.start(client) for client in (bob, namesake)]
    for chat in kept:
        await chat.ask("mine")
    gate = Gate()
    model.script = lambda _: [gate, *[MARKER, 0.02] * 1500]
    for _ in range(5):
        chat = await Conversation.start(ada)
        for _ in range(4):
            await chat.send(MARKER)
    await eventually(lambda: gate.arrivals == 5)
    gate.release()
    await eventually(lambda: server.backend.db.fetch("SELECT FROM deltas WHERE text LIKE $1", f"%{MARKER}%"))

    assert await bob.error_code(ERASE, owner="ada") == "FORBIDDEN"
    assert await server.error_code(ERASE, owner="") == "BAD_USER_INPUT"
    results = await asyncio.gather(*(server.data(ERASE, owner="ada") for _ in range(2)))
    assert sum(result["eraseOwner"]["sessions"] for result in results) == 5
    await eventually(lambda: server.worker.active == 0)
    assert await places_with(server.backend.db, MARKER) == set()
    assert await attempt(ada, "createSession") == "UNAUTHENTICATED"
    for chat in kept:
        assert await chat.contents() == ["mine", "Reply to: mine"]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
