"""A month's usage, against a page of messages."""

import time

from bench import servers
from bench.data import TENANT, create_store
from bench.lab import Lab
from bench.meter import in_turns
from bench.report import Report, expect
from bench.rows.pages import NEWEST, warm_up
from gql_server.base.config import Config
from gql_server.catalog.usage.sums import count_calls
from gql_server.storage.db.database import open_database

OWNERS = 1_000
STRETCH_SECONDS = 0.25
FIELDS = "{ owner model day calls inputTokens outputTokens cost }"
QUERIES = {
    "the tenant's total": f"{{ usage {FIELDS} }}",
    "by day and model": f"{{ usage(groupBy: [DAY, MODEL]) {FIELDS} }}",
    "one owner by day": f'{{ usage(owner: "user-7", groupBy: [DAY]) {FIELDS} }}',
    f"by owner, {OWNERS:,} rows": f"{{ usage(groupBy: [OWNER]) {FIELDS} }}",
}

# Every owner uses both models on every day, which makes as many rows as there can be.
_CALLS = f"""INSERT INTO model_calls (tenant_id, id, session_id, run_id, owner, model, purpose, started_at, finished_at,
    input_tokens, output_tokens, cached_input_tokens, cost, usage_estimated, counted)
SELECT $1, id, id, id, 'user-' || n % {OWNERS}, 'lab:' || n / {OWNERS * 30} % 2, 'STEP', at, at, 900, 100, 0,
    0.002, false, $4
FROM generate_series($2::integer, $3 - 1) n, CAST(lpad(to_hex(n), 32, '0') AS uuid) id,
    CAST(now() - make_interval(days => n / {OWNERS} % 30) AS timestamptz) at"""
# What the server would have made of them in the course of the month.
_SUMS = """INSERT INTO usage_days
SELECT tenant_id, owner IS NULL, coalesce(owner, ''), (started_at AT TIME ZONE 'UTC')::date AS day, '', model,
    count(*), 0, 0, 0, sum(input_tokens), sum(output_tokens), 0, sum(cost)
FROM model_calls GROUP BY tenant_id, day, model, ROLLUP (owner) ORDER BY day"""
# The server itself adds this many to those sums, and the newest few are not added yet.
_COUNTED_BY_SERVER, _UNCOUNTED = 10_000, 100


async def monthly_usage(lab: Lab) -> Report:
    calls = lab.size(1_000_000, 20_000)
    report = Report(f"Usage over {calls:,} calls in a month, against a page of messages")
    store = await create_store(lab)
    async with store.loading():
        (session,) = await store.add_sessions(1, 100, with_parts=False)
        summed = calls - _COUNTED_BY_SERVER - _UNCOUNTED
        await store.connection.execute(_CALLS, TENANT, 0, summed, True)
        await store.connection.execute(f"SET work_mem = '256MB'; {_SUMS}")
    await store.connection.execute(_CALLS, TENANT, summed, calls - _UNCOUNTED, False)
    async with open_database(store.url, Config()) as db:
        started = time.monotonic()
        await count_calls(db, 0)
        report.figure("calls that are added to the sums in a second", _COUNTED_BY_SERVER / (time.monotonic() - started))
    await store.connection.execute("VACUUM model_calls")
    await store.connection.execute(_CALLS, TENANT, calls - _UNCOUNTED, calls, False)
    server = await servers.product(lab, store)
    page, _ = await warm_up(lab, server, store.user_key, NEWEST, {"id": session}, 1, STRETCH_SECONDS)
    stretches = {"a page": page}
    for work, query in QUERIES.items():
        stretches[work], data = await warm_up(lab, server, store.admin_key, query, {}, 1, STRETCH_SECONDS)
        counted = sum(row["calls"] for row in data["usage"])
        expect(counted, calls // OWNERS if "user-7" in query else calls, f"calls in {work}")
    samples = await in_turns(stretches, lab.size(6, 2))
    for work, sample in samples.items():
        report.add(work, sample)
    for work in QUERIES:
        report.target(
            f"{work}: p50 ÷ a page's", samples[work].percentile(50) / samples["a page"].percentile(50), "at most", 10
        )
    return report
