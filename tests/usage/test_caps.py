"""A cap caps, and a cost is what the vendor bills."""

import asyncio
import logging

import pytest

from gql_server.base.config import Config
from gql_server.catalog.usage.prices import TokenCounts, tariff_of
from gql_server.testing.model import Gate, ToolCall
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, mutate, run_when
from tests.support.usage import PRICES, SET_BUDGET, calls_of, set_budget, usage

TITLES = {"runs": {"title_model": "lab:titler", "lease_seconds": 2}}


async def test_a_dollar_budget_refuses_a_model_without_a_price(start_server, model):
    server = await start_server({"prices": {"lab:free": {"input": 0, "output": 0}}})
    await set_budget(server, wholeTenant=True, cost=5)
    error = (await (await Conversation.start(server)).ask("Hi", "FAILED"))["error"]
    assert (error["code"], '[prices."lab:scripted"]' in error["message"]) == ("MISCONFIGURED", True)
    assert not model.requests
    for agent in (await create_agent(server, "free"), await create_agent(server, "parrot", model="echo")):
        await (await Conversation.start(server, agentIds=[agent])).ask("Hi")
    assert await usage(server, fields="calls cost") == [{"calls": 2, "cost": 0}]


@pytest.mark.parametrize("cap", [{"tokens": 1_000}, {"cost": 1_000}])
async def test_a_call_whose_input_passes_the_budget_is_not_made(start_server, model, cap):
    server = await start_server(PRICES)
    await set_budget(server, wholeTenant=True, **cap)
    chats = [await Conversation.start(server) for _ in range(4)]
    runs = await asyncio.gather(*(chat.ask("word " * 4_000, "FAILED") for chat in chats))
    assert {run["error"]["code"] for run in runs} == {"BUDGET_EXCEEDED"}
    assert not model.requests
    await (await Conversation.start(server)).ask("A short one fits.")


async def test_a_call_waits_while_those_in_flight_may_take_what_is_left(server, model):
    await set_budget(server, wholeTenant=True, tokens=1_500)
    model.reply(gate := Gate(), "First")
    await (await Conversation.start(server)).send("word " * 800)
    await gate.reached()
    second = await (await Conversation.start(server)).send("word " * 800)
    await run_when(server, second, "RUNNING")
    await (await Conversation.start(server)).ask("A short one goes ahead.")
    assert len(model.requests) == 2
    gate.release()
    await run_when(server, second, "COMPLETED")


async def test_a_daily_and_a_monthly_budget_both_hold(start_server, client_for):
    server = await start_server(PRICES, require_auth=True)
    admin, ada = await client_for(server), await client_for(server, "ada")

    async def listed():
        budgets = (await admin.data("{ budgets { period tokens cost exceeded } }"))["budgets"]
        return [tuple(budget.values()) for budget in budgets]

    async def binding():
        return (await ada.data("{ viewer { budget { period exceeded } } }"))["viewer"]["budget"]

    await set_budget(admin, owner="ada", period="DAY", tokens=15)
    await set_budget(admin, owner="ada", cost=100)
    await (await Conversation.start(ada)).ask("Hi")
    send = 'mutation { enqueueMessage(input: {content: "More"}) { run { id } } }'
    assert await listed() == [("DAY", 15, None, True), ("MONTH", None, 100, False)]
    assert (await ada.error_code(send), await binding()) == ("BUDGET_EXCEEDED", {"period": "DAY", "exceeded": True})
    await set_budget(admin, owner="ada", cost=20)
    await set_budget(admin, owner="ada", period="DAY", tokens=1_000)
    assert (await ada.error_code(send), await binding()) == ("BUDGET_EXCEEDED", {"period": "MONTH", "exceeded": True})
    assert await set_budget(admin, owner="ada", keepDaily=True) is None
    assert await listed() == [("DAY", 1_000, None, False)]
    await set_budget(admin, owner="ada", cost=20)
    await set_budget(admin, owner="ada", period="DAY")
    assert await listed() == [("MONTH", None, 20, True)]
    await set_budget(admin, owner="ada", period="DAY", tokens=5)
    await set_budget(admin, owner="ada")
    assert await listed() == []


async def test_a_budget_for_a_name_with_a_stray_space_is_refused(server):
    assert await server.error_code(SET_BUDGET, input={"owner": "cy@example.com ", "cost": 1}) == "BAD_USER_INPUT"


@pytest.mark.parametrize("prices", [{}, {"anthropic:claude-sonnet-4-5": {"input": 3, "output": 15}}])
async def test_writing_to_a_cache_costs_more_than_input(prices):
    tariff = await tariff_of(Config.model_validate({"prices": prices}), "anthropic:claude-sonnet-4-5")
    assert tariff(TokenCounts(100_000, cache_write=100_000)) == pytest.approx(0.375)
    assert tariff(TokenCounts(100_000, cache_write=100_000, cache_write_1h=100_000)) == pytest.approx(0.6)


async def cancelled_call(server, model, *steps):
    model.reply(*steps, "Seen", Gate())
    chat = await Conversation.start(server)
    run_id = await chat.send("Go")

    async def has_streamed():
        return "Seen" in str(await server.data("{ messages { nodes { content } } }"))

    await eventually(has_streamed)
    await mutate(server, "cancelRun", run_id)

    async def ended():
        return [call for call in await calls_of(server, run_id) if call["finishedAt"]]

    return (await eventually(ended))[0]


async def test_a_cancelled_call_counts_its_streamed_arguments_and_its_text_by_bytes(server, model):
    call = await cancelled_call(server, model, ToolCall("find", {"q": "x" * 40_000}), "天气很好" * 1_000)
    assert call["usageEstimated"]
    assert 13_000 <= call["usage"]["outputTokens"] < 13_100


async def test_the_titles_of_a_killed_worker_hold_their_owner_only_for_a_lease(start_server, spawn, model, client_for):
    server, worker = await start_server(TITLES, worker=False, require_auth=True), await spawn("worker", config=TITLES)
    await set_budget(await client_for(server), tokens=1e9)
    ada, gate = await client_for(server, "ada"), Gate()
    model.script = lambda request: [gate, "Title"] if request.body["model"] == "titler" else ["Hello"]
    for number in range(1, 5):
        await (await Conversation.start(ada)).ask("Hi")
        await eventually(lambda number=number: gate.arrivals == number)
    await worker.kill()
    gate.release()
    await start_server(TITLES)
    await (await Conversation.start(ada)).ask("Am I still held?")


async def test_a_session_that_is_deleted_during_its_title_logs_no_error(start_server, model, caplog):
    server, gate = await start_server({"runs": {"title_model": "lab:titler"}}), Gate()
    model.script = lambda request: [gate, "Title"] if request.body["model"] == "titler" else ["Hello"]
    await (chat := await Conversation.start(server)).ask("Hi")
    await gate.reached()
    await mutate(server, "deleteSession", chat.id)
    gate.release()
    await eventually(lambda: sql(server.settings.database_url, "SELECT FROM tenant_usage HAVING sum(calls) = 2"))
    await eventually(lambda: not any("_work_on" in repr(task) for task in asyncio.all_tasks()))
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
