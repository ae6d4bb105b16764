"""What a customer cannot change or get round: the record of what was said, the staff's ratings and their approvals."""

import pytest

from gql_server.testing.model import Gate, ToolCall
from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when
from tests.support.transfer import download, jsonl, upload


async def test_deleting_what_staff_answered_is_for_admins(server, ada):
    chat = await Conversation.start(ada)
    await chat.ask("Can I have a refund?")
    await mutate(server, "takeOverSession", chat.id)
    await chat.ask("Well?")
    await Conversation(server, chat.id).append("ASSISTANT", "Yes, I promise.")
    await chat.ask("Thanks")
    *answered, _, thanks = [message["id"] for message in await chat.messages()]

    assert [await attempt(ada, "deleteMessage", id) for id in answered] == ["FORBIDDEN"] * 3
    await mutate(ada, "deleteMessage", thanks)
    await mutate(server, "rewindSession", answered[0])
    assert await attempt(ada, "deleteMessage", answered[0]) == "FORBIDDEN"
    await mutate(server, "deleteMessage", answered[0])
    await mutate(ada, "deleteSession", chat.id)


@pytest.fixture
async def clerks(start_server, tmp_path):
    return await start_server({"files": {"roots": [str(tmp_path)]}})


WRITE = ToolCall("write_file", {"path": "paid", "content": "40"})


async def test_staff_approvals_bind_a_chain_of_handoffs_and_its_regenerated_replies(clerks, model, tmp_path):
    front = await create_agent(clerks, "front", tools=["write_file"], staffApprovalTools=["write_file"])
    middle = await create_agent(clerks, "middle")
    back = await create_agent(clerks, "back", tools=["write_file", "set_reminder"])
    chat = await Conversation.start(clerks, agentIds=[front, middle, back], accessiblePaths=[str(tmp_path)])

    async def deny():
        (asked,) = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
        pending = await clerks.data("{ interrupts(status: PENDING, forStaff: true) { nodes { id } } }")
        assert pending["interrupts"]["nodes"] == [{"id": asked["id"]}]
        assert model.requests[-1].tool_names == ["write_file"]
        await mutate(clerks, "resolveInterrupt", id=asked["id"], approved=False)
        await chat.when("COMPLETED")

    model.reply("[@middle: see to it]")
    model.reply("[@back: pay]")
    model.reply(WRITE)
    await chat.send("Pay me")
    await deny()
    for _ in range(2):
        model.reply(WRITE)
        await mutate(clerks, "regenerateMessage", (await chat.messages())[-1]["id"])
        await deny()
    assert not (tmp_path / "paid").exists()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"tools": [], "approvalTools": []}, "lost the tool 'write_file'"),
        ({"staffApprovalTools": ["write_file"]}, "need the staff's approval"),
        ({"instructions": "Be brief."}, None),
    ],
)
async def test_an_approval_counts_only_if_the_agent_still_allows_the_call(clerks, model, tmp_path, edit, cause):
    agent = await create_agent(clerks, "clerk", tools=["write_file"], approvalTools=["write_file"])
    chat = await Conversation.start(clerks, agentIds=[agent], accessiblePaths=[str(tmp_path)])
    model.reply(WRITE)
    run = await chat.send("Pay me")
    (asked,) = (await chat.when("INTERRUPTED"))["pendingInterrupts"]
    await mutate(clerks, "updateAgent", id=agent, **edit)

    approve = "mutation($id: ID!) { resolveInterrupt(input: {id: $id, approved: true}) { __typename } }"
    errors = (await clerks.execute(approve, id=asked["id"])).get("errors")
    await run_when(clerks, run, "COMPLETED")
    assert (tmp_path / "paid").exists() == (cause is None) == (errors is None)
    if cause:
        assert cause in errors[0]["message"] and cause in model.requests[-1].turns[-1][1]


