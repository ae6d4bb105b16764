import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest

from gql_server.conversations.schedules.firing import KEPT_TICKS, tick_jobs
from gql_server.conversations.schedules.store import delete_schedules_of_owner, lock_schedule, put_schedule
from gql_server.storage.jobs.runner import CLAIM, JobRunner
from gql_server.testing.model import ToolCall
from gql_server.testing.waiting import eventually
from tests.support import world
from tests.support.conversation import Conversation, create_agent, mutate, run_when

FIELDS = """id cron timeZone paused nextRunAt owner isReminder lastRun { id }
  ticks(first: 200) { nodes { dueAt outcome reason run { id session { id owner } } } }"""
YEARLY = "0 0 1 1 *"


async def create(server, **input):
    return (await world.mutate(server, "createSchedule", f"schedule {{ {FIELDS} }}", **input))["schedule"]


async def update(server, **input):
    return (await world.mutate(server, "updateSchedule", f"schedule {{ {FIELDS} }}", **input))["schedule"]


async def schedules(server):
    return (await server.data(f"{{ schedules {{ nodes {{ {FIELDS} }} }} }}"))["schedules"]["nodes"]


async def after_ticks(server, id, count):
    async def check():
        [schedule] = [schedule for schedule in await schedules(server) if schedule["id"] == id]
        return len(schedule["ticks"]["nodes"]) >= count and schedule

    await eventually(check)
    return await check()  # the schedule itself may have been read before that tick


async def make_due(server, id, due_at, lost_attempts=0):
    """As if nothing had run since that time."""
    async with server.backend.db.transaction() as tx:
        schedule = await lock_schedule(tx, "default", id)
        await tx.fetch("DELETE FROM jobs WHERE payload->>'scheduleId' = $1", id)
        schedule.next_run_at = due_at
        put_schedule(tx, schedule)
        await tx.fetch("UPDATE jobs SET attempts = $2 WHERE payload->>'scheduleId' = $1", id, lost_attempts)


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


async def count(server, table):
    return await server.backend.db.fetchval(f"SELECT count(*) FROM {table}")


async def test_a_single_tick_starts_one_turn_among_replicas(server, start_server, model):
    await start_server()
    model.script = lambda request: ["Done."]
    agent, now = await create_agent(server, "digest"), datetime.now(UTC).isoformat()
    chat = await Conversation.start(server, owner="bob")
    ids = [(await create(server, agentId=agent, content="Go", runAt=now, owner="ada"))["id"] for _ in range(5)]
    await create(server, agentId=agent, content="Sum up", runAt=now, sessionId=chat.id)
    await chat.shows("Sum up", "Done.")
    for id in ids:
        schedule = await after_ticks(server, id, 1)
        [tick] = schedule["ticks"]["nodes"]
        assert (tick["outcome"], tick["run"]["session"]["owner"], schedule["nextRunAt"]) == ("STARTED", "ada", None)
        await run_when(server, schedule["lastRun"]["id"], "COMPLETED")
    assert [await count(server, table) for table in ("runs", "sessions", "jobs")] == [6, 6, 0]


async def test_missed_ticks_make_one_turn_and_skips_and_refusals_are_on_record(start_server, model):
    server = await start_server({"limits": {"queued_runs_per_session": 1}})
    model.script = lambda request: [ToolCall("ask_user", {"question": "Shall I?"})]
    agent = await create_agent(server, "asker", tools=["ask_user"])
    chat = await Conversation.start(server, agentIds=[agent])
    created = await create(server, agentId=agent, content="Go", cron=YEARLY, sessionId=chat.id)
    id = created["id"]
    await make_due(server, id, days_ago(4000))
    schedule = await after_ticks(server, id, 1)
    assert schedule["nextRunAt"] == created["nextRunAt"]
    run = await run_when(server, schedule["lastRun"]["id"], "INTERRUPTED")

    await make_due(server, id, days_ago(3))
    await after_ticks(server, id, 2)
    await mutate(server, "cancelRun", run["id"])
    await chat.send("first")
    await chat.send("second, which fills the queue")
    await make_due(server, id, days_ago(2))
    schedule = await after_ticks(server, id, 3)
    refused, skipped, started = schedule["ticks"]["nodes"]
    assert (refused["outcome"], skipped["outcome"], started["outcome"]) == ("REFUSED", "SKIPPED", "STARTED")
    assert refused["reason"].startswith("LIMIT_EXCEEDED: The session already has 1 queued runs")
    assert (schedule["lastRun"]["id"], await count(server, "runs")) == (run["id"], 3)

    # A tick whose attempts were all lost in crashes does not end the schedule.
    await make_due(server, id, days_ago(1), lost_attempts=5)
    schedule = await after_ticks(server, id, 4)
    assert (schedule["ticks"]["nodes"][0]["outcome"], schedule["nextRunAt"]) == ("FAILED", created["nextRunAt"])
    assert await server.backend.db.fetchval("SELECT array_agg(attempts) FROM jobs") == [0]


