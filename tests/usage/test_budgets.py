"""Budgets refuse sends and stop runs, on every replica."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from gql_server.engine.worker import metering
from gql_server.testing.model import Gate, ToolCall, Usage
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, attempt, create_agent, mutate, read_run, run_when
from tests.support.receiver import SECRET, Receiver
from tests.support.usage import PRICES, SET_BUDGET, count_now, set_budget, usage

SEND = 'mutation { enqueueMessage(input: {content: "More"}) { run { id } } }'


async def test_a_used_up_budget_refuses_every_way_to_start_a_run(start_server, client_for, stack, monkeypatch):
    monkeypatch.setenv("TEST_WEBHOOK_SECRET", SECRET)
    receiver = await stack.enter_async_context(Receiver())
    webhooks = {"webhooks": {"app": receiver.webhook("app", "budget.exceeded")}}
    server = await start_server(PRICES | webhooks, require_auth=True)
    url = server.settings.database_url
    admin, ada, bob = [await client_for(server, subject) for subject in (None, "ada", "bob")]
    await set_budget(admin, period="DAY", tokens=15)
    chat = await Conversation.start(ada)
    reply = (await chat.ask("Hi"))["messages"]["nodes"][-1]["id"]

    [error] = (await ada.execute(SEND))["errors"]
    assert error["extensions"]["code"] == "BUDGET_EXCEEDED"
    resets_at = datetime.fromisoformat(error["extensions"]["resetsAt"])
    assert timedelta() < resets_at - datetime.now(UTC) <= timedelta(days=1)
    assert await attempt(ada, "regenerateMessage", reply) == "BUDGET_EXCEEDED"
    assert await attempt(admin, "enqueueMessage", sessionId=chat.id, content="For her") == "BUDGET_EXCEEDED"
    assert (await ada.data("{ viewer { budget { owner tokensUsed costUsed exceeded } } }"))["viewer"]["budget"] == {
        "owner": "ada",
        "tokensUsed": 15,
        "costUsed": 20,
        "exceeded": True,
    }
    agent = (await admin.data("{ agents { nodes { id } } }"))["agents"]["nodes"][0]["id"]
    await admin.data(
        "mutation($input: CreateScheduleInput!) { createSchedule(input: $input) { __typename } }",
        input={"agentId": agent, "sessionId": chat.id, "content": "Tick", "cron": "0 0 1 1 *"},
    )
    await sql(url, "UPDATE jobs SET due_at = now() WHERE kind NOT LIKE 'webhook:%'")
    [(reason,)] = await eventually(lambda: sql(url, "SELECT reason FROM schedule_ticks"))
    assert reason.startswith("BUDGET_EXCEEDED")
    [sent] = await receiver.wait_for("app", 1)
    assert sent.event["data"] == {"tenant": "default", "owner": "ada"}
    assert len(await sql(url, "SELECT FROM jobs WHERE kind = 'webhook:app'")) == 1

    await mutate(ada, "deleteSession", chat.id)
    await count_now(server)
    assert await ada.error_code(SEND) == "BUDGET_EXCEEDED"
    await (await Conversation.start(bob)).ask("I have my own")
    # Hers takes the place of the default.
    assert (await set_budget(admin, owner="ada", cost=30))["warnings"] == []
    await (await Conversation.start(ada)).ask("Again")
    assert await ada.error_code(SEND) == "BUDGET_EXCEEDED"
    await count_now(server)
    await sql(url, "UPDATE usage_days SET day = day - 31")
    await (await Conversation.start(ada)).ask("A new month")

    assert (await set_budget(admin, wholeTenant=True, tokens=15))["exceeded"]
    assert [await client.error_code(SEND) for client in (admin, bob)] == ["BUDGET_EXCEEDED"] * 2
    listed = (await admin.data("{ budgets { scope owner tokensUsed } }"))["budgets"]
    assert [tuple(budget.values()) for budget in listed] == [
        ("TENANT", None, 15),
        ("EACH_USER", None, 0),
        ("OWNER", "ada", 15),
    ]
    assert await set_budget(admin, wholeTenant=True) is None
    await (await Conversation.start(admin)).ask("Free again")

    await create_agent(admin, "other")
    [warning] = (await set_budget(admin, cost=1))["warnings"]
    assert "lab:other has no known price" in warning
    for input in ({"tokens": -1}, {"owner": " ", "cost": 1}, {"owner": "ada", "wholeTenant": True, "cost": 1}):
        assert await admin.error_code(SET_BUDGET, input=input) == "BAD_USER_INPUT"


async def test_a_run_and_its_subagent_stop_before_their_next_call(server, model):
    helper = await create_agent(server, "helper")
    chat = await Conversation.start(server, agentIds=[await create_agent(server, "lead", subagentIds=[helper])])
    await set_budget(server, wholeTenant=True, tokens=1_000)
    model.reply(ToolCall("helper", {"task": "Dig"}), Usage(995, 5))
    run = await chat.ask("Go", "FAILED")
    child = await read_run(server, run["children"][0]["id"])
    assert [ended["error"]["code"] for ended in (run, child)] == ["BUDGET_EXCEEDED"] * 2
    assert len(model.requests) == 1
    assert await attempt(server, "retryRun", run["id"]) == "BUDGET_EXCEEDED"
    await set_budget(server, wholeTenant=True, tokens=2_000)
    await mutate(server, "retryRun", run["id"])
    await run_when(server, run["id"], "COMPLETED")


async def test_fifty_sends_at_once_on_two_replicas_overshoot_by_the_calls_in_flight(
    start_server, model, client_for, monkeypatch
):
    monkeypatch.setattr(metering, "BUDGET_WAIT_SECONDS", 600)
    config = {"runs": {"concurrency": 25}, "database": {"wait_seconds": 30}}
    servers = [await start_server(config, require_auth=True) for _ in range(2)]
    admin, clients = await client_for(servers[0]), [await client_for(server, "ada") for server in servers]
    await set_budget(admin, tokens=1_000)
    gate = Gate()
    model.script = lambda request: [gate, "Hello", Usage(10, 1_000)]
    await asyncio.gather(*(clients[number % 2].data(SEND) for number in range(50)))

    async def ends():
        runs = (await admin.data("{ runs(first: 50) { nodes { status error { code } } } }"))["runs"]["nodes"]
        return Counter(run["error"]["code"] if run["error"] else run["status"] for run in runs)

    async def reach(expected):
        assert await ends() == expected
        return True

    await eventually(lambda: reach({"RUNNING": 50}))
    await eventually(lambda: gate.arrivals >= 4)
    gate.release()
    await eventually(lambda: reach({"COMPLETED": 4, "BUDGET_EXCEEDED": 46}))
    assert len(model.requests) == 4
    assert await usage(admin) == [{"calls": 4, "inputTokens": 40, "outputTokens": 4_000}]


async def test_runs_that_wait_for_room_leave_the_worker_to_others(start_server, model, client_for, monkeypatch):
    monkeypatch.setattr(metering, "BUDGET_WAIT_SECONDS", 0.1)
    server = await start_server({"runs": {"concurrency": 3}, "limits": {"calls_per_budget": 1}}, require_auth=True)
    admin, ada, bob = [await client_for(server, subject) for subject in (None, "ada", "bob")]
    await set_budget(admin, period="DAY", tokens=10_000)
    model.reply(held := Gate(), "At last.")
    for _ in range(3):
        await ada.data(SEND)
    await eventually(lambda: model.requests)
    await (await Conversation.start(bob)).ask("Hi")
    held.release()
