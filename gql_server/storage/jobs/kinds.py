"""What a feature writes to have background work done: a kind of job, and its handler."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from gql_server.storage.db.database import Database, Transaction
from gql_server.storage.jobs.queue import Job, JobStatus

_HELD = "tenant_id = $1 AND id = $2 AND lease = $3"


class JobFailure(Exception):
    """An attempt failed for a known cause. The message is stored, so it holds no secret and no user's text."""

    def __init__(self, message: str, *, retry: bool = True, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.retry = retry
        self.retry_after = retry_after


class JobLost(Exception):
    """The job was replaced, cancelled or given to another worker."""


@dataclass(frozen=True, kw_only=True)
class JobKind:
    name: str
    # Runs outside any transaction, at least once for each job. The job is done when it returns.
    handle: Callable[["JobAttempt"], Awaitable[None]]
    # How many jobs of this kind one process works on at once. Kinds share no capacity.
    concurrency: int = 4
    # The waits between attempts, so a job has one attempt more than this has entries.
    retry_seconds: Sequence[float] = (1, 5, 30, 120)
    timeout_seconds: float = 600
    # Called with the last error, in the transaction that gives the job up.
    on_failure: Callable[[Transaction, Job, str], Awaitable[None]] | None = None
    # Whether a job's row stays after its end, as a record that the feature itself purges.
    keep_finished: bool = False


class JobAttempt:
    """One worker's hold on a job.

    Its transactions check the lease last, and roll back if it is lost. The job's row is thus locked after the rows
    that the handler works on, which is the order in which those who enqueue or cancel it lock them too.
    """

    def __init__(self, db: Database, kind: JobKind, job: Job) -> None:
        self.job = job
        self.kind = kind
        self.ended = False
        self._db = db
        self._held = job.tenant_id, job.id, job.lease

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Opens a transaction for a step of the work, which commits only while the lease holds."""
        async with self._db.transaction() as tx:
            yield tx
            if not await tx.fetch(f"SELECT FROM jobs WHERE {_HELD} FOR NO KEY UPDATE", *self._held):
                raise JobLost

    @asynccontextmanager
    async def finishing(self) -> AsyncIterator[Transaction]:
        """Opens the transaction for the result, which commits with the job's end, and so exactly once."""
        async with self._db.transaction() as tx:
            yield tx
            await self.end(tx)

    async def end(self, tx: Transaction, status: JobStatus = "DONE", error: str | None = None) -> None:
        """Ends the job in `tx`. A job that enqueues its successor under its own key calls this first."""
        if self.kind.keep_finished:
            sql = f"UPDATE jobs SET status = $4, error = $5, due_at = NULL, lease = NULL WHERE {_HELD} RETURNING id"
            held = await tx.fetch(sql, *self._held, status, error)
        else:
            held = await tx.fetch(f"DELETE FROM jobs WHERE {_HELD} RETURNING id", *self._held)
        if not held:
            raise JobLost
        tx.after_commit.append(lambda: setattr(self, "ended", True))

    async def give_up(self, error: str) -> None:
        async with self._db.transaction() as tx:
            if self.kind.on_failure:
                await self.kind.on_failure(tx, self.job, error)
            await self.end(tx, "FAILED", error)

    async def retry_in(self, seconds: float, error: str) -> None:
        await self._db.fetch(
            f"UPDATE jobs SET lease = NULL, due_at = now() + make_interval(secs => $4), error = $5 WHERE {_HELD}",
            *self._held,
            seconds,
            error,
        )

    async def hand_back(self) -> None:
        """Frees the job at once, without using up an attempt."""
        sql = f"UPDATE jobs SET lease = NULL, due_at = now(), attempts = attempts - 1 WHERE {_HELD}"
        await self._db.fetch(sql, *self._held)
