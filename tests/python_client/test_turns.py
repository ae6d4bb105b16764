"""Each way in which a turn can end comes out plainly."""

import asyncio
import io
import uuid
from datetime import date

import pytest

from gql_server.client import ApiError, AsyncClient, NoAnswer, TextAdded, TextWithdrawn, Turn, TurnTimeout
from gql_server.testing.model import Drop, Gate, HttpError, Reasoning, ToolCall
from gql_server.testing.waiting import eventually
from tests.support.conversation import create_agent, mutate

pytestmark = pytest.mark.slow


@pytest.fixture
async def admin(server):
    async with AsyncClient(server.url) as client:
        yield client


@pytest.fixture
def ada(admin):
    return admin.on_behalf_of("adä")


async def read_until(updates, text):
    shown = ""
    while shown != text:
        shown += (await anext(updates)).text


async def test_a_chat_with_a_file_belongs_to_its_user(admin, ada, model, tmp_path):
    (tmp_path / "größe.txt").write_text("Twelve metres")
    options = {"id": str(uuid.uuid4()), "file_ids": [await ada.upload(tmp_path / "größe.txt")]}
    model.reply("Tall.")
    turn = await ada.ask("How tall?", **options)
    assert (turn.text, turn.replies[0].session.owner) == ("Tall.", "adä")
    assert "Twelve metres" in model.requests[0].turns[-1][1]
    file = turn.runs[0].messages.nodes[0].parts[-1].file
    assert (file.name, await ada.download(file)) == ("größe.txt", b"Twelve metres")

    assert (await ada.ask("How tall?", **options)).replies == turn.replies
    assert (await ada.ask("More", session_id=turn.session_id)).text == "Reply to: More"
    with pytest.raises(ApiError, match="NOT_FOUND"):
        await admin.on_behalf_of("bob").wait(turn)


async def test_pythons_own_values_are_taken_and_a_message_is_read_by_its_owner_alone(admin, ada):
    id, name = uuid.uuid4(), '27" at 5%20.txt'
    file_id = await ada.upload(io.BytesIO(b"Wide"), name=name)
    await ada.ask("Hi", id=id, file_ids=[file_id], metadata={"due": date(2030, 1, 2)})
    message = await ada.message(id)
    assert (message.id, message.metadata, message.parts[-1].file.name) == (str(id), {"due": "2030-01-02"}, name)
    assert await admin.on_behalf_of("bob").message(id) is None


async def test_a_quiet_feeds_cursor_moves_past_other_messages_and_skips_none_of_its_own(admin, ada, monkeypatch):
    monkeypatch.setattr("gql_server.client.async_client.QUIET_SECONDS", 0.1)
    start, stored = await admin.agent_message_cursor(), []
    events = admin.agent_messages(start, channel="sms", timeout=60, on_quiet=stored.append)
    first = asyncio.ensure_future(anext(events))
    await ada.ask("Elsewhere")
    count = len(stored)
    await eventually(lambda: len(stored) > count + 1)
    await ada.ask("Here", channel="sms")
    assert (await first).message.content == "Reply to: Here"
    await events.aclose()
    for after, channel in [(stored[-1], None), (start, "sms")]:
        events = admin.agent_messages(after, channel=channel, timeout=1)
        assert (await anext(events)).message.content == "Reply to: Here"
        with pytest.raises(TimeoutError):
            await anext(events)


async def test_a_failed_turn_has_no_text(ada, model):
    model.reply(HttpError(400))
    turn = await ada.ask("Hi")
    assert turn.status == "FAILED"
    with pytest.raises(NoAnswer, match=f"The turn failed .{turn.error.code}: "):
        print(turn.text)


async def test_a_wait_ends_and_the_turn_can_be_streamed_on_or_cancelled(ada, model):
    model.reply("One", first := Gate(), " two", Gate())
    updates = ada.stream(running := await ada.send("Count"), timeout=2)
    await read_until(updates, "One")
    queued = await ada.send("Next", session_id=running.session_id)
    with pytest.raises(TurnTimeout, match="The turn is queued"):
        await ada.wait(queued, timeout=0.3)
    with pytest.raises(TimeoutError) as timed_out:
        await anext(updates)
    assert timed_out.value.turn.status == "RUNNING"

    first.release()
    updates = ada.stream(timed_out.value.turn)
    await read_until(updates, " two")
    await ada.cancel(running)
    [aborted] = [update async for update in updates]
    assert (aborted.status, aborted.replies[0].content) == ("ABORTED", "One two")
    await ada.cancel(running)
    assert (await ada.wait(queued)).text == "Reply to: Next"


async def test_a_failed_attempts_text_is_withdrawn_and_reasoning_is_no_text(admin, model):
    model.reply("Wrong", gate := Gate(), Drop())
    model.reply(Reasoning("Hm"), 0.1, Reasoning("mm."), "Right", 0.1, " again")
    updates = admin.stream(await admin.send("Hi"))
    await read_until(updates, "Wrong")
    gate.release()
    withdrawn, *added, turn = [update async for update in updates]
    assert isinstance(withdrawn, TextWithdrawn)
    assert (withdrawn.text, withdrawn.kept) == ("Wrong", "")
    assert "".join(update.text for update in added) == turn.text == "Right again"
    assert turn.error is None


