"""Runs and interrupts, as they are read."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Annotated, Any

import strawberry
from strawberry.scalars import JSON

from gql_server.base.errors import Forbidden
from gql_server.base.values import Json, parse_id
from gql_server.catalog.agents.listing import authors_by_id, teams_by_id
from gql_server.catalog.usage.totals import Subject, Totals, totals_of
from gql_server.conversations.runs import listing, queue, rows
from gql_server.conversations.sessions.listing import sessions_by_id
from gql_server.conversations.sessions.parts import Part
from gql_server.conversations.sessions.visibility import (
    output_is_stored,
    shown_handoff_text,
    shown_interrupt,
    shown_run,
)
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.selections.reads import RowRead
from gql_server.server.api.selections.traits import Nothing, Paged, Value
from gql_server.server.api.types import enums
from gql_server.server.api.types.agents import Agent, AgentVersion, Team, agent_snapshot
from gql_server.server.api.types.common import Node, RunError, Usage
from gql_server.server.api.types.connections import Connection, paged
from gql_server.server.api.types.fields import Id, about, field, optional_id, related
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.model_calls import ModelCall, model_calls
from gql_server.server.api.types.parts import ToolCallPart, parts_of_message
from gql_server.server.api.types.references import RunRef, SessionRef
from gql_server.storage.db.paging import Listing


async def tool_call(root: rows.Interrupt, info: Info) -> Part | None:
    parts = await parts_of_message(info, root.message_id) if root.message_id else []
    return next((part for part in parts if part.id == root.part_id and part.kind == "TOOL_CALL"), None)


def request(root: rows.Interrupt, info: Info) -> Json:
    return shown_interrupt(info.context.scope, root).request


def response(root: rows.Interrupt, info: Info) -> Json:
    return shown_interrupt(info.context.scope, root).response


def resolved_by(root: rows.Interrupt, info: Info) -> str | None:
    return shown_interrupt(info.context.scope, root).resolved_by


@strawberry.type(description="Something that a run needs from a person or a client. The run is parked until it has it.")
class Interrupt(Node):
    run: RunRef = related("The run that asks.", listing.runs_by_id, "run_id", required=True)
    kind: enums.InterruptKind = field("What it asks for.")
    status: enums.InterruptStatus = field("What became of it.")
    tool_call: ToolCallPart | None = field("The call that waits for it.", tool_call)
    expires_at: datetime | None = field("When the run goes on without an answer.")
    request: JSON = field("What is being asked. If it is for staff, a user gets only the tool's name.", request)
    approved: bool | None = field("The verdict on a resolved APPROVAL.")
    response: JSON | None = field(
        "The answer, the client-side tool's result, or the reason for a denial. A user gets none from staff.", response
    )
    created_at: datetime = field("When it was asked.")
    for_staff: bool = field("True if only staff can answer or cancel it. The session's owner sees that it waits.")
    resolved_by: str | None = field(
        "The subject, or the key's name, of whoever answered or cancelled it. Null for a user.",
        resolved_by,
    )
    resolved_at: datetime | None = field("When someone answered or cancelled it.")


def error(root: rows.Run, info: Info) -> RunError | None:
    if not root.error_code:
        return None
    return RunError(code=root.error_code, message=shown_run(info.context.scope, root).error_message or "")


_UNLESS_RETRIED = Nothing("{status} <> 'QUEUED' OR {last_error} IS NULL")


def last_error(root: rows.Run, info: Info) -> RunError | None:
    if not (root.status == "QUEUED" and root.last_error):
        return None
    return RunError(**shown_run(info.context.scope, root).last_error)


def next_attempt_at(root: rows.Run, info: Info) -> datetime | None:
    return root.ready_at if last_error(root, info) else None


def output(root: rows.Run, info: Info) -> Json:
    return shown_run(info.context.scope, root).output


def handoff_text(root: rows.Run, info: Info) -> str | None:
    return shown_run(info.context.scope, root).handoff_text


@strawberry.type(description="What a prompt held less of than the conversation does, to fit the model's window.")
class Omissions:
    summarized_messages: int = field("How many older messages a summary stood in for.")
    dropped_messages: int = field("How many older messages were left out without a summary.")
    shortened_results: int = field("How many tool results were cut short.")


def omissions(root: rows.Run) -> Omissions | None:
    return Omissions(**root.omissions) if root.omissions else None


def idle_seconds(root: rows.Run) -> float:
    return root.idle_seconds or 0.0


def handoffs(root: rows.Run, info: Info) -> Awaitable[list[rows.Run]] | list[rows.Run]:
    return info.context.loaders.get(listing.handoff_runs, listing.chain_of(root)) if root.kind == "TURN" else []


def chain_finished(root: rows.Run) -> bool:
    return root.finished_at is not None if root.parent_id else root.chain_finished


def chain_text(root: rows.Run, info: Info) -> Awaitable[str]:
    return info.context.loaders.get(listing.chain_texts, listing.chain_of(root))


async def run_usage(root: rows.Run, info: Info) -> Totals | None:
    subject: Subject = root.session_id, root.id
    totals = await info.context.loaders.get(totals_of, subject)
    return totals if totals.is_reported else None


@paged
def messages(root: rows.Run, info: Info) -> Listing[Any]:
    return listing.list_run_messages(info.context.scope)


@strawberry.type(
    description="One agent's work on one message. It ends once: completed, aborted, or failed with a cause."
)
class Run(Node):
    session: SessionRef = related("The session that it belongs to.", sessions_by_id, "session_id", required=True)
    agent: Agent | None = related(
        "Null for an outside agent's subagent, which has only a name.", authors_by_id, "agent_id"
    )
    agent_version: int | None = field("The version of its agent that it works with.")
    agent_snapshot: AgentVersion | None = field(
        "Its agent as of `agentVersion`. Null unless the caller is an admin.", agent_snapshot
    )
    name: str = field("The name of its agent.")
    team: Team | None = related("The team that its chain's message was addressed to.", teams_by_id, "team_id")
    kind: enums.RunKind = field("What started it.")
    status: enums.RunStatus = field("How far it has come.")
    attempt: int = field("How often it has been tried; 0 before it starts.")
    error: RunError | None = field(
        "Why it failed. A failure is never written as an assistant message.", error, Nothing("{error_code} IS NULL")
    )
    last_error: RunError | None = field(
        "Why the last attempt failed, while the run waits for its next.", last_error, _UNLESS_RETRIED
    )
    next_attempt_at: datetime | None = field("When that next attempt may begin.", next_attempt_at, _UNLESS_RETRIED)
    output: JSON | None = field(
        "The reply, parsed and checked against the agent's `outputSchema`.",
        output,
        Value("{output}", when=output_is_stored),
    )
    fallback_model: str | None = field("The model that answered last, if that was one of the agent's fallbacks.")
    omissions: Omissions | None = field(
        "Null if its latest prompt held the whole conversation.", omissions, Nothing("{omissions} IS NULL")
    )
    joined_run: "Run | None" = related(
        "For a message sent with `ifBusy: STEER`, the active run that took it in and answers it.",
        listing.runs_by_id,
        "joined_run_id",
    )
    parent: "Run | None" = related("Set for a SUBAGENT run.", listing.runs_by_id, "parent_id")
    children: list["Run"] = related(
        "The subagent runs that it started, oldest first.", listing.child_runs, "id", required=True
    )
    origin: "Run | None" = related("For a HANDOFF run, the TURN that began its chain.", listing.runs_by_id, "origin_id")
    handoffs: list["Run"] = field("For a TURN, the HANDOFF runs of its chain, in order.", handoffs)
    handoff_text: str | None = field(
        "For a HANDOFF run, what it was asked to do. Null if hidden; see `Agent.visibleTools`.",
        handoff_text,
        Value(shown_handoff_text),
    )
    chain_finished: bool = field(
        "True once this run's turn and all its hand-offs have ended.",
        chain_finished,
        Value("CASE WHEN {parent_id} IS NULL THEN {chain_finished} ELSE {finished_at} IS NOT NULL END"),
    )
    chain_text: str = field("Its chain's replies so far as one text, each labelled with its agent's name.", chain_text)
    messages: Connection[Message] = field(
        "Its own transcript: the message that it answers, unless it is a hand-off, then its reply. "
        "A message that steered it lies between two replies.",
        messages,
        Paged(),
        {"list_size": 2},
    )
    interrupts: list[Interrupt] = related(
        "All that it has asked for, oldest first.", listing.run_interrupts, "id", required=True
    )
    dropped: bool = field("True when it lies off the selected branch.")
    usage: Usage | None = field("Its own tokens, without its children's. Null if none were reported.", run_usage)
    model_calls: list[ModelCall] = field(
        "Its requests to models, oldest first. Empty unless the caller is an admin.", model_calls
    )
    created_at: datetime = field("When it was queued.")
    started_at: datetime | None = field("When a worker first took it.")
    finished_at: datetime | None = field("When it ended.")
    idle_seconds: float = field(
        "How long, since `startedAt`, it lay failed or aborted before `retryRun` queued it again.",
        idle_seconds,
        Value("coalesce({idle_seconds}, 0)"),
    )


@strawberry.type(description="The number of runs in one status.")
class QueueCount:
    status: enums.RunStatus = field("The status.")
    count: int = field("How many of the caller's runs are in it.")


def run(info: Info, id: Id) -> Awaitable[rows.Run | None]:
    return RowRead(info.context, listing.runs_by_id, parse_id(id))


@paged
def runs(
    info: Info,
    session_id: Annotated[strawberry.ID | None, about("Only this session's.")] = None,
    agent_id: Annotated[strawberry.ID | None, about("Only this agent's.")] = None,
    status: Annotated[enums.RunStatus | None, about("Only those in this status.")] = None,
    kind: Annotated[enums.RunKind | None, about("Only those of this kind.")] = None,
) -> Listing[rows.Run]:
    return listing.list_runs(
        info.context.scope,
        optional_id(session_id, "sessionId"),
        optional_id(agent_id, "agentId"),
        status.value if status else None,
        kind.value if kind else None,
    )


@paged
def all_interrupts(
    info: Info,
    status: Annotated[enums.InterruptStatus | None, about("Only those in this status.")] = None,
    for_staff: Annotated[bool | None, about("Only those that are for staff, or only those that are not.")] = None,
    assignee: Annotated[str | None, about('For staff. Only those in sessions of this assignee; "" for none.')] = None,
) -> Listing[rows.Interrupt]:
    if assignee is not None and not info.context.scope.serves_customers:
        raise Forbidden("Only staff or an admin can filter by assignee.", field="assignee")
    return listing.list_interrupts(info.context.scope, status.value if status else None, for_staff, assignee)


async def queue_counts(info: Info) -> list[QueueCount]:
    counts = await queue.queue_counts(info.context.db, info.context.scope)
    return [QueueCount(status=enums.RunStatus(status), count=count) for status, count in counts.items()]


@strawberry.type
class RunQueries:
    run: Run | None = field("One run.", run, ANY_CALLER)
    runs: Connection[Run] = field(
        "Runs of every kind across sessions, oldest first. All filters combine.", runs, ANY_CALLER
    )
    interrupts: Connection[Interrupt] = field(
        "Interrupts across sessions, oldest first. With `status: PENDING, forStaff: true` it is the staff's inbox.",
        all_interrupts,
        ANY_CALLER,
    )
    queue_counts: list[QueueCount] = field("How many runs there are, by status.", queue_counts, ANY_CALLER)
