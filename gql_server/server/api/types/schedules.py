"""Schedules, which start turns at set times."""

from datetime import datetime
from enum import Enum
from typing import Annotated

import strawberry

from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import authors_by_id
from gql_server.conversations.runs.listing import runs_by_id
from gql_server.conversations.schedules import listing, rows, store
from gql_server.conversations.schedules.firing import KEPT_TICKS
from gql_server.conversations.sessions.listing import sessions_by_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ADMIN
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.common import DeletePayload, Node, deleted, itself
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import Id, about, change, changes_in, field, optional_id, related
from gql_server.server.api.types.runs import Run
from gql_server.server.api.types.sessions import Session
from gql_server.storage.db.paging import Listing

_CONTENT = "The message that each tick sends, as the owner."
_CRON = "Minute, hour, day of month, month and day of week, as in `30 9 * * MON-FRI`."
_TIME_ZONE = "The IANA time zone in which `cron` is read, such as `Europe/Berlin`."


@strawberry.enum(description="What became of a schedule's tick.")
class TickOutcome(Enum):
    STARTED = strawberry.enum_value("STARTED", description="It started a turn.")
    SKIPPED = strawberry.enum_value("SKIPPED", description="The run of an earlier tick had not finished.")
    REFUSED = strawberry.enum_value("REFUSED", description="Its message was refused, as `enqueueMessage` would be.")
    FAILED = strawberry.enum_value("FAILED", description="The server could not start it, even after retries.")


@strawberry.type(description="One time at which a schedule was due.")
class ScheduleTick:
    due_at: datetime = field("When it was due. After an outage, this is the first of the times that were missed.")
    outcome: TickOutcome = field("What became of it.")
    reason: str | None = field("Why it started no turn.")
    run: Run | None = related("The run that it started, unless that has been deleted.", runs_by_id, "run_id")


def owner(root: rows.Schedule) -> str | None:
    return root.owner or None


def next_run_at(root: rows.Schedule) -> datetime | None:
    return None if root.paused else root.next_run_at


def run_at(root: rows.Schedule) -> datetime | None:
    return None if root.cron else root.next_run_at


@paged
def ticks(root: rows.Schedule, info: Info) -> Listing[rows.ScheduleTick]:
    return listing.list_ticks(info.context.scope)


@strawberry.type(description="Sends a message to an agent once at a set time, or again and again.")
class Schedule(Node):
    agent: Agent = related("The agent that answers.", authors_by_id, "agent_id", required=True)
    content: str = field(_CONTENT)
    session: Session | None = related(
        "Where the turns take place. Null if each gets a new session.", sessions_by_id, "session_id"
    )
    owner: str | None = field("The user on whose behalf the turns run.", owner)
    cron: str | None = field(f"{_CRON} Null if it runs once.")
    run_at: datetime | None = field("The one time to run, also while it is paused. Null once that has come.", run_at)
    time_zone: str = field(_TIME_ZONE)
    paused: bool = field("While it is paused, nothing fires.")
    is_reminder: bool = field("Whether an agent set it with `set_reminder`. A reminder is deleted once it has fired.")
    next_run_at: datetime | None = field("Null while it is paused, and once no tick is left.", next_run_at)
    last_run: Run | None = related("The run that it started most recently.", runs_by_id, "last_run_id")
    ticks: Connection[ScheduleTick] = field(f"Its last {KEPT_TICKS} ticks, newest first.", ticks)
    version: int = field("Starts at 1, and grows with each edit.")
    created_at: datetime = field("When it was made.")


@strawberry.input(description="A new schedule. Give exactly one of `cron` and `runAt`.")
class CreateScheduleInput:
    agent_id: strawberry.ID = field("The agent that answers.")
    content: str = field(_CONTENT)
    cron: str | None = field(_CRON, default=None)
    run_at: datetime | None = field("The one time to run. Without an offset, it is in `timeZone`.", default=None)
    time_zone: str = field(_TIME_ZONE, default="UTC")
    session_id: strawberry.ID | None = field("Without it, each run gets a new session.", default=None)
    owner: str | None = field("Owns the new sessions. By default, the caller does.", default=None)
    id: strawberry.ID | None = field(
        "A UUID made by the client. A repeat with it fails with CONFLICT, and so makes no double.", default=None
    )


@strawberry.input(description="An edit of a schedule. What is left out stays as it is.")
class UpdateScheduleInput:
    id: strawberry.ID = field("The schedule.")
    content: str | None = change(_CONTENT)
    cron: str | None = change(_CRON)
    run_at: datetime | None = change("The one time to run, in place of `cron`. Without an offset, it is in `timeZone`.")
    time_zone: str | None = change(_TIME_ZONE)
    paused: bool | None = change("The ticks of `cron` that fall into a pause are not made up.")
    expected_version: int | None = field("Fail with CONFLICT unless the schedule has this version.", default=None)


@strawberry.type(description="A schedule that was made or changed.")
class SchedulePayload:
    schedule: Schedule = field("The schedule.", itself)


@paged
def schedules(info: Info) -> Listing[rows.Schedule]:
    return listing.list_schedules(info.context.scope)


async def create_schedule(
    info: Info, input: Annotated[CreateScheduleInput, about("The new schedule.")]
) -> rows.Schedule:
    new = store.NewSchedule(
        id=optional_id(input.id, "id"),
        agent_id=parse_id(input.agent_id, "agentId"),
        content=input.content,
        cron=input.cron,
        run_at=input.run_at,
        time_zone=input.time_zone,
        session_id=optional_id(input.session_id, "sessionId"),
        owner=input.owner,
    )
    return await store.create_schedule(info.context.backend, info.context.scope, new)


async def update_schedule(info: Info, input: Annotated[UpdateScheduleInput, about("The edit.")]) -> rows.Schedule:
    changes = changes_in(input, required=("content", "cron", "run_at", "time_zone", "paused"))
    return await store.update_schedule(
        info.context.backend, info.context.scope, parse_id(input.id), changes, input.expected_version
    )


async def delete_schedule(info: Info, id: Id) -> DeletePayload:
    schedule_id = parse_id(id)
    await store.delete_schedule(info.context.backend, info.context.scope, schedule_id)
    return deleted(schedule_id)


@strawberry.type
class ScheduleQueries:
    schedules: Connection[Schedule] = field(
        "The tenant's schedules and reminders, oldest first. Admins only.", schedules, ADMIN
    )


@strawberry.type
class ScheduleMutations:
    create_schedule: SchedulePayload = field("Makes a schedule. Admins only.", create_schedule, ADMIN)
    update_schedule: SchedulePayload = field(
        "Edits, pauses or resumes a schedule. Admins only.", update_schedule, ADMIN
    )
    delete_schedule: DeletePayload = field(
        "Deletes a schedule. The turns that it started stay. Admins only.", delete_schedule, ADMIN
    )
