"""Notes on an owner, and the search of their earlier sessions."""

import json
import uuid

import pytest

from gql_server.testing.model import ToolCall
from tests.support.callers import new_key
from tests.support.conversation import Conversation, create_agent, mutate, run_when

TOOLS = ["remember", "forget", "search_sessions"]
DELETE = "mutation($id: ID!) { deleteMemory(id: $id) { deletedId } }"


@pytest.fixture
async def people(start_server):
    """An admin and two users, and an agent with the memory tools."""
    server = await start_server(require_auth=True)
    clients = [server.client((await new_key(server, *who))[1]) for who in [(), ("USER", "ada"), ("USER", "bob")]]
    return *clients, await create_agent(clients[0], "keeper", tools=TOOLS, visibleTools=["*"])


async def use(model, chat, tool, said="note this", **arguments):
    """Returns the tool's result, and the turn's messages."""
    model.reply(ToolCall(tool, arguments))
    question, reply = (await chat.ask(said))["messages"]["nodes"]
    return reply["parts"][0]["result"], question, reply


async def notes_of(client, owner=None):
    return (await client.data("query($owner: String) { memories(owner: $owner) { id text } }", owner=owner))["memories"]


async def prompt_of(model, client, agent):
    await (await Conversation.start(client, agentIds=[agent])).ask("hello")
    return model.requests[-1].turns


async def test_a_note_reaches_its_owners_later_sessions_as_their_words(people, model):
    admin, ada, bob, agent = people
    chat = await Conversation.start(ada, agentIds=[agent])
    kept, *_ = await use(model, chat, "remember", text="Lives in Oslo.")
    [(role, said)] = await prompt_of(model, ada, agent)
    assert role == "user" and f"{kept['id']}: Lives in Oslo." in said
    assert await prompt_of(model, bob, agent) == [("user", "hello")]
    assert await prompt_of(model, ada, await create_agent(admin, "plain")) == [("user", "hello")]

    bobs = await Conversation.start(bob, agentIds=[agent])
    assert (await use(model, bobs, "forget", id=kept["id"]))[0] == "There is no note with that id."
    assert (await use(model, bobs, "remember", text="x", replaces=kept["id"]))[0] == "There is no note with that id."
    corrected, *_ = await use(model, chat, "remember", text="Lives in Bergen.", replaces=kept["id"])
    await use(model, chat, "remember", text="Likes tea.")
    bergen, tea = await notes_of(ada)
    assert (bergen["text"], await notes_of(admin, "ada")) == ("Lives in Bergen.", [bergen, tea])
    assert await notes_of(bob) == await notes_of(bob, "ada") == []

    assert (await bob.execute(DELETE, id=tea["id"]))["errors"][0]["extensions"]["code"] == "NOT_FOUND"
    await ada.data(DELETE, id=tea["id"])
    await use(model, chat, "forget", id=corrected["id"])
    assert await prompt_of(model, ada, agent) == [("user", "hello")]


async def test_a_note_goes_with_the_turn_or_the_session_that_made_it(people, model):
    _, ada, _, agent = people
    chat = await Conversation.start(ada, agentIds=[agent])
    _, question, _ = await use(model, chat, "remember", text="One.")
    _, _, reply = await use(model, chat, "remember", text="Two.")
    await use(model, chat, "remember", text="Three.")
    for mutation, id, left in [
        ("deleteMessage", question["id"], 2),
        ("deleteMessage", reply["id"], 1),
        ("deleteSession", chat.id, 0),
    ]:
        await mutate(ada, mutation, id)
        assert len(await notes_of(ada)) == left


async def test_the_search_finds_only_the_same_persons_other_sessions(people, model):
    admin, ada, bob, agent = people
    for client, text in [(ada, "My parcel is lost."), (bob, "My parcel is Bob's.")]:
        await (earlier := await Conversation.start(client)).append("USER", text)
        await Conversation(admin, earlier.id).append("SYSTEM", "The parcel is a secret.")
    chat = await Conversation.start(ada, agentIds=[agent])
    found, *_ = await use(model, chat, "search_sessions", "what of my parcel?", query="parcel")
    assert [(hit["role"], hit["text"]) for hit in found] == [("user", "My parcel is lost.")]


async def test_a_bots_senders_share_no_memory(people, model):
    admin, _, _, agent = people

    async def say(sender, content, *calls):
        if calls:
            model.reply(*calls)
        sent = await mutate(admin, "enqueueMessage", content=content, agentId=agent, channel="sms", sender=sender)
        await run_when(admin, sent["run"]["id"], "COMPLETED")
        return json.dumps(model.requests[-1].messages)

    await say("+1", "My code is swordfish.", ToolCall("remember", {"text": "Code: swordfish."}))
    assert "Code: swordfish." in (await say("+1", "Hi.")).partition("My code")[0]
    assert "swordfish" not in await say("+2", "Hi.", ToolCall("search_sessions", {"query": "code"}))


async def test_memory_keeps_to_one_person_on_every_way_in(people, model):
    admin, ada, _, agent = people

    async def knows(ask, *args):
        await ask(*args)
        return "Code: swordfish." in model.requests[-1].turns[0][1]

    async def in_chat(id):
        message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "Hi."}]}
        await ada.http.post("/chat/keeper", json={"id": id, "messages": [message], "trigger": "submit-message"})

    async def as_user(user):
        body = {"model": "keeper", "user": user, "messages": [{"role": "user", "content": uuid.uuid4().hex}]}
        await admin.http.post("/v1/chat/completions", json=body)

    async def without_owner(_):
        await (await Conversation.start(admin, agentIds=[agent])).ask("Hi.")

    async def in_fork_of(sender):
        sent = await mutate(admin, "enqueueMessage", content="Hi.", agentId=agent, sender=sender)
        await run_when(admin, sent["run"]["id"], "COMPLETED")
        await Conversation(admin, (await mutate(admin, "forkSession", messageId=sent["message"]["id"]))["id"]).ask(
            "Hi."
        )

    for ask, first, same, other in [
        (in_chat, "one", "two", None),
        (as_user, "alice", "alice", "bob"),
        (without_owner, "", None, "anybody"),
        (in_fork_of, "+1", "+1", "+2"),
    ]:
        model.reply(ToolCall("remember", {"text": "Code: swordfish."}))
        await ask(first)
        assert same is None or await knows(ask, same)
        assert other is None or not await knows(ask, other)


async def test_a_subagent_sets_no_reminder(people, model):
    admin, ada, *_ = people
    helper = await create_agent(admin, "helper", tools=["set_reminder", "remember"])
    model.reply(ToolCall("helper", {"task": "later"}))
    await (await Conversation.start(ada, agentIds=[await create_agent(admin, "boss", subagentIds=[helper])])).ask("go")
    assert [tool["function"]["name"] for tool in model.requests[1].body["tools"]] == ["remember"]
