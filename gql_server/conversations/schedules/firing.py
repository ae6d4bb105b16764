"""A schedule's tick. Its turn, its record, the next tick's job and the end of its own job are one commit."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime

from gql_server.base.errors import PASSING_FAULTS, ApiError
from gql_server.base.scope import Scope
from gql_server.catalog.usage.budgets import announcing_refusal
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.admission import check_input
from gql_server.conversations.runs.send_targets import Send, lock_target
from gql_server.conversations.runs.turns import start_turn
from gql_server.conversations.schedules.listing import schedules_by_id
from gql_server.conversations.schedules.rows import TICKS, Schedule, ScheduleTick, TickOutcome
from gql_server.conversations.schedules.store import TICK_JOB, lock_schedule, put_schedule
from gql_server.conversations.schedules.timing import next_tick
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.jobs.kinds import JobAttempt, JobKind
from gql_server.storage.jobs.queue import Job

Clock = Callable[[Reader], Awaitable[datetime]]

KEPT_TICKS = 100

_FORGET_OLD_TICKS = f"""DELETE FROM schedule_ticks WHERE tenant_id = $1 AND schedule_id = $2 AND due_at <= (
    SELECT due_at FROM schedule_ticks WHERE tenant_id = $1 AND schedule_id = $2
    ORDER BY due_at DESC OFFSET {KEPT_TICKS} LIMIT 1
)"""

_LAST_CHANNEL = """SELECT channel, sender FROM messages
WHERE tenant_id = $1 AND session_id = $2 AND selected AND role = 'USER' ORDER BY sequence DESC LIMIT 1"""


async def read_database_time(db: Reader) -> datetime:
    now: datetime = await db.fetchval("SELECT clock_timestamp()")
    return now


def tick_jobs(backend: Backend, clock: Clock = read_database_time) -> JobKind:
    ticker = _Ticker(backend, clock)
    # Few at once: each holds a connection, and many schedules are due on the hour.
    return JobKind(name=TICK_JOB, handle=ticker.fire, on_failure=ticker.give_up, concurrency=2)


class _Ticker:
    def __init__(self, backend: Backend, clock: Clock) -> None:
        self._backend = backend
        self._clock = clock

    async def fire(self, attempt: JobAttempt) -> None:
        job = attempt.job
        try:
            async with announcing_refusal(self._backend.db, self._backend.config), attempt.finishing() as tx:
                # Not locked, because the session comes first. Any edit meanwhile takes this attempt's lease.
                found = await schedules_by_id(tx, Scope.admin(job.tenant_id), [job.payload["scheduleId"]])
                if not (schedule := found.get(job.payload["scheduleId"])):
                    return
                if await _last_run_is_unfinished(tx, schedule):
                    await self._record(tx, job, "SKIPPED", reason="The run of an earlier tick had not finished.")
                    return
                scope = Scope(schedule.tenant_id, schedule.owner)
                send = Send(scope, await _message_for(tx, schedule), "SCHEDULE")
                check_input(self._backend, send)
                started = await start_turn(send, await lock_target(self._backend, tx, send))
                await self._record(tx, job, "STARTED", run_id=started.run.id)
        except PASSING_FAULTS:
            raise
        except ApiError as refusal:
            async with attempt.finishing() as tx:
                await self._record(tx, job, "REFUSED", reason=f"{refusal.code}: {refusal.message}")

    async def give_up(self, tx: Transaction, job: Job, error: str) -> None:
        await self._record(tx, job, "FAILED", reason=error)

    async def _record(
        self, tx: Transaction, job: Job, outcome: TickOutcome, *, run_id: str | None = None, reason: str | None = None
    ) -> None:
        """Notes the tick's outcome, and moves on to the first tick after now. So missed ticks make only one turn."""
        schedule = await lock_schedule(tx, job.tenant_id, job.payload["scheduleId"])
        if not schedule or not (due_at := schedule.next_run_at):
            return
        key = schedule.tenant_id, schedule.id
        if schedule.is_reminder and outcome == "STARTED":
            # Its text is now a message, which must be the only copy if it is to be deletable.
            await tx.fetch("DELETE FROM schedules WHERE tenant_id = $1 AND id = $2", *key)
            return
        after = max(due_at, await self._clock(tx))
        schedule.next_run_at = next_tick(schedule.cron, schedule.time_zone, after) if schedule.cron else None
        schedule.last_run_id = run_id or schedule.last_run_id
        put_schedule(tx, schedule)
        tx.put(TICKS, ScheduleTick(*key, due_at, outcome, run_id, reason))
        await tx.fetch(_FORGET_OLD_TICKS, *key)


async def _last_run_is_unfinished(tx: Transaction, schedule: Schedule) -> bool:
    sql = "SELECT FROM runs WHERE tenant_id = $1 AND id = $2 AND (finished_at IS NULL OR NOT chain_finished)"
    return bool(await tx.fetch(sql, schedule.tenant_id, schedule.last_run_id))


async def _message_for(tx: Transaction, schedule: Schedule) -> Enqueue:
    message = Enqueue(
        content=schedule.content,
        session_id=schedule.session_id,
        agent_id=schedule.agent_id,
        channel="schedule",
        metadata={"scheduleId": schedule.id},
    )
    # A reminder's reply must reach the user where they last wrote.
    if schedule.is_reminder and (last := await tx.fetch(_LAST_CHANNEL, schedule.tenant_id, schedule.session_id)):
        return replace(message, channel=last[0]["channel"], sender=last[0]["sender"])
    return message