async def test_deleting_one_reply_of_a_steered_run_leaves_the_subagents_of_the_other(server, model):
    lead = await create_agent(server, "lead", subagentIds=[await create_agent(server, "aide")])
    chat = await Conversation.start(server, agentIds=[lead])
    model.reply(ToolCall("aide", {"task": "first task"}))
    model.reply(gate := Gate(), "first answer")
    model.reply(ToolCall("aide", {"task": "second task"}))
    model.reply("second answer")
    run = await chat.send("Go")
    await gate.reached()
    await chat.send("And more", ifBusy="STEER")
    gate.release()
    await run_when(server, run, "COMPLETED")
    _, first, _, second = [message["id"] for message in await chat.messages()]

    async def inner_texts():
        sql = "SELECT content FROM messages WHERE in_subrun AND NOT deleted ORDER BY sequence"
        return [content for (content,) in await server.backend.db.fetch(sql)]

    await mutate(server, "deleteMessage", second)
    assert await inner_texts() == ["first task", "first answer"]
    await mutate(server, "deleteMessage", first)
    assert await inner_texts() == []


async def test_a_user_cannot_edit_a_message_that_something_follows(server, ada, model):
    chat = await Conversation.start(ada)
    model.reply(gate := Gate(), "Yes.")
    run = await chat.send("Can I have a pen?")
    await gate.reached()
    (question,) = [message["id"] for message in await chat.messages()]

    async def is_refused():
        edits = [{"content": "A car?"}, {"parts": [{"text": "A car?"}]}, {"state": "INVALID"}]
        return [await attempt(ada, "updateMessage", id=question, **edit) for edit in edits] == ["FORBIDDEN"] * 3

    assert await is_refused(), "while it is being answered"
    gate.release()
    await run_when(ada, run, "COMPLETED")
    assert await is_refused()
    await mutate(ada, "rewindSession", question)
    assert await is_refused(), "the reply can be selected again"

    await mutate(ada, "updateMessage", id=question, metadata={"starred": True})
    await mutate(ada, "updateMessage", id=await chat.append("USER", "A nte"), content="A note")
    await mutate(server, "updateMessage", id=question, content="[removed]")
    assert await chat.contents() == ["[removed]", "A note"]


async def test_each_reply_from_staff_goes_to_the_customers_channel(server, ada):
    chat = await Conversation.start(ada)
    await chat.ask("Where is my parcel?", channel="email", sender="ada@example.com")
    await mutate(server, "takeOverSession", chat.id)
    for text in ("I am looking.", "Found it."):
        id = await Conversation(server, chat.id).append("ASSISTANT", text)
        found = await server.data("query($id: ID!) { message(id: $id) { channel sender } }", id=id)
        assert found["message"] == {"channel": "email", "sender": "ada@example.com"}


async def test_staff_rate_apart_from_the_customer_and_in_private(server, ada):
    chat = await Conversation.start(ada)
    reply = (await chat.ask("Hello"))["messages"]["nodes"][-1]["id"]
    rate = "mutation($input: RateMessageInput!) { rateMessage(input: $input) { __typename } }"
    await ada.data(rate, input={"id": reply, "rating": "UP", "comment": "Kind."})
    await server.data(rate, input={"id": reply, "rating": "DOWN", "comment": "zugzwang"})

    async def ratings(client, filter="rating: UP"):
        query = f"{{ messages({filter}) {{ nodes {{ feedback {{ comment }} staffFeedback {{ comment }} }} }} }}"
        return (await client.data(query))["messages"]["nodes"]

    both = {"feedback": {"comment": "Kind."}, "staffFeedback": {"comment": "zugzwang"}}
    assert await ratings(ada) == [both | {"staffFeedback": None}]
    assert (await ada.error("{ messages(staffRating: DOWN) { totalCount } }"))["extensions"]["code"] == "FORBIDDEN"
    assert "zugzwang" not in str(await download(ada))

    exported = await download(server)
    await mutate(server, "deleteSession", chat.id)
    assert (await upload(server, jsonl(*exported))).counts == (1, 0, 0)
    await mutate(ada, "forkSession", messageId=reply)
    assert await ratings(server) == await ratings(server, "staffRating: DOWN") == [both]
    assert await ratings(server, "rating: DOWN") == []
    await mutate(ada, "deleteMessage", reply)
    assert not await server.backend.db.fetch("SELECT FROM messages WHERE messages::text LIKE '%zugzwang%'")
