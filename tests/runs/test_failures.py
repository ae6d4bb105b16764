import asyncio
import sys
import time

import pytest

from gql_server.engine.worker.reply import batcher
from gql_server.testing.model import Drop, Gate, HttpError
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, attempt, create_agent, mutate, read_run, run_when


@pytest.mark.parametrize("fault", [[HttpError(503)], [HttpError(429)], ["half a", Drop()], ["half a", Gate()]])
async def test_transient_failures_are_retried_from_scratch(start_server, model, fault):
    chat = await Conversation.start(await start_server({"runs": {"stall_seconds": 0.5}}))
    model.reply(*fault)
    assert (await chat.ask("hi"))["attempt"] == 2
    assert await chat.contents() == ["hi", "Reply to: hi"]
    assert model.requests[-1].turns == [("user", "hi")]


async def test_retry_after_is_a_lower_bound(chat, model):
    times = []

    def script(_):
        times.append(time.monotonic())
        return [HttpError(429, retry_after=1)] if len(times) == 1 else ["ok"]

    model.script = script
    await chat.ask("hi")
    assert times[1] - times[0] >= 1


async def test_a_dead_letter_is_listed_kept_out_of_prompts_and_can_be_retried(server, chat, model):
    model.script = lambda _: ["half", Drop()]
    run = await chat.ask("hi", "FAILED")
    assert (run["attempt"], run["error"]["code"], len(model.requests)) == (5, "PROVIDER_UNAVAILABLE", 5)
    assert [(message["state"], message["content"]) for message in await chat.messages()][1] == ("INVALID", "half")
    data = await server.data("{ runs(status: FAILED) { nodes { id } } queueCounts { status count } }")
    assert data["runs"]["nodes"] == [{"id": run["id"]}]
    assert {"status": "FAILED", "count": 1} in data["queueCounts"]

    model.reply(HttpError(500))
    model.script = lambda _: ["whole"]
    await mutate(server, "retryRun", run["id"])
    retried = await run_when(server, run["id"], "COMPLETED")
    assert (retried["attempt"], retried["error"]) == (7, None)
    assert await chat.contents() == ["hi", "whole"]
    assert await attempt(server, "retryRun", run["id"]) == "CONFLICT"


async def test_no_retry_once_a_later_turn_has_started(server, chat, model):
    model.script = lambda request: ["half", Drop()] if request.last_user_text == "one" else ["ok"]
    failed = await chat.ask("one", "FAILED")
    await chat.ask("two")
    assert "half" not in str(model.requests[-1].messages)
    assert await attempt(server, "retryRun", failed["id"]) == "CONFLICT"


async def test_a_run_has_a_time_limit(start_server, model):
    chat = await Conversation.start(await start_server({"runs": {"timeout_seconds": 1}}))
    model.reply(Gate())
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "TIMEOUT"


async def test_a_reply_has_a_size_limit(start_server, model):
    chat = await Conversation.start(await start_server({"runs": {"reply_bytes": 100}}))
    model.reply(*["0123456789"] * 11)
    assert (await chat.ask("hi", "FAILED"))["error"]["code"] == "REPLY_TOO_LARGE"


async def test_cancel_from_another_replica_keeps_the_text_and_stops_the_request(start_server, model):
    # With a lease this long, only the notification can stop the request.
    await start_server({"runs": {"lease_seconds": 600}})
    other = await start_server(worker=False)
    chat = await Conversation.start(other)
    model.reply("so ", 0.1, "far", gate := Gate(), " too late")
    run_id, next_id = await chat.send("hi"), await chat.send("next")
    await chat.shows("hi", "so far")
    cancelled = await asyncio.gather(*(mutate(other, "cancelRun", run_id) for _ in range(2)))
    assert [run["status"] for run in cancelled] == ["ABORTED"] * 2
    await eventually(model.requests[0].disconnected.is_set)
    gate.release()
    await run_when(other, next_id, "COMPLETED")
    assert [(message["state"], message["content"]) for message in await chat.messages()][1] == ("ABORTED", "so far")
    assert (await mutate(other, "cancelRun", next_id))["status"] == "COMPLETED"


async def test_a_cancelled_queued_run_can_be_queued_again(server, chat, model):
    model.reply(gate := Gate(), "ok")
    await chat.send("a")
    queued = await chat.send("b")
    await mutate(server, "cancelRun", queued)
    state = await chat.state()
    assert (state["status"], state["queuedMessages"]) == ("RUNNING", [])
    await mutate(server, "retryRun", queued)
    gate.release()
    await chat.shows("a", "ok", "b", "Reply to: b")


async def test_cancel_during_backoff(server, chat, model):
    model.reply(HttpError(429, retry_after=600))
    run_id = await chat.send("hi")

    async def backing_off():
        run = await read_run(server, run_id)
        return (run["status"], run["attempt"]) == ("QUEUED", 1)

    await eventually(backing_off)
    await mutate(server, "cancelRun", run_id)
    assert (await chat.state())["status"] == "STOPPED"
    await chat.ask("next")


