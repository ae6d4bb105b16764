import asyncio
from uuid import uuid4

import pytest

from gql_server.testing.model import Gate, HttpError, Reasoning, Usage
from gql_server.testing.waiting import eventually
from tests.support.conversation import AGENT_MESSAGES, Conversation, attempt, create_agent, mutate, read_run, run_when


async def test_model_gets_instructions_goal_and_transcript(server, model):
    agent = await create_agent(server, "tutor", instructions="Be brief.")
    chat = await Conversation.start(server, agentIds=[agent], goal="Pass the exam")
    await chat.ask("one")
    await chat.ask("two")
    assert model.requests[-1].turns == [
        ("system", "Be brief."),
        ("user", "<label:goal_of_this_session>\nPass the exam\n</label:goal_of_this_session>\n\none"),
        ("assistant", "Reply to: one"),
        ("user", "two"),
    ]


async def test_text_and_reasoning_stream_as_deltas_and_usage_is_kept(server, chat, model):
    model.reply(Reasoning("Hm"), Reasoning("m."), "Hel", gate := Gate(), "lo", Usage(7, 3))
    events = await chat.events()
    run_id = await chat.send("hi")
    seen = await events.until(lambda event: event.get("text") == "Hel")
    assert (await chat.messages())[1]["state"] == "STREAMING"
    gate.release()
    seen += await events.until(lambda event: event.get("text") == "lo")
    assert "".join(event.get("text", "") for event in seen) == "Hmm.Hello"
    run = await run_when(server, run_id, "COMPLETED")
    assert run["usage"] == {"inputTokens": 7, "outputTokens": 3}
    parts = run["messages"]["nodes"][1]["parts"]
    assert [(part["__typename"], part["text"]) for part in parts] == [("ReasoningPart", "Hmm."), ("TextPart", "Hello")]


async def test_in_order_within_a_session_and_parallel_across(server, chat, model):
    gate = Gate()
    model.script = lambda request: [gate, f"re {request.last_user_text}"]
    runs = [await chat.send(text) for text in "abc"]
    await (await Conversation.start(server)).send("other")
    await eventually(lambda: gate.arrivals == 2)
    state = await chat.state()
    assert [message["content"] for message in state["queuedMessages"]] == ["b", "c"]
    assert await chat.contents() == ["a"]
    gate.release()
    await run_when(server, runs[-1], "COMPLETED")
    assert await chat.contents() == ["a", "re a", "b", "re b", "c", "re c"]


@pytest.mark.parametrize("in_session", [True, False])
async def test_racing_requests_with_one_id_store_once(server, chat, in_session):
    input = {"id": str(uuid4()), "content": "once", **({"sessionId": chat.id} if in_session else {})}
    results = await asyncio.gather(*(mutate(server, "enqueueMessage", **input) for _ in range(8)))
    assert len({(result["run"]["id"], result["session"]["id"]) for result in results}) == 1
    await Conversation(server, results[0]["session"]["id"]).shows("once", "Reply to: once")
    assert await attempt(server, "enqueueMessage", **input | {"content": "other"}) == "CONFLICT"
    await mutate(server, "updateMessage", id=input["id"], content="edited")
    assert (await mutate(server, "enqueueMessage", **input))["run"] == results[0]["run"]


async def test_an_id_is_unique_across_types(server, chat):
    assert await attempt(server, "enqueueMessage", id=chat.id, content="hi") == "CONFLICT"
    await mutate(server, "deleteSession", chat.id)
    assert await attempt(server, "createSession", id=chat.id) == "CONFLICT"


async def test_a_sender_continues_one_session_per_channel_also_in_a_race(server):
    async def session_of(channel):
        return (await mutate(server, "enqueueMessage", content="hi", sender="ann", channel=channel))["session"]["id"]

    ids = await asyncio.gather(*(session_of("sms") for _ in range(6)))
    assert len(set(ids)) == 1
    assert await session_of("mail") != ids[0]


