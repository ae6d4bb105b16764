"""Makes, edits and deletes schedules. Each that is active has one job, which is due at its next tick."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from gql_server.base.errors import BadInput, Conflict, LimitExceeded, NotFound
from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.schedules.rows import SCHEDULES, Schedule
from gql_server.conversations.schedules.timing import checked_zone, first_tick
from gql_server.conversations.sessions.inputs import check_content, check_label
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.ids import claim_id
from gql_server.storage.jobs.queue import cancel_jobs, enqueue_job

TICK_JOB = "schedule"
SET_REMINDER = "set_reminder"

# A caller that means "now" is a little late by the time that its request arrives.
_PAST_ALLOWED = timedelta(minutes=1)
_LAST_YEAR = 9000


@dataclass(frozen=True, kw_only=True)
class NewSchedule:
    agent_id: str
    content: str
    id: str | None = None
    cron: str | None = None
    # Without an offset, it is a time in `time_zone`.
    run_at: datetime | None = None
    time_zone: str = "UTC"
    session_id: str | None = None
    owner: str | None = None
    is_reminder: bool = False


def _tick_key(id: str, due_at: datetime) -> str:
    return f"{id} {due_at.astimezone(UTC).isoformat()}"


def put_schedule(tx: Transaction, schedule: Schedule) -> None:
    """Stores the schedule with the job for its next tick."""
    tx.put(SCHEDULES, schedule)
    if schedule.next_run_at and not schedule.paused:
        enqueue_job(
            tx,
            schedule.tenant_id,
            TICK_JOB,
            {"scheduleId": schedule.id},
            key=_tick_key(schedule.id, schedule.next_run_at),
            session_id=schedule.session_id,
            due_at=schedule.next_run_at,
        )


async def lock_schedule(tx: Transaction, tenant: str, id: str) -> Schedule | None:
    """Locks in the order of a session's deletion: the session, then its schedule, and after that any job."""
    await tx.fetch(
        """SELECT FROM sessions WHERE tenant_id = $1
        AND id = (SELECT session_id FROM schedules WHERE tenant_id = $1 AND id = $2) FOR KEY SHARE""",
        tenant,
        id,
    )
    return next(iter(await tx.select(SCHEDULES, "tenant_id = $1 AND id = $2 FOR NO KEY UPDATE", tenant, id)), None)


def _single_tick(run_at: datetime, time_zone: str, now: datetime) -> datetime:
    run_at = run_at if run_at.tzinfo else run_at.replace(tzinfo=ZoneInfo(time_zone))
    if run_at < now - _PAST_ALLOWED:
        raise BadInput(f"That time is in the past, so it never comes. It is now {now:%FT%TZ}.", field="runAt")
    if run_at.year > _LAST_YEAR:
        raise BadInput(f"That time is after the year {_LAST_YEAR}.", field="runAt")
    return run_at.astimezone(UTC)


async def _owner_for(tx: Transaction, scope: Scope, new: NewSchedule) -> str:
    if new.session_id is None:
        return new.owner or scope.subject
    sql = "SELECT owner FROM sessions WHERE tenant_id = $1 AND id = $2 FOR KEY SHARE"
    owner: str | None = await tx.fetchval(sql, scope.tenant, new.session_id)
    if owner is None:
        raise NotFound("session", field="sessionId")
    if new.owner not in (None, owner):
        raise BadInput("owner is not the owner of that session. Leave it out.", field="owner")
    return owner


async def _require_reminder_room(tx: Transaction, tenant: str, owner: str, limit: int) -> None:
    await tx.lock("reminders", tenant, owner)
    sql = (
        "SELECT count(*) FROM schedules WHERE tenant_id = $1 AND owner = $2 AND is_reminder AND next_run_at IS NOT NULL"
    )
    if await tx.fetchval(sql, tenant, owner) >= limit:
        raise LimitExceeded(f"This user already has {limit} reminders waiting (limits.reminders_per_owner).")


async def create_schedule(backend: Backend, scope: Scope, new: NewSchedule) -> Schedule:
    """Makes a schedule, with the job for its first tick. The scope must be an admin's."""
    check_content(backend.config.limits, new.content)
    check_label(new.owner, "owner")
    time_zone = checked_zone(new.time_zone)
    async with backend.db.transaction() as tx:
        id = await claim_id(tx, scope.tenant, new.id)
        now = await tx.fetchval("SELECT now()")
        if new.cron is not None and new.run_at is None:
            due_at = first_tick(new.cron, time_zone, now)
        elif new.run_at is not None and new.cron is None:
            due_at = _single_tick(new.run_at, time_zone, now)
        else:
            raise BadInput("Give exactly one of cron and runAt.", field="cron")
        # Locked, so that a deletion of the agent comes before this or else finds the schedule.
        sql = "SELECT FROM agents WHERE tenant_id = $1 AND id = $2 AND NOT deleted FOR SHARE"
        if not await tx.fetch(sql, scope.tenant, new.agent_id):
            raise NotFound("agent", field="agentId")
        owner = await _owner_for(tx, scope, new)
        if new.is_reminder:
            await _require_reminder_room(tx, scope.tenant, owner, backend.config.limits.reminders_per_owner)
        schedule = Schedule(scope.tenant, id, new.agent_id, owner, new.session_id, new.content, now, due_at)
        schedule.cron, schedule.time_zone, schedule.is_reminder = new.cron, time_zone, new.is_reminder
        put_schedule(tx, schedule)
    return schedule


