import math
from dataclasses import replace
from signal import SIGCONT, SIGSTOP, SIGTERM

import pytest

from gql_server.conversations.runs.leases import (
    Lease,
    LeaseLost,
    StreamedText,
    recover_abandoned_runs,
    write_deltas,
    write_fenced,
)
from gql_server.storage.db.database import open_database
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support import ledger
from tests.support.conversation import Conversation, Mirror, create_agent, read_run, run_when

SHORT_LEASE = {"runs": {"lease_seconds": 1.5}}


async def test_a_healthy_run_outlasts_many_leases(start_server, model, database_url):
    server = await start_server(SHORT_LEASE)
    model.reply("a", gate := Gate(), "b")
    run_id = await (await Conversation.start(server)).send("hi")
    await eventually(lambda: sql(database_url, "SELECT FROM runs WHERE lease_expires_at > started_at + '4.5 s'"))
    gate.release()
    assert (await run_when(server, run_id, "COMPLETED"))["attempt"] == 1


async def test_a_frozen_workers_text_is_withdrawn_and_it_writes_nothing_on_waking(start_server, spawn, model):
    server = await start_server(worker=False)
    worker = await spawn("worker", config=SHORT_LEASE)
    chat = await Conversation.start(server)
    mirror, events = Mirror(await chat.state()), await chat.events()
    model.reply("dead ", 0.1, "text", frozen := Gate(), " from the past")
    model.reply("new", alive := Gate(), " text")
    run_id = await chat.send("hi")
    await chat.shows("hi", "dead text")

    worker.signal(SIGSTOP)
    await start_server(SHORT_LEASE)
    await chat.shows("hi", "new")
    frozen.release()
    worker.signal(SIGCONT)

    async def gave_up():
        return '{status="aborted"} 1' in (await worker.http.get("/metrics")).text

    await eventually(gave_up)
    assert await chat.contents() == ["hi", "new"]
    alive.release()
    assert (await run_when(server, run_id, "COMPLETED"))["attempt"] == 2

    state, shown = await chat.state(), set()
    while mirror.cursor != state["eventCursor"]:
        await mirror.apply(await events.next(), chat)
        shown |= {message["content"] for message in mirror.messages[1:]}
    mirror.assert_equals(state)
    assert "dead text" in shown
    assert shown <= {"dead ", "dead text", "", "new", "new text"}


async def test_an_old_lease_is_fenced_off_from_both_ways_of_writing(server, chat, model):
    model.reply("a", Gate())
    run_id = await chat.send("hi")
    await chat.shows("hi", "a")
    reply = (await chat.messages())[1]
    old = Lease("default", run_id, 0)
    with pytest.raises(LeaseLost):
        await write_fenced(server.backend, old, lambda *_: pytest.fail("The action ran."))
    delta = StreamedText(chat.id, old, reply["id"], reply["parts"][0]["id"], reply["revision"] + 1, "!", "TEXT")
    assert await write_deltas(server.backend, [delta]) == set()
    assert await write_deltas(server.backend, [delta._replace(lease=old._replace(number=1))]) == {run_id}


async def test_crashes_count_as_attempts(start_server, spawn, model):
    config = {"runs": {"lease_seconds": 1, "attempts": 1}}
    chat = await Conversation.start(await start_server(worker=False))
    worker = await spawn("worker", config=config)
    model.reply("half", Gate())
    run_id = await chat.send("hi")
    await chat.shows("hi", "half")
    await worker.kill()
    server = await start_server(config)
    assert (await run_when(server, run_id, "FAILED"))["error"]["code"] == "WORKER_LOST"
    await chat.ask("next")


async def test_a_killed_workers_run_goes_on_without_waiting_for_its_lease(start_server, spawn, model):
    config = {"runs": {"lease_seconds": 600}}
    chat = await Conversation.start(await start_server(worker=False))
    worker = await spawn("worker", config=config)
    model.reply("half", Gate())
    await chat.send("hi")
    await chat.shows("hi", "half")
    await start_server(config)
    await worker.kill()
    assert (await chat.finish())["attempt"] == 2


@pytest.mark.slow
async def test_a_worker_that_loses_only_the_connection_of_its_lock_keeps_its_runs(start_server, model, database_url):
    chat = await Conversation.start(await start_server())
    model.reply("a", gate := Gate(), "b")
    await chat.send("hi")
    await start_server()
    locks = """SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
        AND (classid::bigint << 32 | objid::bigint) = (SELECT worker_key FROM runs)"""
    await sql(database_url, f"SELECT pg_terminate_backend(pid, 5000) FROM ({locks}) locks")
    await sql(database_url, "INSERT INTO workers VALUES (1)")
    # By the time a worker that never returns is given up, this one has returned.
    await eventually(lambda: sql(database_url, "SELECT WHERE 1 NOT IN (SELECT key FROM workers)"))
    assert await sql(database_url, locks)
    gate.release()
    assert (await chat.finish())["attempt"] == 1


