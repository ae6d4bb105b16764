"""Usage by owner, agent, model and day; prices; and what is counted when a worker dies."""

import json

import pytest

from gql_server.base.config import Config
from gql_server.catalog.usage import sums
from gql_server.catalog.usage.prices import TokenCounts, tariff_of
from gql_server.testing.model import Gate, Usage
from gql_server.testing.postgres import sql
from gql_server.testing.waiting import eventually
from tests.support.conversation import Conversation, create_agent, run_when
from tests.support.usage import PRICES, calls_of, count_now, usage


async def test_groups_filters_and_who_sees_what(start_server, model, client_for):
    server = await start_server(PRICES, require_auth=True)
    admin, ada, bob = [await client_for(server, subject) for subject in (None, "ada", "bob")]
    other = await create_agent(admin, "other")
    await (await Conversation.start(ada)).ask("One")
    await sql(server.settings.database_url, "UPDATE model_calls SET started_at = '2020-01-31T23:59:59Z'")
    await count_now(server)
    await (await Conversation.start(ada)).ask("Two")
    await (await Conversation.start(bob)).ask("Three", agentId=other)

    for _ in ("partly counted", "all counted"):
        assert await usage(admin, "groupBy: [MODEL, OWNER, AGENT]", "owner model calls cost") == [
            {"owner": "ada", "model": "lab:scripted", "calls": 2, "cost": 40},
            {"owner": "bob", "model": "lab:other", "calls": 1, "cost": None},
        ]
        assert await usage(admin, f'agentId: "{other}", groupBy: [AGENT]', "agent { handle } calls") == [
            {"agent": {"handle": "other"}, "calls": 1}
        ]
        assert await usage(admin, 'to: "2020-02-01T00:00:00Z", groupBy: [DAY]', "day calls") == [
            {"day": "2020-01-31T00:00:00+00:00", "calls": 1}
        ]
        assert await usage(admin, 'from: "2020-02-01T00:00:00Z"', "calls") == [{"calls": 2}]
        assert await usage(bob, "groupBy: [OWNER]", "owner calls") == [{"owner": "bob", "calls": 1}]
        assert await usage(bob, 'owner: "ada"', "calls cost") == [{"calls": 0, "cost": None}]
        await count_now(server)
    for arguments in ('from: "2020-01-01T00:00:00"', 'from: "2021-01-01T00:00:00Z", to: "2020-01-01T00:00:00Z"'):
        assert await admin.error_code(f"{{ usage({arguments}) {{ calls }} }}") == "BAD_USER_INPUT"


async def test_prices_come_from_the_configuration_and_then_the_table():
    providers = {
        "local": {"kind": "openai", "base_url": "http://localhost:11434/v1"},
        "direct": {"kind": "openai", "base_url": "https://api.openai.com/v1"},
    }
    config = Config.model_validate({"providers": providers, "prices": {"openai:gpt-4.1": {"input": 1, "output": 3}}})
    for model in ("openai:gpt-4o", "direct:gpt-4o"):
        assert (await tariff_of(config, model))(TokenCounts(1_000, 100, 500)) == pytest.approx(0.002875)
    assert (await tariff_of(config, "openai:gpt-4.1"))(TokenCounts(1_000_000, 1_000_000, 500)) == 4
    assert [await tariff_of(config, model) for model in ("local:gpt-4o", "openai:no-such")] == [None] * 2
    with pytest.raises(ValueError, match="no such provider"):
        Config.model_validate({"prices": {"gpt-4o": {"input": 1, "output": 1}}})


async def test_the_call_of_a_killed_worker_is_estimated(start_server, spawn, model):
    config = {"runs": {"lease_seconds": 2}, "retention": {"interval_seconds": 0.1}}
    server, worker = await start_server(config, worker=False), await spawn("worker", config=config)
    model.reply(gate := Gate())
    model.reply("Hello", Usage(7, 3))
    run_id = await (await Conversation.start(server)).send("x" * 400)
    await gate.reached()
    await worker.kill()
    await start_server(config)
    await run_when(server, run_id, "COMPLETED")

    async def both_ended():
        return (await usage(server))[0]["calls"] == 2

    await eventually(both_ended)
    lost, answered = await calls_of(server, run_id)
    assert (lost["error"]["code"], lost["usageEstimated"], answered["usageEstimated"]) == ("WORKER_LOST", True, False)
    assert lost["usage"]["inputTokens"] >= 100
    assert await usage(server) == [{"calls": 2, "inputTokens": lost["usage"]["inputTokens"] + 7, "outputTokens": 3}]


async def test_many_calls_are_summed_before_the_interval_but_for_one_that_may_be_corrected(start_server, monkeypatch):
    monkeypatch.setattr(sums, "_CALLS_PER_ROUND", 1)
    server = await start_server({"retention": {"interval_seconds": 3600}})
    url, chat = server.settings.database_url, await Conversation.start(server)
    await chat.ask("One")
    await sql(url, "UPDATE model_calls SET error_code = 'WORKER_LOST', counted = false")
    await chat.ask("Two")
    await chat.ask("Three")

    await eventually(lambda: sql(url, "SELECT FROM model_calls WHERE counted"))
    assert await sql(url, "SELECT counted FROM model_calls WHERE error_code = 'WORKER_LOST'") == [(False,)]


async def test_without_statistics_summing_up_reads_a_few_pages_for_each_call(start_server):
    server, calls = await start_server({"retention": {"interval_seconds": 3600}}), 150
    await (await Conversation.start(server)).ask("One")
    async with server.backend.db.transaction() as tx:
        for table in ("runs", "model_calls"):
            await tx.fetch(f"""INSERT INTO {table} SELECT copy.* FROM {table}, generate_series(1, {calls}) n,
                jsonb_populate_record({table}, jsonb_build_object(
                    'id', md5(n::text), 'run_id', md5(n::text), 'number', n + 1, 'counted', false
                )) copy""")
        await tx.fetch(f"PREPARE summing AS {sums._COUNT}")
        [explained] = json.loads(await tx.fetchval("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) EXECUTE summing(0)"))
        assert await tx.fetch("SELECT FROM uncounted_usage") == []
    assert sum(plan["Shared Hit Blocks"] for plan in explained["Plan"]["Plans"]) < 100 * calls
