"""Two servers and two workers keep the promises while everything under them breaks."""

import asyncio
import random
from collections import Counter

import pytest

from tests.chaos import actors, background, takeovers
from tests.chaos.faults import Faults
from tests.chaos.usage import assert_usage_matches_the_model
from tests.support import ledger
from tests.support.conversation import Conversation, Mirror, create_agent
from tests.support.postgres import sql
from tests.support.receiver import ENV, Receiver
from tests.support.waiting import eventually

LEASE_SECONDS = 2
ATTEMPTS = 5


def assert_session(state, plans, script, recorded, newest_answers):
    """Returns the ids of its complete replies."""
    runs, messages = state["runs"]["nodes"], state["messages"]["nodes"]
    assert [run["id"] for run in runs] == [plan.run_id for plan in plans]
    completed = []
    for plan, run in zip(plans, runs, strict=True):
        if messages and messages[0]["id"] == plan.id:
            assert messages.pop(0)["content"] == plan.content
        else:
            assert (plan.kind, run["status"], run["dropped"]) == ("cancelled", "ABORTED", True)
            continue
        reply = messages.pop(0) if messages and messages[0]["role"] == "ASSISTANT" else None
        assert recorded[plan.content] <= 1, f"{plan} made its call twice"
        if run["status"] == "COMPLETED":
            assert plan.kind != "refused"
            assert reply["state"] == "COMPLETE"
            assert reply["content"] == script.answers[plan.content][newest_answers[reply["id"]]]
            calls = [part for part in reply["parts"] if part["__typename"] == "ToolCallPart"]
            assert len(calls) == (plan.kind in ("tool", "approval", "subagent"))
            if calls and calls[0]["status"] == "SUCCEEDED" and plan.kind != "subagent":
                assert recorded[plan.content] == 1
            completed.append(reply["id"])
        elif run["status"] == "ABORTED":
            assert plan.kind == "cancelled"
            assert reply is None or reply["state"] == "ABORTED"
        else:
            assert run["status"] == "FAILED"
            assert plan.kind == "refused" or run["attempt"] == ATTEMPTS, (plan, run)
            assert reply is None or reply["state"] == "INVALID"
    assert messages == []
    return completed


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_chaos(request, private_postgres, spawn, stack, model, tmp_path):
    seed = request.config.getoption("--chaos-seed")
    sessions, each = (100, 20) if request.config.getoption("--long-chaos") else (40, 12)
    rng, url, script = random.Random(seed), private_postgres.url, actors.Script()
    model.script = script
    receiver = await stack.enter_async_context(Receiver())
    config = {
        "webhooks": {"chaos": background.flaky_webhook(random.Random(seed), receiver)},
        "runs": {"lease_seconds": LEASE_SECONDS, "attempts": ATTEMPTS},
        "retention": {"delta_seconds": 1, "interval_seconds": 1},
        "tool_servers": {"ledger": ledger.tool_server(ledger_path := tmp_path / "ledger")},
    }
    commands = [("serve", "--no-worker")] * 2 + [("worker",)] * 2
    processes = await asyncio.gather(
        *(spawn(*command, "--database-url", url, config=config, env=ENV) for command in commands)
    )
    servers, server = processes[:2], processes[0]

    agents = {
        "talker": await create_agent(server, "talker"),
        "clerk": await create_agent(server, "clerk", tools=["ledger"]),
        "careful": await create_agent(server, "careful", tools=["ledger"], approvalTools=["record"]),
    }
    agents["boss"] = await create_agent(server, "boss", subagentIds=[agents["careful"]])
    chats = [await Conversation.start(server) for _ in range(sessions)]
    plans = {chat.id: actors.plan_messages(rng, each, seconds_apart=sessions / 20) for chat in chats}
    mirrors = {chat.id: Mirror(await chat.state()) for chat in chats}
    start = (await server.data("{ agentMessageCursor }"))["agentMessageCursor"]
    repeating = await background.start_schedules(server, agents["talker"], (await Conversation.start(server)).id)
    staffed = await Conversation.start(server)
    records, newest_answers = [[], [], []], Counter()
    faults = Faults(random.Random(seed), private_postgres, servers, processes[2:], LEASE_SECONDS)

    async with asyncio.TaskGroup() as group:
        clients = [
            actors.approve_all(rng.random(), servers),
            *(actors.follow_replies(rng.random(), servers, start, record) for record in records),
            *(actors.follow_session(rng.random(), servers, id, mirrors[id], newest_answers) for id in mirrors),
        ]
        clients = [group.create_task(client) for client in clients]
        writers = [group.create_task(actors.write(rng.random(), servers, id, plans[id], agents)) for id in plans]
        staff = group.create_task(
            takeovers.take_over_repeatedly(rng.random(), servers, staffed.id, agents["talker"], sessions / 20)
        )
        await faults.inject(until=lambda: all(writer.done() for writer in (*writers, staff)))
        await eventually(lambda: background.assert_schedules_kept_going(url), 60)
        await background.stop_schedules(server, repeating)

        async def all_finished():
            assert await sql(url, "SELECT id, status FROM runs WHERE finished_at IS NULL") == []
            return True

        await eventually(all_finished, 180)
        states = {chat.id: await chat.state() for chat in chats}
        stored = await sql(
            url, "SELECT id::text, content FROM messages WHERE role = 'ASSISTANT' AND state = 'COMPLETE' AND selected"
        )
        await eventually(lambda: all(mirrors[id].cursor == state["eventCursor"] for id, state in states.items()))
        await eventually(lambda: all(len(record) >= len(stored) for record in records))
        for client in clients:
            client.cancel()

    assert records[0] == records[1] == records[2]
    delivered = [(event["message"]["id"], event["message"]["content"]) for event in records[0]]
    assert sorted(delivered) == sorted(map(tuple, stored))
    recorded, place = Counter(ledger.entries(ledger_path)), {id: place for place, (id, _) in enumerate(delivered)}
    for id, state in states.items():
        mirrors[id].assert_equals(state)
        completed = assert_session(state, plans[id], script, recorded, newest_answers)
        assert completed == sorted(completed, key=place.get)
    takeovers.assert_staff_alone_answered(await staffed.state(), staff.result(), script)
    ticks = await background.assert_every_tick_fired_once(url)
    events = await eventually(lambda: background.assert_every_event_was_delivered(url, receiver), 120)
    print(await eventually(lambda: assert_usage_matches_the_model(url, model), 60))
    errors = [line for process in processes for line in process.logs.splitlines() if " ERROR " in line]
    assert not [line for line in errors if "graceful shutdown" not in line]  # uvicorn's, when a start is given up

    outcomes = await sql(url, "SELECT status, error_code, count(*), sum(attempt) FROM runs GROUP BY 1, 2")
    print(dict(faults.done), [tuple(outcome) for outcome in outcomes], f"{recorded.total()} tool calls")
    print(f"{ticks} turns by schedule, {events} events in {len(receiver.received)} requests")
    assert len(stored) - ticks - 3 * takeovers.ROUNDS > 0.8 * sessions * each
    assert recorded