async def test_each_day_fires_once_through_both_changes_of_the_clocks(start_server):
    server = await start_server(worker=False)
    backend, agent = server.backend, await create_agent(server, "digest")
    id = (await create(server, agentId=agent, content="Go", cron="30 2 * * *", timeZone="Europe/Berlin"))["id"]
    await backend.db.fetch(
        f"""INSERT INTO schedule_ticks SELECT 'default', $1, '2020-01-01'::timestamptz + n * interval '1 day', 'SKIPPED'
        FROM generate_series(1, {KEPT_TICKS}) n""",
        id,
    )
    spring = ["2025-03-29T01:30", "2025-03-30T01:00", "2025-03-31T00:30"]
    autumn = ["2025-10-25T00:30", "2025-10-26T00:30", "2025-10-27T01:30"]

    async def clock(db):
        """Each tick fires a second late. After the third of a season, the clock jumps."""
        due_at = await db.fetchval("SELECT next_run_at FROM schedules")
        jumps = {spring[-1]: datetime(2025, 10, 24, 12, tzinfo=UTC), autumn[-1]: datetime.now(UTC) + timedelta(1)}
        return jumps.get(f"{due_at:%FT%R}", due_at + timedelta(seconds=1))

    await make_due(server, id, datetime.fromisoformat(spring[0] + "Z"))
    async with JobRunner(backend.db, backend.listener, [tick_jobs(backend, clock)], 10).running():
        await eventually(lambda: backend.db.fetchval("SELECT next_run_at > now() FROM schedules"))
    ticks = (await schedules(server))[0]["ticks"]["nodes"]
    assert [tick["dueAt"][:16] for tick in reversed(ticks[:6])] == spring + autumn
    assert (len(ticks), ticks[6]["dueAt"][:4]) == (KEPT_TICKS, "2020")


