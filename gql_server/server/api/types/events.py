"""What subscriptions deliver. A feed entry holds ids, and its subject is read when it is delivered."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import strawberry

from gql_server.conversations.runs import rows as run_rows
from gql_server.conversations.runs.listing import interrupts_by_id, runs_by_id
from gql_server.conversations.sessions import rows
from gql_server.conversations.sessions.listing import messages_by_id, sessions_by_id
from gql_server.conversations.sessions.messages import parts_by_id
from gql_server.conversations.sessions.parts import Part, StreamedPart
from gql_server.server.api.context import Info, SubjectGone
from gql_server.server.api.types.fields import field, related
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.parts import MessagePart
from gql_server.server.api.types.runs import Interrupt, Run
from gql_server.server.api.types.sessions import Session
from gql_server.storage.feed.entries import Entry
from gql_server.storage.feed.rows import ArgumentsPiece, EventKind

# Each kind has the type of its name below: MESSAGE_CHANGED is MessageChanged.
_TYPE_NAMES: dict[str, str] = {kind: kind.title().replace("_", "") for kind in get_args(EventKind)}


class PolledMessage(NamedTuple):
    cursor: str
    message: rows.Message


def _subject(entry: Entry) -> str:
    if entry.subject_id is None:
        raise SubjectGone
    return entry.subject_id


def message(root: Entry | PolledMessage, info: Info) -> Awaitable[rows.Message] | rows.Message:
    """Reads the whole row. For a single message, that costs less than having Postgres write its JSON."""
    if isinstance(root, PolledMessage):
        return root.message
    return info.context.loaders.get(messages_by_id, _subject(root))


async def part(root: Entry, info: Info) -> Part:
    """A text is cut to what it was at the event's revision, since the deltas that follow bring the rest."""
    found = await info.context.loaders.get(parts_by_id, (_subject(root), root.part_id or ""))
    return replace(found, text=found.text[: root.kept_through]) if isinstance(found, StreamedPart) else found


def run(root: Entry, info: Info) -> Awaitable[run_rows.Run]:
    return info.context.loaders.get(runs_by_id, _subject(root))


def interrupt(root: Entry, info: Info) -> Awaitable[run_rows.Interrupt]:
    return info.context.loaders.get(interrupts_by_id, _subject(root))


def session_if_any(root: Entry, info: Info) -> Awaitable[rows.Session | None]:
    return info.context.loaders.find(sessions_by_id, root.session_id)


@strawberry.type(description="A message became complete.")
class AgentMessageEvent:
    cursor: str = field("Pass it as `after` to go on from here.")
    message: Message = field("The message, in its present state.", message)


@strawberry.type(description="A stretch of the `agentMessage` feed.")
class AgentMessagePage:
    events: list[AgentMessageEvent] = field("In the feed's order. Deleted messages are left out.")
    cursor: str = field("Where to go on from, also when `events` is empty.")
    has_more: bool = field("True if you should ask again at once.")


@strawberry.type(description="A session was made, changed or deleted.")
class SessionListEvent:
    cursor: str = field("Pass it as `after` to go on from here.")
    session_id: strawberry.ID = field("The session's id.")
    session: Session | None = field("The session in its present state; null once it is deleted.", session_if_any)


@strawberry.interface(
    description="Objects in an event are in their present state, so applying an event twice does no harm."
)
class SessionEvent:
    cursor: str = field("Pass it as `after` to go on from here.")

    @classmethod
    def resolve_type(cls, entry: Entry, *_: Any) -> str:
        return _TYPE_NAMES[entry.kind]

    @classmethod
    def is_type_of(cls, entry: Entry, _: Any) -> bool:
        return _TYPE_NAMES[entry.kind] == cls.__name__


@strawberry.type(
    description="A message was added or changed, other than by a delta. Announces each new part, and ends each stream."
)
class MessageChanged(SessionEvent):
    message: Message = field("The message.", message)


@strawberry.type(
    description="Append `text` to the part if you hold `revision - 1`; skip it if you hold `revision` or later."
)
class MessageDelta(SessionEvent):
    subject_id: strawberry.ID = field("The message that grows.", name="messageId")
    revision: int = field("The message's revision with this delta.")
    part_id: strawberry.ID = field("The part that grows.")
    text: str = field("What is added to the part's `text`, or to a command's `output`. Empty if it is hidden.")


@strawberry.type(
    description="One part is new or has changed. Sent in place of MessageChanged while a reply streams, where "
    "`partEvents` is true. Add or replace the part if you hold `revision - 1`; otherwise skip it."
)
class PartChanged(SessionEvent):
    subject_id: strawberry.ID = field("The message that the part is in.", name="messageId")
    revision: int = field("The message's revision with this change.")
    part: MessagePart = field("The part. A new one goes at the end.", part)


def _of_piece(attribute: str) -> Callable[[Entry], Any]:
    def read(root: Entry) -> Any:
        return getattr(ArgumentsPiece.decode(root.text), attribute)

    return read


@strawberry.type(
    description="More of the arguments of a call that the model is still writing. Sent where `argumentEvents` is "
    "true, to those who may see the arguments. It changes no message. Drop what you have gathered when the part "
    "arrives, or when the run is no longer RUNNING: the call may never be made."
)
class ArgumentsDelta(SessionEvent):
    subject_id: strawberry.ID = field("The reply, which may not exist yet.", name="messageId")
    part_id: strawberry.ID = field("The id that the call's `ToolCallPart` will have.")
    run_id: strawberry.ID = field("The run whose model writes the call.", _of_piece("run_id"))
    name: str = field("The tool's name.", _of_piece("name"))
    number: int = field("Counts the call's deltas from 0. Skip one that is not the next.", _of_piece("number"))
    text: str = field("What is added to the arguments' JSON text.", _of_piece("text"))


@strawberry.type(description="A message was deleted.")
class MessageDeleted(SessionEvent):
    subject_id: strawberry.ID = field("The id that it had.", name="messageId")


@strawberry.type(description="A run was queued or changed.")
class RunChanged(SessionEvent):
    run: Run = field("The run.", run)


@strawberry.type(description="An interrupt was raised or settled.")
class InterruptChanged(SessionEvent):
    interrupt: Interrupt = field("The interrupt.", interrupt)


@strawberry.type(
    description="Another branch was selected: drop what you hold after this sequence number, and read on from there."
)
class TranscriptChanged(SessionEvent):
    kept_through: int = field("Pass it to `Session.messages` as `afterSequence`.", name="keptThroughSequence")


@strawberry.type(description="The session's own fields changed.")
class SessionChanged(SessionEvent):
    session: Session = related("The session.", sessions_by_id, "session_id", required=True)


@strawberry.type(description="The last event; the subscription then completes.")
class SessionDeleted(SessionEvent):
    session_id: strawberry.ID = field("The id that the session had.")


EVENT_TYPES = SessionEvent.__subclasses__()