async def test_deleting_a_session_in_mid_run_ends_everything(server, chat, model):
    model.reply("so far", Gate())
    events = await chat.events()
    streams = [
        await server.subscribe("subscription($id: ID!) { agentMessage(sessionId: $id) { cursor } }", id=chat.id),
        live := await server.subscribe("subscription($id: ID!) { liveSession(id: $id) { id } }", id=chat.id),
    ]
    await live.next()
    await chat.send("hi")
    seen = await events.until(lambda event: event.get("text") == "so far")
    await mutate(server, "deleteSession", chat.id)
    await events.until(lambda event: event["__typename"] == "SessionDeleted")
    for stream in (events, *streams):
        assert (await stream.frame())["type"] == "complete"
    await eventually(lambda: model.requests[0].disconnected.is_set() and server.worker.active == 0)
    assert (await (await chat.events(seen[0]["cursor"])).next())["__typename"] == "SessionDeleted"


async def test_deleting_an_agent_in_mid_run_ends_its_runs(server, model):
    agent = await create_agent(server, "tutor")
    chat = await Conversation.start(server, agentIds=[agent])
    replies = await server.subscribe("subscription($id: ID!) { agentMessage(agentId: $id) { cursor } }", id=agent)
    model.reply("so far", Gate())
    runs = [await chat.send("a"), await chat.send("b")]
    await chat.shows("a", "so far")
    await mutate(server, "deleteAgent", agent)
    assert [(await read_run(server, id))["status"] for id in runs] == ["ABORTED"] * 2
    assert (await replies.frame())["type"] == "complete"
    assert (await chat.ask("c"))["name"] != "Tutor"


async def test_a_run_cancelled_under_a_batch_of_deltas_leaves_the_batcher(server, chat, model, monkeypatch):
    batch, write_deltas = Gate(), batcher.write_deltas

    async def held_back(*args):
        await batch.hold()
        return await write_deltas(*args)

    model.reply("a", more := Gate(), "b", Gate())
    run_id = await chat.send("hi")
    await chat.shows("hi", "a")
    monkeypatch.setattr(batcher, "write_deltas", held_back)
    more.release()
    await batch.reached()
    await mutate(server, "cancelRun", run_id)
    await eventually(lambda: server.worker.active == 0)
    batch.release()
    model.reply("c", more := Gate(), "d", Gate())
    await chat.send("next")
    await chat.shows("hi", "a", "next", "c")
    more.release()
    await chat.shows("hi", "a", "next", "cd")
    assert not server.worker._resources.batcher._waiting


async def test_the_batcher_does_not_wait_for_a_run_whose_commit_is_queued(server, chat, model):
    other = await Conversation.start(server)
    model.reply("c", more_of_other := Gate(), "d", Gate())
    await other.send("hi")
    await other.shows("hi", "c")
    model.reply("a", more := Gate(), "b", Gate())
    await chat.send("hi")
    await chat.shows("hi", "a")
    [writer] = [each.reply._writer for each, _ in server.worker._held.values() if each.run.session_id == chat.id]
    first, second = Gate(), Gate()

    async def take_deltas_between_the_commits():
        await writer.commit(lambda *_: first.hold())
        return writer.take_deltas()

    between = asyncio.create_task(take_deltas_between_the_commits())
    await first.reached()
    queued = asyncio.create_task(writer.commit(lambda *_: second.hold()))
    more.release()
    await eventually(lambda: writer._buffers.main.parts[-1].text == "ab")
    first.release()
    assert await between == []
    await second.reached()
    more_of_other.release()
    await other.shows("hi", "cd")
    second.release()
    await queued
    await chat.shows("hi", "ab")


async def test_an_interrupted_run_cleans_up_before_the_next_sets_up(start_server, model, tmp_path):
    def script(word, pause):
        return {
            "command": [sys.executable, "-c", f"import time; time.sleep({pause}); open('log', 'a').write('{word} ')"]
        }

    scripts = {"up": script("up", 0), "down": script("down", 0.5)}
    server = await start_server({"scripts": scripts, "files": {"roots": [str(tmp_path)]}})
    agent = await create_agent(server, "coder", setupScripts=["up"], cleanupScripts=["down"])
    chat = await Conversation.start(server, agentIds=[agent], accessiblePaths=[str(tmp_path)])
    model.reply(gate := Gate())
    await chat.send("one")
    await gate.reached()
    await chat.ask("two", ifBusy="INTERRUPT")
    assert (tmp_path / "log").read_text() == "up down up down "


async def test_a_run_whose_agent_version_is_gone_fails_with_that_cause(start_server, database_url, caplog):
    chat = await Conversation.start(await start_server(worker=False))
    await chat.send("hi")
    await sql(database_url, "UPDATE runs SET agent_version = 99")
    await start_server()
    assert (await chat.finish("FAILED"))["error"]["code"] == "MISCONFIGURED"
    assert "unexpected error" not in caplog.text