async def test_an_edit_stops_the_tick_that_is_under_way(start_server):
    server = await start_server(worker=False)
    backend, agent = server.backend, await create_agent(server, "digest")
    chat = await Conversation.start(server)
    id = (await create(server, agentId=agent, content="Old", runAt=days_ago(0).isoformat(), sessionId=chat.id))["id"]
    async with AsyncExitStack() as stack:
        async with backend.db.transaction() as tx:
            await tx.fetch("SELECT FROM sessions FOR NO KEY UPDATE")
            await stack.enter_async_context(
                JobRunner(backend.db, backend.listener, [tick_jobs(backend)], 600).running()
            )
            await eventually(lambda: backend.db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
            await update(server, id=id, content="New")
        await after_ticks(server, id, 1)
    assert (await chat.contents(), await count(server, "runs")) == (["New"], 1)


async def test_edits_refusals_and_deletions(server):
    agent, other = await create_agent(server, "digest"), await create_agent(server, "other")
    chat, db = await Conversation.start(server, owner="ada"), server.backend.db
    usual = {"agentId": agent, "content": "Go"}
    for input, field in [
        ({}, "cron"),
        ({"cron": YEARLY, "runAt": "2999-01-01T00:00:00Z"}, "cron"),
        ({"cron": "every day"}, "cron"),
        ({"cron": YEARLY, "timeZone": "Mars/Olympus"}, "timeZone"),
        ({"runAt": "0001-01-01T00:00:00+14:00"}, "runAt"),
        ({"runAt": "9999-12-31T23:59:59-12:00"}, "runAt"),
        ({"cron": YEARLY, "content": " "}, "content"),
        ({"cron": YEARLY, "sessionId": chat.id, "owner": "bob"}, "owner"),
    ]:
        query = "mutation($input: CreateScheduleInput!) { createSchedule(input: $input) { schedule { id } } }"
        [error] = (await server.execute(query, input=usual | input))["errors"]
        assert (error["extensions"]["code"], error["extensions"]["field"]) == ("BAD_USER_INPUT", field), input

    once = await create(server, **usual, runAt="2999-01-01T09:00:00", timeZone="asia/tokyo", sessionId=chat.id)
    assert (once["nextRunAt"], once["timeZone"], once["owner"]) == ("2999-01-01T00:00:00+00:00", "Asia/Tokyo", "ada")
    id = (await create(server, **usual, cron=YEARLY))["id"]
    assert (await update(server, id=id, paused=True))["nextRunAt"] is None
    assert await count(server, "jobs") == 1
    resumed = await update(server, id=id, paused=False, cron="0 9 1 1 *", timeZone="Asia/Kolkata")
    assert resumed["nextRunAt"].endswith("-01-01T03:30:00+00:00")
    assert await db.fetchval("SELECT min(due_at) FROM jobs") == datetime.fromisoformat(resumed["nextRunAt"])

    last = await create(server, agentId=other, content="Go", cron=YEARLY)
    await create(server, agentId=other, content="Go", cron=YEARLY, owner="bob")
    async with db.transaction() as tx:
        await delete_schedules_of_owner(tx, "default", "bob")
    for left, (name, target) in zip(
        (2, 1, 0), [("deleteSession", chat.id), ("deleteAgent", agent), ("deleteSchedule", last["id"])], strict=True
    ):
        await server.data(f"mutation($id: ID!) {{ {name}(id: $id) {{ deletedId }} }}", id=target)
        assert (await count(server, "schedules"), await count(server, "jobs")) == (left, left)


async def test_an_agent_sets_reminders_in_its_own_session_up_to_the_cap(start_server, model):
    def script(request):
        if request.turns[-1][0] == "tool" or not request.last_user_text.startswith("{"):
            return ["Right."]
        return [ToolCall("set_reminder", json.loads(request.last_user_text))]

    model.script = script
    server = await start_server({"limits": {"reminders_per_owner": 1}})
    agent = await create_agent(server, "aide", tools=["set_reminder"])
    ada, ada_again, bob = [
        await Conversation.start(server, owner=name, agentIds=[agent]) for name in ("ada", "ada", "bob")
    ]

    async def remind(chat, **arguments):
        reply = (await chat.ask(json.dumps(arguments), channel="sms"))["messages"]["nodes"][-1]
        return reply["id"], reply["parts"][0]["result"]

    assert "in the past" in (await remind(ada, text="Tea", at="2001-01-01T00:00:00Z"))[1]
    assert "exactly one" in (await remind(ada, text="Tea"))[1]
    _, tea = await remind(ada, text="Tea", in_minutes=60)
    assert "limits.reminders_per_owner" in (await remind(ada_again, text="Cake", in_minutes=60))[1]
    bobs_reply, _ = await remind(bob, text="Dentist", at="2999-01-01T09:00:00+01:00")
    assert [(found["owner"], found["isReminder"]) for found in await schedules(server)] == [
        ("ada", True),
        ("bob", True),
    ]

    await mutate(server, "deleteMessage", bobs_reply)
    await make_due(server, tea["reminderId"], days_ago(0))

    async def was_reminded():
        return (await ada.contents())[-2:] == ["A reminder that you set is due: Tea", "Right."]

    await eventually(was_reminded)
    assert await server.backend.db.fetchval("SELECT array_agg(DISTINCT channel) FROM messages") == ["sms"]
    assert (await schedules(server), await count(server, "jobs")) == ([], 0)


@pytest.mark.slow
async def test_idle_schedules_add_nothing_to_a_workers_poll(backend):
    async def pages_read():
        explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {CLAIM}"
        [result] = json.loads(await backend.db.fetchval(explain, ["schedule"], [2], 10, True))
        return result["Plan"]["Shared Hit Blocks"] + result["Plan"]["Shared Read Blocks"]

    await backend.db.fetch(
        """INSERT INTO jobs (tenant_id, id, kind, payload, created_at, due_at, status, attempts)
        SELECT 'default', gen_random_uuid(), 'schedule', '{}', now(), now() + n * interval '1 hour', 'PENDING', 0
        FROM generate_series(1, 100000) n"""
    )
    await pages_read()
    assert await pages_read() <= 4
    await backend.db.fetch("ANALYZE jobs")
    assert await pages_read() <= 4
