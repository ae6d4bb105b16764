import asyncio

from gql_server.testing.model import Gate, HttpError, Reasoning
from tests.support.conversation import attempt, mutate, read_run, run_when


async def test_the_original_stays_whole_whatever_becomes_of_its_alternative(server, chat, model):
    model.reply(Reasoning("Hm."), "original")
    await chat.ask("hi")
    original = (await chat.messages())[1]

    model.reply(HttpError(400))
    await run_when(server, (await mutate(server, "regenerateMessage", original["id"]))["id"], "FAILED")
    assert (await chat.messages())[1] == original

    model.reply("other", Gate())
    run = await mutate(server, "regenerateMessage", original["id"])
    await chat.shows("hi", "other")
    assert model.requests[-1].turns == [("user", "hi")]
    await mutate(server, "cancelRun", run["id"])
    query = "query($id: ID!) { message(id: $id) { alternativeIndex alternatives { state } } }"
    assert (await server.data(query, id=(await chat.messages())[1]["id"]))["message"] == {
        "alternativeIndex": 1,
        "alternatives": [{"state": "COMPLETE"}, {"state": "ABORTED"}],
    }
    await mutate(server, "selectMessage", original["id"])
    assert (await chat.messages())[1] == original


async def test_replacing_drops_the_runs_that_followed(server, chat, model):
    runs = [(await chat.ask(text))["id"] for text in "abc"]
    b = (await chat.messages())[2]["id"]
    await chat.ask("B", replacesId=b)
    assert [text for _, text in model.requests[-1].turns] == ["a", "Reply to: a", "B"]
    assert [(await read_run(server, id))["dropped"] for id in runs] == [False, True, True]
    await mutate(server, "selectMessage", b)
    assert [run["dropped"] for run in (await chat.state())["runs"]["nodes"]] == [False, False, False, True]


async def test_a_busy_session_keeps_its_branch(server, chat, model):
    await chat.ask("a")
    old_question, _ = await chat.messages()
    await chat.ask("A", replacesId=old_question["id"])
    question, reply = await chat.messages()
    model.reply(gate := Gate())
    await chat.send("b")
    await gate.reached()
    assert [
        await attempt(server, "selectMessage", old_question["id"]),
        await attempt(server, "regenerateMessage", reply["id"]),
        await attempt(server, "rewindSession", reply["id"]),
        await attempt(server, "deleteMessage", reply["id"]),
        await attempt(server, "enqueueMessage", content="x", replacesId=question["id"]),
        await attempt(
            server, "appendMessage", sessionId=chat.id, role="USER", content="x", alternativeToId=reply["id"]
        ),
    ] == ["SESSION_BUSY"] * 6
    await chat.ask("c", replacesId=question["id"], ifBusy="INTERRUPT")
    assert await chat.contents() == ["c", "Reply to: c"]


async def test_one_of_racing_branch_changes_wins(server, chat, model):
    await chat.ask("a")
    question, reply = await chat.messages()
    model.script = lambda _: [Gate()]
    results = await asyncio.gather(
        *(attempt(server, "regenerateMessage", reply["id"]) for _ in range(4)),
        *(attempt(server, "enqueueMessage", content="x", replacesId=question["id"]) for _ in range(4)),
    )
    assert results.count("SESSION_BUSY") == 7


async def test_a_message_queued_behind_a_regeneration_keeps_its_run(server, chat, model):
    await chat.ask("a")
    model.reply(gate := Gate(), "again")
    await mutate(server, "regenerateMessage", (await chat.messages())[1]["id"])
    queued = await chat.send("b")
    gate.release()
    assert not (await run_when(server, queued, "COMPLETED"))["dropped"]


async def test_alternatives_that_left_the_branch(server, chat, model):
    await chat.ask("a")
    first = (await chat.messages())[1]["id"]
    second = await chat.append("ASSISTANT", "second", alternativeToId=first)
    model.reply(HttpError(400))
    failed = await run_when(server, (await mutate(server, "regenerateMessage", second))["id"], "FAILED")
    await mutate(server, "selectMessage", first)
    assert await attempt(server, "retryRun", failed["id"]) == "CONFLICT"

    events = await chat.events()
    await mutate(server, "deleteMessage", second)
    assert (await events.next())["messageId"] == second
    assert (await events.next())["run"]["id"] == failed["id"]  # it loses its error's text, which may quote the message
    assert (await events.next())["message"]["id"] == first
