"""Within a tenant, owners take turns in the queue."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from gql_server.base.scope import Scope
from gql_server.catalog.agents.store import ensure_tenant
from gql_server.conversations.runs.queue import _LOCK_READY, Lane, claim_runs
from gql_server.conversations.runs.rows import RUNS
from gql_server.conversations.runs.turns import enqueue_message
from gql_server.conversations.sessions.change import change_session
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.testing.waiting import eventually
from tests.api.explaining import Explaining

LANE = Lane("default", "lab")


async def queue(backend, **counts):
    """Returns the last session's id."""
    await ensure_tenant(backend.db, "default", "lab:scripted")
    for owner, count in counts.items():
        for number in range(count):
            queued = await enqueue_message(backend, Scope("default", owner), Enqueue(content=f"{owner}{number}"))
    return queued.session.id


async def test_a_backlog_does_not_hold_up_other_users(backend, start_server, model):
    await queue(backend, mo=30, zed=2, ada=1)
    await start_server({"runs": {"concurrency": 1}})
    await eventually(lambda: len(model.requests) >= 7)
    served = [request.last_user_text for request in model.requests[:7]]
    assert served == ["ada0", "mo0", "zed0", "mo1", "zed1", "mo2", "mo3"]


async def test_a_claim_is_shared_and_passes_over_owners_who_must_wait(backend):
    await queue(backend, mo=8, zed=8, bob=1)
    await backend.db.fetch("UPDATE runs SET ready_at = $1 WHERE owner = 'bob'", datetime(2999, 1, 1, tzinfo=UTC))
    assert Counter(claim.run.owner for claim in await claim_runs(backend, {LANE: 6})) == {"mo": 3, "zed": 3}

    async with change_session(backend, Scope.admin("default"), await queue(backend, ada=1)):
        assert [claim.run.owner for claim in await claim_runs(backend, {LANE: 1})] == ["mo"]
    await enqueue_message(backend, Scope.admin("default"), Enqueue(content="nobody's"))
    assert [claim.run.owner for claim in await claim_runs(backend, {LANE: 2}, {LANE: "zed"})] == ["", "ada"]


@pytest.mark.slow
@pytest.mark.parametrize(("owner", "count"), [("'mo'", 100_000), ("'user' || n", 10_000)])
async def test_a_claim_reads_no_more_from_a_long_queue(backend, owner, count):
    await queue(backend, mo=1)
    columns = [name for name in RUNS.columns.split(", ") if name not in ("runs.id", "runs.owner", "runs.is_head")]
    names = ", ".join(name.removeprefix("runs.") for name in columns)
    for start in range(0, count, 10_000):
        await backend.db.fetch(
            f"""INSERT INTO runs (id, owner, is_head, {names}) SELECT gen_random_uuid(), {owner}, false, {names}
            FROM runs, generate_series({start}, {start} + 9999) n WHERE is_head"""
        )
    await queue(backend, zed=1)
    reader = Explaining(backend.db)
    for _ in ("without statistics", "with them"):
        for last_owner in ("", "mo", "zed"):
            assert len(await reader.fetch(_LOCK_READY, ["default"], ["lab"], [20], [last_owner])) > 10
            assert reader.rows_read < 100
        await backend.db.fetch("ANALYZE")
