"""The webhook and the schedules of the chaos test, and what must hold of them at its end."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

from aiohttp import web

from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.world import create, mutate

EVENTS = ("message.completed", "run.completed", "run.failed", "interrupt.created", "interrupt.resolved")
SINGLE_TICKS = 30

# Each event that must have been sent, with the id of its subject.
_CAUSES = """
SELECT 'run.' || lower(status), id::text FROM runs WHERE parent_id IS NULL AND status IN ('COMPLETED', 'FAILED')
UNION ALL SELECT 'message.completed', id::text FROM messages
    WHERE role = 'ASSISTANT' AND state = 'COMPLETE' AND selected
UNION ALL SELECT unnest(ARRAY['interrupt.created', 'interrupt.resolved']), id::text FROM interrupts
"""
# The server keeps only a schedule's newest ticks, and a long run has more.
_KEEP_ALL_TICKS = [
    "CREATE TABLE all_ticks (LIKE schedule_ticks)",
    """CREATE FUNCTION copy_tick() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO all_ticks VALUES (NEW.*); RETURN NULL; END'""",
    "CREATE TRIGGER copy_tick AFTER INSERT ON schedule_ticks FOR EACH ROW EXECUTE FUNCTION copy_tick()",
]


def flaky_webhook(rng, receiver):
    """It fails a tenth of the first requests."""
    seen = set()

    def answer():
        id = receiver.received[-1].id
        fails = id not in seen and rng.random() < 0.1
        seen.add(id)
        if not fails:
            receiver.accepted.append(receiver.received[-1])
        return web.Response(status=500 if fails else 204)

    receiver.accepted, receiver.answers["chaos"] = [], answer
    return receiver.webhook("chaos", *EVENTS)


async def assert_every_event_was_delivered(url, receiver):
    """Under one id each, and nothing that did not happen. Returns their number."""
    events = {request.id: request.event for request in receiver.accepted}
    subjects = [(event["type"], event["data"][event["type"].split(".")[0] + "Id"]) for event in events.values()]
    assert Counter(subjects) == Counter(map(tuple, await sql(url, _CAUSES)))
    assert {kind for kind, _ in subjects} == set(EVENTS)
    return len(subjects)


async def start_schedules(url, server, agent, session):
    """Returns the ids of those that repeat. The others are each due once, a second apart."""
    for statement in _KEEP_ALL_TICKS:
        await sql(url, statement)
    usual = {"agentId": agent, "content": "tick"}
    for second in range(SINGLE_TICKS):
        run_at = datetime.now(UTC) + timedelta(seconds=second)
        await create(server, "createSchedule", "schedule", **usual, runAt=run_at.isoformat())
    return [
        await create(server, "createSchedule", "schedule", **usual, cron="*/5 * * * * *", sessionId=place)
        for place in (session, None, None)
    ]


async def stop_schedules(server, repeating):
    for id in repeating:
        # The server may still have to find that its connections were lost.
        await eventually(partial(mutate, server, "updateSchedule", "schedule { id }", id=id, paused=True))


async def assert_every_tick_fired_once(url):
    """Returns the number of turns that they started."""
    ticks = await sql(
        url,
        """SELECT schedule_id::text, cron, outcome, run_id::text FROM all_ticks
        JOIN schedules ON schedules.id = schedule_id""",
    )
    turns = await sql(url, "SELECT metadata->>'scheduleId', run_id::text FROM messages WHERE content = 'tick'")
    started = [(id, run_id) for id, _, outcome, run_id in ticks if outcome == "STARTED"]
    assert sorted(started) == sorted(map(tuple, turns))
    assert [outcome for _, cron, outcome, _ in ticks if cron is None] == ["STARTED"] * SINGLE_TICKS
    assert {outcome for _, _, outcome, _ in ticks} <= {"STARTED", "SKIPPED"}
    assert len({id for id, _ in started}) == SINGLE_TICKS + 3
    return len(started)


async def assert_schedules_kept_going(url):
    """Each that repeats is at a tick in the future, and so none was left behind by a fault."""
    assert await sql(url, "SELECT id FROM schedules WHERE next_run_at <= now()") == []
    return True
