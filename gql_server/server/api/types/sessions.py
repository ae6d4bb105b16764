"""Sessions, as they are read."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Annotated, Any

import strawberry
from strawberry.scalars import JSON

from gql_server.base.errors import BadInput, Forbidden
from gql_server.base.values import Json, parse_id
from gql_server.catalog.agents import rows as agent_rows
from gql_server.catalog.agents.listing import authors_by_id, teams_by_id
from gql_server.catalog.usage.totals import Subject, Totals, totals_of
from gql_server.conversations.runs import listing as run_listing
from gql_server.conversations.runs import rows as run_rows
from gql_server.conversations.sessions import listing, parts, rows
from gql_server.conversations.sessions.activities import list_activities
from gql_server.conversations.sessions.effects import LISTED_EFFECTS, effects_of_sessions
from gql_server.conversations.sessions.streams import session_cursor
from gql_server.conversations.sessions.summaries import summaries_by_session
from gql_server.conversations.sessions.visibility import shown_summary
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.selections.reads import RowRead
from gql_server.server.api.selections.traits import Nothing, Paged, Related, Value, for_admins, for_staff
from gql_server.server.api.types.activities import Activity
from gql_server.server.api.types.agents import Agent, Team
from gql_server.server.api.types.common import Node, Usage
from gql_server.server.api.types.connections import After, Before, Connection, First, Last, connect, paged
from gql_server.server.api.types.enums import ActivityType, SessionOrder, SessionStatus
from gql_server.server.api.types.fields import (
    Id,
    about,
    check_search,
    field,
    in_utc,
    optional_id,
    related,
)
from gql_server.server.api.types.labels import SessionLabel, labels
from gql_server.server.api.types.messages import MaybeMessage, Message
from gql_server.server.api.types.parts import ToolCallPart
from gql_server.server.api.types.runs import Interrupt, Run
from gql_server.storage.db.paging import Listing, Page


async def agents(root: rows.Session, info: Info) -> list[agent_rows.Agent]:
    found = await info.context.loaders.each(authors_by_id, root.agent_ids)
    return [
        agent for agent in found if not agent.deleted and (info.context.scope.serves_customers or root.admits(agent))
    ]


def instructions(root: rows.Session, info: Info) -> str | None:
    return root.instructions if info.context.scope.is_admin else None


def groups(root: rows.Session, info: Info) -> list[str]:
    return root.groups if info.context.scope.is_admin else []


def private_metadata(root: rows.Session, info: Info) -> Json:
    return root.private_metadata if info.context.scope.serves_customers else None


def assignee(root: rows.Session, info: Info) -> str | None:
    return root.assignee if info.context.scope.serves_customers else None


def uses_drafts(root: rows.Session) -> bool:
    return root.test_kind == "DRAFT"


def staff_involved(root: rows.Session, info: Info) -> bool:
    return root.staff_involved and info.context.scope.serves_customers


def messages(
    root: rows.Session,
    info: Info,
    after_sequence: Annotated[int | None, about("Only those with a higher `sequence`.")] = None,
    first: First = None,
    after: After = None,
    last: Last = None,
    before: Before = None,
) -> Awaitable[Page[rows.Message]]:
    found = listing.list_transcript(info.context.scope, after_sequence)
    return connect(info, found, first, after, last, before, parent=root.id)


@paged
def runs(
    root: rows.Session,
    info: Info,
    include_dropped: Annotated[bool, about("Also those off the selected branch.")] = False,
) -> Listing[run_rows.Run]:
    return run_listing.list_turns(info.context.scope, include_dropped=include_dropped)


@paged
def activities(
    root: rows.Session,
    info: Info,
    types: Annotated[list[ActivityType] | None, about("Only those of these types.")] = None,
) -> Listing[Any]:
    return list_activities(info.context.scope, None if types is None else tuple({type.value for type in types}))


def last_message(root: rows.Session, info: Info) -> MaybeMessage:
    context = info.context
    read = listing.messages_by_id if context.scope.sees_workings else listing.nearest_visible
    return context.loaders.find(read, root.last_message_id) if root.last_message_id else None


def effects(root: rows.Session, info: Info) -> Awaitable[list[parts.ToolCallPart]] | list[parts.ToolCallPart]:
    return info.context.loaders.get(effects_of_sessions, root.id) if root.has_effects else []


async def summary(root: rows.Session, info: Info) -> str | None:
    found = await info.context.loaders.find(summaries_by_session, root.id) if root.has_summaries else None
    return shown_summary(info.context.scope, found.text) if found else None


async def summarized_through_sequence(root: rows.Session, info: Info) -> int | None:
    found = await info.context.loaders.find(summaries_by_session, root.id) if root.has_summaries else None
    return found.sequence if found else None


def session_usage(root: rows.Session, info: Info) -> Awaitable[Totals]:
    subject: Subject = root.id, None
    return info.context.loaders.get(totals_of, subject)


def event_cursor(root: rows.Session) -> str:
    return session_cursor(root)


@strawberry.type(description="One conversation: its messages, and the runs that answer them one at a time.")
class Session(Node):
    title: str | None = field("An untitled session takes one from its first message.")
    goal: str | None = field("What the session is for; every agent in it is told.")
    owner: str = field("The subject of the user whose session it is. Empty if an admin without a subject made it.")
    agents: list[Agent] = field("The first one answers unless a message addresses another.", agents)
    team: Team | None = related("The team that its agents work in, if it was begun with one.", teams_by_id, "team_id")
    forked_from: "Session | None" = related(
        "The session that this one is a fork of. Null once that is deleted.", listing.sessions_by_id, "forked_from_id"
    )
    instructions: str | None = field(
        "Added to its agents' instructions. Null unless the caller is an admin.",
        instructions,
        for_admins("instructions"),
    )
    groups: list[str] = field(
        "Its turns find these groups' documents too. Empty unless the caller is an admin.",
        groups,
        for_admins("groups", "ARRAY[]::text[]"),
    )
    private_metadata: JSON | None = field(
        "Your staff's own data. Null for a user.", private_metadata, for_staff("private_metadata", "NULL::jsonb")
    )
    effects: list[ToolCallPart] = field(
        f"The latest {LISTED_EFFECTS} calls that acted here, on any branch, oldest first. One whose message was "
        "deleted has no arguments. Empty for a user.",
        effects,
        Nothing("NOT {has_effects}"),
    )
    taken_over: bool = field("Whether staff answer here, in place of the agents.")
    needs_staff: bool = field(
        "Whether somebody asked for a person, or wrote while it is taken over, and nobody has answered yet.",
        None,
        Value("{needs_staff_since} IS NOT NULL"),
    )
    needs_staff_since: datetime | None = field("When that wait began. Null unless `needsStaff`.")
    assignee: str | None = field("Who of the staff looks after it. Null for a user.", assignee, for_staff("assignee"))
    labels: list[SessionLabel] = field("What a model has judged of it. Empty unless the caller is an admin.", labels)
    uses_drafts: bool = field(
        "Whether it is an admin's chat with the agents' drafts.",
        uses_drafts,
        Value("{test_kind} IS NOT DISTINCT FROM 'DRAFT'"),
    )
    staff_involved: bool = field(
        "Whether a person was ever asked for, took over, replied or decided an approval. False for a user.",
        staff_involved,
        for_staff("staff_involved", "false"),
    )
    archived: bool = field("A flag for lists to filter by. An archived session works like any other.")
    status: SessionStatus = field("The state of its current or latest top-level run.")
    accessible_paths: list[str] = field("The directories that file tools and coding agents may reach.")
    metadata: JSON = field("Your app's own data.")
    shared_state: JSON = field(
        "A JSON object that the owner, the tools and the model share. `SessionChanged` tells of each change.",
        name="state",
    )
    state_version: int = field("Grows by one with each change of `state`.")
    messages: Connection[Message] = field("The transcript: the selected branch, in sequence order.", messages, Paged())
    last_message: Message | None = field(
        "The transcript's last message, system messages aside.",
        last_message,
        Related(listing.messages_by_id, "last_message_id"),
    )
    summary: str | None = field(
        "What stands in for the older part of the selected branch in prompts, if anything does. Null for a user.",
        summary,
        Nothing("NOT {has_summaries}"),
    )
    summarized_through_sequence: int | None = field(
        "The `sequence` of the last message that `summary` covers.",
        summarized_through_sequence,
        Nothing("NOT {has_summaries}"),
    )
    message_count: int = field("The length of the transcript, system messages aside. It costs no query.")
    queued_messages: list[Message] = related(
        "Messages that wait for earlier runs; each joins the transcript when its turn comes.",
        listing.queued_messages,
        "id",
        required=True,
    )
    runs: Connection[Run] = field("Top-level runs, oldest first.", runs, Paged())
    activities: Connection[Activity] = field(
        "The transcript's thoughts, actions and observations, in order.", activities
    )
    pending_interrupts: list[Interrupt] = related(
        "What its runs wait for, oldest first.", run_listing.pending_interrupts, "id", required=True
    )
    usage: Usage = field(
        "The tokens of all its runs, dropped ones and subagents included.",
        session_usage,
    )
    event_cursor: str = field(
        "Pass it to `sessionEvents` to get all that this read did not show.",
        event_cursor,
    )
    created_at: datetime = field("When it was made.")
    updated_at: datetime = field("When it last changed.")
    active_at: datetime = field("When a message was last sent or finished.")


def session(info: Info, id: Id) -> Awaitable[rows.Session | None]:
    return RowRead(info.context, listing.sessions_by_id, parse_id(id))


@paged
def sessions(
    info: Info,
    agent_id: Annotated[strawberry.ID | None, about("Only those with this agent among their `agents`.")] = None,
    status: Annotated[SessionStatus | None, about("Only those in this status.")] = None,
    search: Annotated[str | None, about("Only those whose title contains this text, in any letter case.")] = None,
    owner: Annotated[str | None, about("Only this user's.")] = None,
    archived: Annotated[bool | None, about("Only those that are archived, or only those that are not.")] = None,
    taken_over: Annotated[bool | None, about("Only those that staff have taken over, or only the others.")] = None,
    needs_staff: Annotated[bool | None, about("Only those that wait for a person, or only the others.")] = None,
    assignee: Annotated[str | None, about('For staff. Only those with this assignee, or with none if "".')] = None,
    metadata: Annotated[JSON | None, about("Only those whose `metadata` contains this object.")] = None,
    active_after: Annotated[datetime | None, about("Only those with a later `activeAt`.")] = None,
    order_by: Annotated[SessionOrder, about("How they are sorted.")] = SessionOrder.CREATED,
) -> Listing[rows.Session]:
    check_search(info.context.backend.config.limits, search)
    if assignee is not None and not info.context.scope.serves_customers:
        raise Forbidden("Only staff or an admin can see who is assigned.", field="assignee")
    contained: Json = metadata
    if not isinstance(contained, dict | None):
        raise BadInput('metadata must be an object, such as {"plan": "pro"}.', field="metadata")
    wanted = listing.SessionFilter(
        agent_id=optional_id(agent_id, "agentId"),
        status=status.value if status else None,
        title=search,
        owner=owner,
        archived=archived,
        taken_over=taken_over,
        needs_staff=needs_staff,
        assignee=assignee,
        metadata=contained,
        active_after=in_utc(active_after, "activeAfter"),
    )
    return listing.list_sessions(info.context.scope, order_by.value, wanted)


@strawberry.type
class SessionQueries:
    session: Session | None = field("One session.", session, ANY_CALLER)
    sessions: Connection[Session] = field(
        "The caller's sessions, newest first. All filters combine.", sessions, ANY_CALLER
    )
