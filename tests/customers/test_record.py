"""What a customer cannot change or get round: the record of what was said, the staff's ratings and their approvals."""

import pytest

from tests.support.conversation import Conversation, attempt, create_agent, mutate, run_when
from tests.support.model import Gate, ToolCall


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
