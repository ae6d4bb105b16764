import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from gql_server.base.errors import Unavailable
from gql_server.storage.jobs.kinds import JobFailure, JobKind, JobLost
from gql_server.storage.jobs.queue import cancel_jobs, enqueue_job
from gql_server.storage.jobs.runner import JobRunner
from gql_server.testing.waiting import eventually


def running(backend, *kinds, lease_seconds=10):
    return JobRunner(backend.db, backend.listener, kinds, lease_seconds).running()


async def enqueue(backend, kind, *payloads, **options):
    async with backend.db.transaction() as tx:
        for payload in payloads:
            enqueue_job(tx, "default", kind, payload, **options)


async def left(backend, *expected):
    rows = await backend.db.fetch("SELECT kind, status, attempts, error FROM jobs ORDER BY kind, attempts")
    assert [tuple(row) for row in rows] == list(expected)
    return True


async def test_committed_jobs_run_once_and_a_stuck_kind_delays_no_other(backend):
    done, stuck = [], []

    async def quick(attempt):
        done.append(attempt.job.payload)

    async def hang(attempt):
        stuck.append(attempt.job.payload)
        await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        async with backend.db.transaction() as tx:
            enqueue_job(tx, "default", "quick", "rolled back")
            await tx.fetchval("SELECT 1") / 0
    await enqueue(backend, "slow", 1, 2)
    await enqueue(backend, "quick", "later", key="later", due_at=datetime.now(UTC) + timedelta(hours=1))
    kind = JobKind(name="quick", handle=quick)
    async with running(backend, kind, JobKind(name="slow", handle=hang, concurrency=1)), running(backend, kind):
        await enqueue(backend, "quick", *range(50))
        await eventually(lambda: len(done) >= 50)
        async with backend.db.transaction() as tx:
            await cancel_jobs(tx, "default", "quick", ["later"])
    assert sorted(done) == list(range(50))
    assert len(stuck) == 1
    await left(backend, *[("slow", "PENDING", 0, None)] * 2)  # a drain uses no attempt


async def test_retries_are_bounded_and_the_last_error_is_kept(backend):
    given_up = {}

    async def fail(attempt):
        if attempt.job.payload == "hangs":
            await asyncio.Event().wait()
        raise JobFailure(attempt.job.payload, retry=attempt.job.payload != "final")

    async def note(tx, job, error):
        given_up[job.payload] = error

    await enqueue(backend, "k", "crashes")
    await backend.db.fetch("UPDATE jobs SET attempts = 3, lease = gen_random_uuid()")
    await enqueue(backend, "k", "final", "passing")
    await enqueue(backend, "t", "hangs")
    options = {"handle": fail, "on_failure": note, "retry_seconds": (0.01, 0.01)}
    kinds = JobKind(name="k", keep_finished=True, **options), JobKind(name="t", timeout_seconds=0.02, **options)
    async with running(backend, *kinds):
        lost = "The worker that held this job stopped."
        rows = ("k", "FAILED", 1, "final"), ("k", "FAILED", 3, "passing"), ("k", "FAILED", 4, lost)
        await eventually(lambda: left(backend, *rows))
    assert given_up["hangs"] == "It did not finish within 0.02 seconds."
    assert len(given_up) == 4


async def test_a_replaced_job_writes_nothing(backend):
    await backend.db.fetch("CREATE TABLE results (value text)")
    started, go, lost = [], asyncio.Event(), []

    async def write(attempt):
        started.append(attempt.job.payload)
        await go.wait()
        for transaction in (attempt.transaction, attempt.finishing):
            try:
                async with transaction() as tx:
                    await tx.fetch("INSERT INTO results VALUES ($1)", attempt.job.payload)
            except JobLost:
                lost.append(attempt.job.payload)

    async with running(backend, JobKind(name="k", handle=write), lease_seconds=600):
        await enqueue(backend, "k", "never", "old", key="same")
        await eventually(lambda: started)
        await enqueue(backend, "k", "new", key="same")
        await eventually(lambda: len(started) == 2)
        go.set()
        await eventually(lambda: len(lost) == 2)
        await eventually(lambda: left(backend))
    assert lost == ["old", "old"]
    assert await backend.db.fetchval("SELECT array_agg(value) FROM results") == ["new", "new"]


async def test_after_an_outage_a_job_whose_lease_ran_out_is_left_to_its_holder(backend):
    done = []

    async def note(attempt):
        done.append(attempt.job.payload)

    await enqueue(backend, "k", "held")
    await backend.db.fetch("UPDATE jobs SET lease = gen_random_uuid()")
    await enqueue(backend, "k", "new")
    with pytest.raises(Unavailable):
        await backend.db.fetch("SELECT pg_terminate_backend(pg_backend_pid())")
    async with running(backend, JobKind(name="k", handle=note, concurrency=1), lease_seconds=600):
        await eventually(lambda: done)
    assert done == ["new"]


async def test_heartbeats_renew_a_lease_and_stop_a_cancelled_job(backend):
    stopped = asyncio.Event()

    async def hang(attempt):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    await enqueue(backend, "k", 1, key="a")
    async with running(backend, JobKind(name="k", handle=hang, concurrency=1), lease_seconds=0.2):
        renewed = "SELECT due_at > created_at + interval '0.6 s' AND attempts = 1 FROM jobs"
        await eventually(lambda: backend.db.fetchval(renewed))
        assert not stopped.is_set()
        async with backend.db.transaction() as tx:
            await cancel_jobs(tx, "default", "k", ["a"])
        await eventually(stopped.is_set)
