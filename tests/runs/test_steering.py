"""Messages sent with `ifBusy: STEER`."""

from gql_server.testing.model import Gate, HttpError, ToolCall
from tests.support.conversation import Conversation, Mirror, create_agent, mutate, read_run, run_when


async def joined_run(server, id):
    found = (await server.data("query($id: ID!) { run(id: $id) { status joinedRun { id } } }", id=id))["run"]
    return found["status"], found["joinedRun"] and found["joinedRun"]["id"]


def times_shown(request, text):
    return sum(said.count(text) for _, said in request.turns)


async def test_the_active_run_sees_the_message_at_its_next_step(chat, server, model):
    mirror = Mirror(state := await chat.state())
    events = await chat.events(state["eventCursor"])
    model.reply("Looking. ", gate := Gate(), ToolCall("missing"))
    model.reply("Blue it is.")
    active = await chat.send("find a red car")
    await gate.reached()
    queued = await chat.send("then a bike")
    steering = await chat.send("make it blue", ifBusy="STEER")
    gate.release()
    await run_when(server, queued, "COMPLETED")

    seen = model.requests[1].turns
    assert [role for role, _ in seen[:3]] == ["user", "assistant", "tool"] and seen[-1] == ("user", "make it blue")
    transcript = ["find a red car", "Looking. ", "make it blue", "Blue it is."]
    assert await chat.contents() == [*transcript, "then a bike", "Reply to: then a bike"]
    run = await read_run(server, active)
    assert [message["content"] for message in run["messages"]["nodes"]] == transcript
    assert (run["status"], run["attempt"], len(model.requests)) == ("COMPLETED", 1, 3)
    assert await joined_run(server, steering) == ("COMPLETED", active)
    await mirror.follow(events, chat, (state := await chat.state())["eventCursor"])
    mirror.assert_equals(state)


async def test_without_a_further_step_or_for_another_agent_it_is_queued(chat, server, model):
    await create_agent(server, "other")
    model.reply(first := Gate(), ToolCall("missing"))
    model.reply(last := Gate(), "One.")
    await chat.send("one")
    await first.reached()
    elsewhere = await chat.send("@other two", ifBusy="STEER")
    first.release()
    await last.reached()
    late = await chat.send("three", ifBusy="STEER")
    last.release()
    await run_when(server, elsewhere, "COMPLETED")
    await chat.when("COMPLETED")
    assert (await chat.contents())[:3] == ["one", "One.", "@other two"]
    assert (await chat.contents())[-2:] == ["three", "Reply to: three"]
    assert (await joined_run(server, late))[0] == "COMPLETED"


async def test_a_steered_run_can_be_retried_and_regenerated(chat, server, model):
    model.reply(gate := Gate(), ToolCall("missing"))
    model.reply(HttpError(401))
    active = await chat.send("red")
    await gate.reached()
    await chat.send("blue", ifBusy="STEER")
    gate.release()
    await run_when(server, active, "FAILED")
    await mutate(server, "retryRun", active)
    reply = (await run_when(server, active, "COMPLETED"))["messages"]["nodes"][-1]
    assert await chat.contents() == ["red", "", "blue", "Reply to: blue"]

    model.reply("Again. ", gate := Gate(), ToolCall("missing"))
    again = (await mutate(server, "regenerateMessage", reply["id"]))["id"]
    await gate.reached()
    await chat.send("green", ifBusy="STEER")
    gate.release()
    await run_when(server, again, "COMPLETED")
    assert await chat.contents() == ["red", "", "blue", "Again. ", "green", "Reply to: green"]
    assert [times_shown(model.requests[-1], word) for word in ("red", "blue", "green")] == [1, 1, 1]


async def test_it_is_seen_once_through_a_crash(start_server, spawn, model):
    config = {"runs": {"lease_seconds": 2}}
    server = await start_server(config, worker=False)
    worker = await spawn("worker", config=config)
    chat = await Conversation.start(server)
    model.reply(first := Gate(), ToolCall("missing"))
    model.reply("Lost", second := Gate())
    active = await chat.send("red")
    await first.reached()
    await chat.send("blue", ifBusy="STEER")
    first.release()
    await second.reached()
    await worker.kill()
    await start_server(config)
    await run_when(server, active, "COMPLETED")
    assert await chat.contents() == ["red", "", "blue", "Reply to: blue"]
    assert [times_shown(request, "blue") for request in model.requests] == [0, 1, 1]