async def test_a_subagents_question_blocks_the_next_turn_until_it_is_answered(server, ada, model):
    helper = await create_agent(server, "helper", tools=["ask_user"])
    await create_agent(server, "desk", subagentIds=[helper])
    model.reply("Wait. ", ToolCall("helper", {"task": "Ask"}))
    model.reply(ToolCall("ask_user", {"question": "Which one?"}))
    model.reply("The red one.")
    model.reply("Red it is.")
    turn = await ada.ask("Order one", agent="desk")
    assert (turn.status, [one.request["question"] for one in turn.interrupts]) == ("INTERRUPTED", ["Which one?"])
    blocked = await ada.ask("Hello?", session_id=turn.session_id)
    assert (blocked.status, blocked.interrupts) == ("BLOCKED", turn.interrupts)

    await ada.answer(turn.interrupts[0], response="Red")
    *added, turn = [update async for update in ada.stream(turn)]
    assert "".join(update.text for update in added).strip() == "Red it is."
    assert (await ada.wait(blocked)).text == "Reply to: Hello?"


async def test_a_wait_can_outlast_a_staff_approval(server, admin, ada, model):
    await create_agent(server, "desk", tools=["ask_for_human"], staffApprovalTools=["ask_for_human"])
    model.reply(ToolCall("ask_for_human", {"reason": "Help"}))
    model.reply("No.")
    turn = await ada.ask("Help", agent="desk")
    with pytest.raises(NoAnswer, match="APPROVAL by staff"):
        print(turn.text)
    waiting = asyncio.create_task(ada.wait(turn, until_end=True))
    assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    await admin.answer(turn.interrupts[0].id, approved=False)
    assert [call.status for call in (await waiting).tool_calls] == ["DENIED"]


async def test_a_takeover_ends_the_wait_and_staff_replies_come_by_the_feed(server, admin, ada, model):
    cursor = await admin.agent_message_cursor()
    model.reply("Let me", gate := Gate())
    turn = await ada.send("Hi")
    await gate.reached()
    await mutate(server, "takeOverSession", turn.session_id)
    assert (await ada.wait(turn)).status == "TAKEN_OVER"
    assert (await ada.ask("Anyone?", session_id=turn.session_id)).status == "TAKEN_OVER"

    await mutate(server, "appendMessage", sessionId=turn.session_id, role="ASSISTANT", content="Sam here.")
    events = admin.agent_messages(cursor, timeout=1)
    message = (await anext(events)).message
    assert (message.content, message.from_staff) == ("Sam here.", True)
    with pytest.raises(TimeoutError):
        await anext(events)


async def test_a_turn_includes_its_hand_offs(server, admin, model):
    ids = [await create_agent(server, handle) for handle in ("front", "back")]
    await mutate(server, "createTeam", handle="desk", name="Desk", leaderId=ids[0], memberIds=ids)
    model.reply("Asking. [@back: check it]")
    model.reply(0.2, "Checked.")
    *added, turn = [update async for update in admin.stream(await admin.send("@desk Go"))]
    assert turn.text == "Asking. [@back: check it]\n\nChecked."
    assert all(isinstance(update, TextAdded) for update in added)
    assert list(dict.fromkeys(update.agent.handle for update in added)) == ["front", "back"]

    model.reply("[@back: check again]")
    model.reply(HttpError(400))
    failed = await admin.ask("Again", session_id=turn.session_id)
    assert (failed.status, [run.status for run in failed.runs]) == ("FAILED", ["COMPLETED", "FAILED"])


async def test_a_message_that_steers_gets_the_reply_that_follows_it(server, ada, model):
    await create_agent(server, "desk")
    model.reply("Red so far.", gate := Gate(), ToolCall("no_such_tool"))
    model.reply("Blue.")
    first = await ada.send("Paint it", agent="desk")
    await gate.reached()
    second = await ada.send("Make it blue", session_id=first.session_id, if_busy="STEER")
    gate.release()
    second = await ada.wait(second)
    assert (second.text, second.run_id) == ("Blue.", first.run_id)
    assert (await ada.wait(first)).text == "Red so far.\n\nBlue."


async def test_deleting_the_session_ends_the_wait(server, ada, model):
    model.reply("So", Gate())
    updates = ada.stream(turn := await ada.send("Hi"))
    await read_until(updates, "So")
    await mutate(server, "deleteSession", turn.session_id)
    with pytest.raises(ApiError, match="NOT_FOUND"):
        assert not [update async for update in updates if isinstance(update, Turn)]


async def test_bad_input_is_named(server, admin):
    with pytest.raises(ApiError, match="No agent has the handle 'nobody'"):
        await admin.ask("Hi", agent="nobody")
    with pytest.raises(ApiError, match="sesionId"):
        await admin.ask("Hi", sesion_id="1")
    with pytest.raises(ApiError, match="CURSOR_INVALID"):
        await anext(admin.agent_messages("nonsense"))
    with pytest.raises(ApiError) as refused:
        await admin.ask("")
    assert (refused.value.code, refused.value.field) == ("BAD_USER_INPUT", "content")
    for owner in ("", " ada", "ada\r\nAuthorization: x"):
        with pytest.raises(ValueError, match="is empty, has a control character"):
            admin.on_behalf_of(owner)
    for url, token, code in [(server.url, "wrong", "UNAUTHENTICATED"), (f"{server.url}/api", None, "BAD_RESPONSE")]:
        async with AsyncClient(url, token) as client:
            with pytest.raises(ApiError, match=code):
                await client.ask("Hi")