async def test_a_model_error_makes_up_no_reply_and_the_next_message_works(server, chat, model):
    replies = await server.subscribe(AGENT_MESSAGES)
    model.reply(HttpError(401, "bad key"))
    run = await chat.ask("first", "FAILED")
    assert (run["attempt"], run["error"]["code"]) == (1, "PROVIDER_AUTH")
    assert (await chat.state())["status"] == "FAILED"
    await chat.ask("second")
    assert await chat.contents() == ["first", "second", "Reply to: second"]
    assert (await replies.next())["message"]["content"] == "Reply to: second"


@pytest.mark.parametrize("answer", ["", Reasoning("and then the tokens ran out")])
async def test_an_empty_answer_is_a_failure(chat, model, answer):
    model.reply(answer)
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "EMPTY_REPLY"
    assert [message["role"] for message in await chat.messages() if message["state"] == "COMPLETE"] == ["USER"]


async def test_absurd_usage_does_not_fail_a_run(chat, model):
    model.reply("ok", Usage(-5, 2**63))
    assert (await chat.ask("hi"))["usage"] == {"inputTokens": 0, "outputTokens": 2**31 - 1}


async def test_nul_and_split_surrogates_from_a_model(chat, model):
    model.reply("a\x00b \ud83d", 0.1, "\ude00 \udc00 \ud83d")
    await chat.ask("hi")
    assert (await chat.contents())[1] == "a\ufffdb 😀 \ufffd \ufffd"


async def test_a_run_keeps_the_agent_version_that_it_started_with(server, model):
    agent = await create_agent(server, "tutor", instructions="old")
    chat = await Conversation.start(server, agentIds=[agent])
    model.reply(gate := Gate(), HttpError(500))
    run_id = await chat.send("one")
    await gate.reached()
    await mutate(server, "updateAgent", id=agent, instructions="new")
    gate.release()
    await run_when(server, run_id, "COMPLETED")
    await chat.ask("two")
    assert [request.turns[0][1] for request in model.requests] == ["old", "old", "new"]


async def test_reject_lets_one_of_a_race_in(server, chat, model):
    model.reply(Gate())
    results = await asyncio.gather(
        *(attempt(server, "enqueueMessage", sessionId=chat.id, content="hi", ifBusy="REJECT") for _ in range(8))
    )
    assert results.count("SESSION_BUSY") == 7


async def test_interrupt_leaves_one_of_a_race_running(server, chat, model):
    gate = Gate()
    model.script = lambda request: ["so far", gate, " and done"]
    earlier = [await chat.send("active"), await chat.send("queued")]
    await chat.shows("active", "so far")
    racing = await asyncio.gather(*(chat.send(f"new {n}", ifBusy="INTERRUPT") for n in range(6)))
    gate.release()
    state = await chat.when("COMPLETED")
    statuses = {run["id"]: run["status"] for run in state["runs"]["nodes"]}
    assert [statuses[id] for id in earlier] == ["ABORTED", "ABORTED"]
    assert sorted(statuses[id] for id in racing) == ["ABORTED"] * 5 + ["COMPLETED"]
    assert "queued" not in await chat.contents()
    assert (await chat.contents())[-1] == "so far and done"


async def test_a_queued_message_can_be_edited_or_withdrawn(server, chat, model):
    model.reply(gate := Gate(), "ok")
    _, withdrawn, edited = [await chat.send(text) for text in ("a", "b", "c")]
    b, c = (await chat.state())["queuedMessages"]
    await mutate(server, "deleteMessage", b["id"])
    await mutate(server, "updateMessage", id=c["id"], content="C")
    gate.release()
    await run_when(server, edited, "COMPLETED")
    assert (await read_run(server, withdrawn))["status"] == "ABORTED"
    assert await chat.contents() == ["a", "ok", "C", "Reply to: C"]


async def test_a_session_takes_its_title_from_its_first_message(server, chat):
    await chat.ask("  How do\nI " + "really " * 20)
    await chat.ask("second")
    assert (await chat.state())["title"] == "How do I" + " really" * 7 + "…"
    named = await Conversation.start(server, title="Mine")
    await named.ask("hi")
    assert (await named.state())["title"] == "Mine"