async def test_a_process_that_slept_through_an_outage_takes_no_lease_away(start_server, model, database_url):
    server = await start_server({"runs": {"lease_seconds": 60}})
    server.backend.db.pool.faults.last_outage = math.inf  # it has seen the outage
    chat = await Conversation.start(server)
    model.reply("a", Gate())
    await chat.send("hi")
    await chat.shows("hi", "a")
    async with open_database(database_url, server.backend.config) as db:
        connection = await db.pool.acquire()
        db.pool.release(connection)
        await sql(database_url, "SELECT pg_terminate_backend($1)", connection.get_server_pid())
        await eventually(connection.is_closed)
        await sql(database_url, "UPDATE runs SET lease_expires_at = now() - interval '1 hour'")
        await recover_abandoned_runs(replace(server.backend, db=db))
    assert await sql(database_url, "SELECT attempt, status::text FROM runs") == [(1, "RUNNING")]


async def test_no_lease_is_lost_to_an_outage_that_is_longer_than_it(private_postgres, start_server, spawn, model):
    url, config = private_postgres.url, {"runs": {"lease_seconds": 4}}
    chat = await Conversation.start(await start_server(database_url=url, worker=False))
    worker = await spawn("worker", "--database-url", url, config=config)
    model.reply("a", gate := Gate(), "b")
    await chat.send("hi")
    await chat.shows("hi", "a")
    other = await start_server(config, database_url=url)
    worker.signal(SIGSTOP)  # so that it is the last to come back
    await private_postgres.stop()
    await eventually(lambda: other.backend.db.pool.faults.counts.total() > 10)
    await private_postgres.start()
    await sql(url, "UPDATE runs SET lease_expires_at = now() - interval '1 hour'")
    await eventually(lambda: sql(url, "SELECT WHERE pg_postmaster_start_time() < now() - interval '2.2 s'"))
    worker.signal(SIGCONT)
    gate.release()
    assert (await chat.finish())["attempt"] == 1


async def test_after_a_crash_no_call_is_made_again(start_server, spawn, model, tmp_path):
    config = SHORT_LEASE | {"tool_servers": {"ledger": ledger.tool_server(path := tmp_path / "ledger")}}
    server = await start_server(config, worker=False)
    worker = await spawn("worker", config=config)
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "clerk", tools=["ledger"])])
    model.reply("Working.", ToolCall("record", {"entry": "quick"}), ToolCall("record", {"entry": "slow", "hang": True}))
    run_id = await chat.send("go")

    async def one_finished():
        parts = [part for message in await chat.messages() for part in message["parts"]]
        return "SUCCEEDED" in [part.get("status") for part in parts] and len(ledger.entries(path)) == 2

    await eventually(one_finished)
    await worker.kill()
    await start_server(config)
    await run_when(server, run_id, "COMPLETED")
    assert sorted(ledger.entries(path)) == ["quick", "slow"]
    quick, slow = [text for role, text in model.requests[-1].turns if role == "tool"]
    assert "recorded quick" in quick
    assert "unknown" in slow
    assert (await chat.contents())[1] == "Working.Reply to: go"


async def test_sigterm_lets_short_runs_finish_and_hands_long_ones_back(start_server, spawn, model):
    draining = await spawn("serve", config={"runs": {"drain_seconds": 3}})
    short, long = await Conversation.start(draining), await Conversation.start(draining)
    model.reply("a", gate := Gate(), "b")
    short_run, waiting_run = await short.send("short"), await short.send("waits")
    await short.shows("short", "a")
    model.reply("never ends", Gate())
    long_run = await long.send("long")
    await long.shows("long", "never ends")
    events = await long.events()

    draining.signal(SIGTERM)

    async def not_ready():
        return (await draining.http.get("/readyz")).status_code == 503

    await eventually(not_ready)
    gate.release()
    assert await events.socket.close_code() == 1012
    assert await draining.wait() == 0

    server = await start_server(worker=False)
    runs = [await read_run(server, id) for id in (short_run, waiting_run, long_run)]
    assert [(run["status"], run["attempt"]) for run in runs] == [("COMPLETED", 1), ("QUEUED", 0), ("QUEUED", 1)]
    await start_server()
    run = await run_when(server, long_run, "COMPLETED")
    assert (run["attempt"], run["messages"]["nodes"][1]["content"]) == (1, "Reply to: long")
