"""The steps of a message."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Any, assert_never, get_args

import strawberry
from strawberry.scalars import JSON

from gql_server.catalog.files import rows as file_rows
from gql_server.conversations.runs.listing import runs_by_id
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.sessions import parts as stored
from gql_server.conversations.sessions.listing import messages_by_id
from gql_server.conversations.sessions.parts import Part
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import (
    part_is_shown_by_columns,
    shown_part_columns,
    shown_parts,
    text_is_stored,
    thought_condition,
)
from gql_server.server.api.context import Info, SubjectGone
from gql_server.server.api.selections.traits import Children, Related
from gql_server.server.api.types.enums import ToolCallStatus
from gql_server.server.api.types.fields import field, related
from gql_server.server.api.types.files import File
from gql_server.server.api.types.references import RunRef


def _type_name(part: Part) -> str:
    match part:
        case (
            stored.TextPart()
            | stored.ReasoningPart()
            | stored.ToolCallPart()
            | stored.CommandPart()
            | stored.SubagentPart()
            | stored.FilePart()
        ):
            return type(part).__name__  # each has a GraphQL type of its name below
        case _:
            assert_never(part)


def parts(root: Message, info: Info) -> Awaitable[list[Part]] | list[Part]:
    context = info.context
    return context.loaders.parts(root) if root.parts is None else shown_parts(context.scope, root, root.parts)


PARTS_IN_SQL = Children(
    "parts",
    lambda scope: f"tenant_id = {{tenant_id}} AND message_id = {{id}} AND {thought_condition(scope)} ORDER BY position",
    shown_part_columns,
    {part.__name__: part.kind for part in get_args(Part)},
    when=text_is_stored,
    each=part_is_shown_by_columns,
)


async def parts_of_message(info: Info, message_id: str) -> list[Part]:
    loaders = info.context.loaders
    message = await loaders.find(messages_by_id, message_id)
    return await loaders.parts(message) if message else []


def subagent_run(root: stored.SubagentPart, info: Info) -> Awaitable[Run]:
    if root.subrun_id is None:
        raise SubjectGone
    return info.context.loaders.get(runs_by_id, root.subrun_id)


@strawberry.interface(description="One step of a message. More kinds may be added: skip those that you don't know.")
class MessagePart:
    id: strawberry.ID = field("Stays the same while the part grows; what a `MessageDelta` names.")

    @classmethod
    def resolve_type(cls, part: Part, *_: Any) -> str:
        return _type_name(part)

    @classmethod
    def is_type_of(cls, part: Part, _: Any) -> bool:
        return _type_name(part) == cls.__name__


@strawberry.type(description="What was said.")
class TextPart(MessagePart):
    text: str = field("The text so far. Deltas append to it.")


@strawberry.type(
    description="What the model thought. A user gets it only from an agent with `showReasoning`. "
    "From others they get an empty part, while the reply streams."
)
class ReasoningPart(MessagePart):
    text: str = field("The reasoning so far. Deltas append to it.")


@strawberry.type(description="A script or a coding agent's command.")
class CommandPart(MessagePart):
    name: str = field("The command line, or a script's name. `command` if the line is hidden.", name="command")
    text: str = field(
        "What it has printed. Deltas append to it. Empty if hidden; see `Agent.visibleTools`.", name="output"
    )
    exit_code: int | None = field("Null while it runs, and if it ended without one.")
    status: ToolCallStatus = field("How far it has come.")
    started_at: datetime | None = field("When it began. Null unless a run ran it.")
    finished_at: datetime | None = field("When it ended. Null while it runs, and if `startedAt` is.")


@strawberry.type(description="A subagent that an outside agent routed to without a tool call.")
class SubagentPart(MessagePart):
    run: RunRef = field("The subagent's run.", subagent_run, Related(runs_by_id, "subrun_id"))


@strawberry.type(description="A call of a tool, with its result once there is one.")
class ToolCallPart(MessagePart):
    call_id: str = field("The model's id for the call.", name="toolCallId")
    name: str = field("The tool's name.")
    arguments: JSON | None = field("What the tool is given. Null if hidden; see `Agent.visibleTools`.")
    status: ToolCallStatus = field("How far it has come.")
    result: JSON | None = field("What the tool gave back, or its error. Null if hidden; see `Agent.visibleTools`.")
    progress: float | None = field("From 0 to 1, if the tool has said. Null once the call has ended.")
    progress_message: str | None = field("What the tool last said that it is doing. Hidden as its `result` is.")
    subrun: RunRef | None = related("Set when the call started a subagent.", runs_by_id, "subrun_id")
    started_at: datetime | None = field(
        "When the server or an outside agent made the call. Null if it was not made, and if a person, a client or "
        "one of the agent's `subagents` answers it: the interrupt or the subrun has those times."
    )
    finished_at: datetime | None = field("When it got its result or error. Null until then, and if `startedAt` is.")


@strawberry.type(description="A file that was sent with the message, or one that a tool gave.")
class FilePart(MessagePart):
    file: File = related("The file.", file_rows.files_by_id, "file_id", required=True)


PART_TYPES = (TextPart, ReasoningPart, CommandPart, SubagentPart, ToolCallPart, FilePart)
