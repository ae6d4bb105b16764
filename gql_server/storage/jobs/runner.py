"""Claims the jobs that are due, keeps their leases alive, and records how each attempt went."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial

from gql_server.base.errors import PASSING_FAULTS, Unavailable
from gql_server.base.tasks import cancel_all, outlast_outage
from gql_server.base.upkeep import UpkeepService, running_upkeep
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Database
from gql_server.storage.db.listener import Listener
from gql_server.storage.jobs.kinds import JobAttempt, JobFailure, JobKind, JobLost
from gql_server.storage.jobs.queue import JOBS, JOBS_CHANNEL

logger = logging.getLogger(__name__)

# Covers lost notifications, and jobs that were enqueued for later.
_POLL_SECONDS = 1
_DRAIN_SECONDS = 1
_HAND_BACK_SECONDS = 2

# One index probe for each kind, however many jobs wait for a later time.
CLAIM = f"""
UPDATE jobs SET lease = gen_random_uuid(), attempts = attempts + 1, due_at = now() + make_interval(secs => $3)
WHERE ctid = ANY (ARRAY(
    SELECT due.ctid FROM unnest($1::text[], $2::integer[]) wanted (kind, room), LATERAL (
        SELECT ctid FROM jobs WHERE kind = wanted.kind AND due_at <= now() AND (lease IS NULL OR $4)
        AND {is_here_sql("tenant_id")} ORDER BY due_at LIMIT wanted.room FOR NO KEY UPDATE SKIP LOCKED
    ) due
)) RETURNING {JOBS.columns}
"""

# It waits for no lock: a job that is locked is renewed by the next heartbeat.
_RENEW = """
WITH renewed AS (
    UPDATE jobs SET due_at = now() + make_interval(secs => $3) WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jobs WHERE id = ANY ($1) AND lease = ANY ($2) FOR NO KEY UPDATE SKIP LOCKED
    ))
)
SELECT lease FROM jobs WHERE id = ANY ($1) AND lease = ANY ($2)
"""


class JobRunner:
    def __init__(self, db: Database, listener: Listener, kinds: Iterable[JobKind], lease_seconds: float) -> None:
        self._db = db
        self._listener = listener
        self._kinds = {kind.name: kind for kind in kinds}
        self._lease_seconds = lease_seconds
        self._tasks: dict[JobAttempt, asyncio.Task[None]] = {}
        self._may_have_work = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._listener.on(JOBS_CHANNEL, lambda _: self._may_have_work.set())
        async with running_upkeep(UpkeepService("job_leases", self._heartbeat, self._lease_seconds / 4)):
            try:
                async with running_upkeep(UpkeepService("job_claims", self._claim, _POLL_SECONDS, self._may_have_work)):
                    yield
            finally:
                await self._drain()

    async def wind_down(self, kind: str, seconds: float) -> None:
        """Claims no more jobs of this kind, and gives those under way that long to end."""
        self._kinds.pop(kind, None)
        if tasks := [task for attempt, task in self._tasks.items() if attempt.kind.name == kind]:
            await asyncio.wait(tasks, timeout=seconds)

    async def _drain(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_DRAIN_SECONDS)
        unfinished = dict(self._tasks)
        await cancel_all(unfinished.values())
        # If the database is away, their leases run out instead.
        with suppress(TimeoutError, *PASSING_FAULTS):
            async with asyncio.timeout(_HAND_BACK_SECONDS):
                for attempt in unfinished:
                    await attempt.hand_back()

    async def _claim(self) -> None:
        busy = Counter(attempt.kind.name for attempt in self._tasks)
        kinds = dict(self._kinds)
        room = {name: free for name, kind in kinds.items() if (free := kind.concurrency - busy[name]) > 0}
        if not room:
            return
        takes_expired = not self._db.had_outage_within(self._lease_seconds)
        claimed = await self._db.fetch(CLAIM, list(room), list(room.values()), self._lease_seconds, takes_expired)
        for job in JOBS.load(claimed):
            attempt = JobAttempt(self._db, kinds[job.kind], job)
            task = self._tasks[attempt] = asyncio.create_task(self._work_on(attempt))
            task.add_done_callback(partial(self._finished, attempt))

    def _finished(self, attempt: JobAttempt, task: asyncio.Task[None]) -> None:
        del self._tasks[attempt]
        self._may_have_work.set()
        if not task.cancelled() and (error := task.exception()):
            logger.error(
                "A job of kind %s could not be ended; its lease will run out", attempt.kind.name, exc_info=error
            )

    async def _heartbeat(self) -> None:
        if not (tasks := dict(self._tasks)):
            return
        ids, leases = [attempt.job.id for attempt in tasks], [attempt.job.lease for attempt in tasks]
        held = {lease for (lease,) in await self._db.fetch(_RENEW, ids, leases, self._lease_seconds)}
        for attempt, task in tasks.items():
            if attempt.job.lease not in held and not attempt.ended and not task.cancelling():
                task.cancel()

    async def _work_on(self, attempt: JobAttempt) -> None:
        with suppress(JobLost):
            try:
                failure = await _try(attempt)
            except Unavailable:
                # A full disk refuses the job's writes and not its claim, so without a pause this would spin.
                await asyncio.sleep(_POLL_SECONDS)
                await outlast_outage(attempt.hand_back)
            else:
                await outlast_outage(partial(self._record, attempt, failure))

    async def _record(self, attempt: JobAttempt, failure: JobFailure | None) -> None:
        waits, used = attempt.kind.retry_seconds, attempt.job.attempts
        if attempt.ended:
            return
        if failure is None:
            async with self._db.transaction() as tx:
                await attempt.end(tx)
        elif failure.retry and used <= len(waits):
            # Spread out, so that jobs that failed together don't all return together.
            wait = max(waits[used - 1] * random.uniform(1, 1.2), failure.retry_after or 0)
            await attempt.retry_in(wait, failure.message)
            if wait < _POLL_SECONDS:
                asyncio.get_running_loop().call_later(wait, self._may_have_work.set)
        else:
            await attempt.give_up(failure.message)
            logger.warning("A job of kind %s was given up: %s", attempt.kind.name, failure.message)


async def _try(attempt: JobAttempt) -> JobFailure | None:
    kind = attempt.kind
    if attempt.job.attempts > len(kind.retry_seconds) + 1:
        return JobFailure("The worker that held this job stopped.")
    deadline = asyncio.timeout(kind.timeout_seconds)
    try:
        async with deadline:
            await kind.handle(attempt)
    except JobFailure as failure:
        return failure
    except (JobLost, Unavailable):
        raise
    except Exception:
        if deadline.expired():
            return JobFailure(f"It did not finish within {kind.timeout_seconds:g} seconds.")
        logger.exception("A job of kind %s failed", kind.name)
        return JobFailure("An internal error occurred. The server's log has the details.")
    return None