async def update_schedule(
    backend: Backend, scope: Scope, id: str, changes: dict[str, Any], expected_version: int | None = None
) -> Schedule:
    """Edits a schedule's content, cron, run_at, time_zone or paused. The scope must be an admin's."""
    if "cron" in changes and "run_at" in changes:
        raise BadInput("Give at most one of cron and runAt.", field="cron")
    if "content" in changes:
        check_content(backend.config.limits, changes["content"])
    if "time_zone" in changes:
        changes = changes | {"time_zone": checked_zone(changes["time_zone"])}
    async with backend.db.transaction() as tx:
        if not (schedule := await lock_schedule(tx, scope.tenant, id)):
            raise NotFound("schedule", field="id")
        if expected_version not in (None, schedule.version):
            raise Conflict(
                f"The schedule is at version {schedule.version}, not {expected_version}. "
                "Read it again, and redo the edit.",
                field="expectedVersion",
            )
        # A tick that is under way loses its lease, so nothing fires as the schedule was before.
        if schedule.next_run_at:
            await cancel_jobs(tx, scope.tenant, TICK_JOB, [_tick_key(id, schedule.next_run_at)])
        if "run_at" in changes:
            changes = await _moved_to_run_at(tx, schedule, changes)
        changed = {name for name, value in changes.items() if getattr(schedule, name) != value}
        for name in changed:
            setattr(schedule, name, changes[name])
        schedule.version += bool(changed)
        if schedule.cron and "cron" in changed:
            schedule.is_reminder = False
        if schedule.cron is None and "time_zone" in changed and "next_run_at" not in changes:
            raise BadInput("timeZone cannot move a schedule that runs once. Give runAt too.", field="timeZone")
        if schedule.cron is not None and changed & {"cron", "time_zone", "paused"}:
            schedule.next_run_at = first_tick(schedule.cron, schedule.time_zone, await tx.fetchval("SELECT now()"))
        put_schedule(tx, schedule)
    return schedule


async def _moved_to_run_at(tx: Transaction, schedule: Schedule, changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with `run_at` turned into the attributes of a schedule that runs once."""
    others = dict(changes)
    now = await tx.fetchval("SELECT now()")
    due_at = _single_tick(others.pop("run_at"), others.get("time_zone", schedule.time_zone), now)
    sql = "SELECT FROM schedule_ticks WHERE tenant_id = $1 AND schedule_id = $2 AND due_at = $3"
    if await tx.fetch(sql, schedule.tenant_id, schedule.id, due_at):
        raise BadInput("It was already due at that time. Give a later one.", field="runAt")
    return others | {"cron": None, "next_run_at": due_at}


async def _delete(tx: Transaction, tenant: str, condition: str, *args: str) -> int:
    deleted = await tx.fetch(
        f"DELETE FROM schedules WHERE tenant_id = $1 AND {condition} RETURNING id, next_run_at", tenant, *args
    )
    if keys := [_tick_key(id, due_at) for id, due_at in deleted if due_at]:
        await cancel_jobs(tx, tenant, TICK_JOB, keys)
    return len(deleted)


async def delete_schedule(backend: Backend, scope: Scope, id: str) -> None:
    """Deletes a schedule with its job. The scope must be an admin's."""
    async with backend.db.transaction() as tx:
        if not await _delete(tx, scope.tenant, "id = $2", id):
            raise NotFound("schedule", field="id")


async def delete_schedules_of_agent(tx: Transaction, tenant: str, agent_id: str) -> None:
    await _delete(tx, tenant, "agent_id = $2", agent_id)


async def delete_schedules_of_owner(tx: Transaction, tenant: str, owner: str) -> None:
    await _delete(tx, tenant, "owner = $2", owner)


async def delete_reminders_set_in(tx: Transaction, tenant: str, session_id: str, message_id: str) -> None:
    """Deletes the reminders that this reply's calls set, since they copy its text."""
    condition = f"""session_id = $2 AND is_reminder AND id::text IN (
        SELECT result->>'reminderId' FROM parts WHERE tenant_id = $1 AND message_id = $3 AND name = '{SET_REMINDER}'
    )"""
    await _delete(tx, tenant, condition, session_id, message_id)
