"""Messages, as they are read."""

from collections.abc import Awaitable
from datetime import datetime
from typing import Annotated

import strawberry
from strawberry.scalars import JSON

from gql_server.base.errors import Forbidden
from gql_server.base.values import parse_id
from gql_server.catalog.agents.listing import authors_by_id
from gql_server.conversations.runs.listing import runs_by_id
from gql_server.conversations.sessions import listing, ratings, rows
from gql_server.conversations.sessions.branch_reading import BRANCH_REACH, branch_ids
from gql_server.conversations.sessions.visibility import shown_content, text_is_stored
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.selections.reads import RowRead
from gql_server.server.api.selections.traits import Embedded, Related, Value, for_staff
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.citations import NO_CITATIONS, Citation, citations
from gql_server.server.api.types.common import Node
from gql_server.server.api.types.connections import After, Before, Connection, First, Last, connect
from gql_server.server.api.types.enums import FinishReason, MessageState, Rating, Role, SessionStatus
from gql_server.server.api.types.fields import Id, about, check_search, field, in_utc, optional_id, related
from gql_server.server.api.types.parts import PARTS_IN_SQL, MessagePart, parts
from gql_server.server.api.types.references import RunRef, SessionRef
from gql_server.storage.db.paging import Page

MaybeMessage = Awaitable[rows.Message | None] | None


def parent(root: rows.Message, info: Info) -> MaybeMessage:
    return info.context.loaders.find(listing.nearest_visible, root.parent_id) if root.parent_id else None


def content(root: rows.Message, info: Info) -> str:
    return shown_content(info.context.scope, root)


def written_by(root: rows.Message, info: Info) -> str | None:
    return root.author if info.context.scope.serves_customers else None


async def _alternative_ids(message: rows.Message, info: Info) -> list[str]:
    if message.sequence is None or message.in_subrun:
        return [message.id]
    ids = await info.context.loaders.get(listing.sibling_ids, (message.session_id, message.parent_id))
    # It is missing if it was deleted just now.
    return ids if message.id in ids else [*ids, message.id]


async def alternatives(root: rows.Message, info: Info) -> list[rows.Message]:
    ids = await _alternative_ids(root, info)
    if len(ids) == 1:
        return [root]
    return await info.context.loaders.each(listing.messages_by_id, ids)


async def alternative_index(root: rows.Message, info: Info) -> int:
    return (await _alternative_ids(root, info)).index(root.id)


async def alternative_count(root: rows.Message, info: Info) -> int:
    return len(await _alternative_ids(root, info))


async def branch(root: rows.Message, info: Info) -> list[rows.Message]:
    if root.sequence is None or root.in_subrun:
        return []
    ids = await info.context.loaders.get(branch_ids, (root.session_id, root.id))
    return await info.context.loaders.each(listing.messages_by_id, ids)


@strawberry.type(description="The rating of a reply.")
class Feedback:
    rating: Rating = field("Up or down.")
    comment: str | None = field("What was written with it.")
    created_at: datetime = field("When the rating or its comment was last set.")


def feedback(root: rows.Message) -> ratings.Feedback | None:
    return ratings.owner_feedback(root)


def staff_feedback(root: rows.Message, info: Info) -> ratings.Feedback | None:
    return ratings.staff_feedback(info.context.scope, root)


@strawberry.type(
    description="What a user or an agent said. A session's messages form a tree, with one branch selected."
)
class Message(Node):
    session: SessionRef = related(
        "The session that it belongs to.", listing.sessions_by_id, "session_id", required=True
    )
    sequence: int | None = field("Grows along the transcript and is never reused. Null while QUEUED.")
    in_transcript: bool = field(
        "False while queued, off the selected branch, or in a subagent's run.",
        None,
        Value("{selected} AND NOT {deleted}"),
    )
    parent: "Message | None" = field(
        "The message before it on its branch.", parent, Related(listing.messages_by_id, "parent_id")
    )
    role: Role = field("Who speaks.")
    state: MessageState = field("How far it has come.")
    finish_reason: FinishReason | None = field(
        "Why a model's reply ended. Null while it streams, and for other messages."
    )
    content: str = field("Its text parts, joined.", content, Value("{content}", when=text_is_stored))
    parts: list[MessagePart] = field(
        "Its text, reasoning, tool calls, commands and files, in order.",
        parts,
        PARTS_IN_SQL,
    )
    citations: list[Citation] = field(
        "The passages that a reply cites, in the order of their first use. A made-up marker has none.",
        citations,
        NO_CITATIONS,
    )
    revision: int = field("Grows by one with each change.", None, Value("{revision}", when="{state} <> 'STREAMING'"))
    agent: Agent | None = related(
        "The agent that wrote it or, for a user message, the one addressed.", authors_by_id, "agent_id"
    )
    author: str | None = field(
        "Who really wrote it, or last changed its text, by their credential. Null for an agent's, and for a user.",
        written_by,
        for_staff("author"),
    )
    channel: str = field("A reply has the channel and sender of the user message that started its turn.")
    sender: str | None = field("Who wrote on that channel, such as a chat id or an address.")
    in_reply_to: "Message | None" = related(
        "The message that this one answers.", listing.messages_by_id, "in_reply_to_id"
    )
    is_team_message: bool = field("True when it answers another agent, or a message addressed to a team.")
    from_staff: bool = field("True for a reply that staff wrote, or an admin in their place.")
    run: RunRef | None = related(
        "The run that wrote it or, for a user message, the one that it started.", runs_by_id, "run_id"
    )
    alternatives: list["Message"] = field("This message and its siblings, the original first.", alternatives)
    alternative_index: int = field(
        "Its place in `alternatives`, from 0.",
        alternative_index,
        Value(lambda scope: listing.count_of_alternatives(scope, "sequence < {sequence}")),
    )
    alternative_count: int = field(
        "The length of `alternatives`.",
        alternative_count,
        Value(lambda scope: "1 + " + listing.count_of_alternatives(scope, "sequence <> {sequence}")),
    )
    branch: list["Message"] = field(
        f"This message with up to {BRANCH_REACH} before it and {BRANCH_REACH} after, as the transcript would be after "
        "`selectMessage`. Empty while it is queued, and in a subagent's run.",
        branch,
        {"list_size": 2 * BRANCH_REACH + 1},
    )
    feedback: Feedback | None = field(
        "The rating that the session's owner gave this reply.",
        feedback,
        Embedded(
            "{rating} IS NOT NULL AND {rated_at} IS NOT NULL",
            {"rating": "{rating}", "comment": "{rating_comment}", "created_at": "{rated_at}"},
        ),
    )
    staff_feedback: Feedback | None = field(
        "The rating that staff gave it, or an admin other than the owner. Null for a user.",
        staff_feedback,
        Embedded(
            lambda scope: (
                "{staff_rating} IS NOT NULL AND {staff_rated_at} IS NOT NULL" if scope.serves_customers else "false"
            ),
            {"rating": "{staff_rating}", "comment": "{staff_rating_comment}", "created_at": "{staff_rated_at}"},
        ),
    )
    metadata: JSON = field("Your app's own data.")
    model_context: JSON | None = field("What the model is shown beside a user's message.")
    created_at: datetime = field("When it was sent or begun.")


def message(info: Info, id: Id) -> MaybeMessage:
    return RowRead(info.context, listing.messages_by_id, parse_id(id))


def messages(
    info: Info,
    session_id: Annotated[strawberry.ID | None, about("Only this session's, in sequence order.")] = None,
    agent_id: Annotated[strawberry.ID | None, about("Only those by or to this agent.")] = None,
    channel: Annotated[str | None, about("Only those on this channel.")] = None,
    role: Annotated[Role | None, about("Only those of this role.")] = None,
    search: Annotated[str | None, about("Only those with all these words. Any typed text will do.")] = None,
    rating: Annotated[Rating | None, about("Only replies that their owner rated so, on any branch.")] = None,
    staff_rating: Annotated[Rating | None, about("For staff. Only replies that staff rated so, on any branch.")] = None,
    created_after: Annotated[datetime | None, about("Only those with a later `createdAt`.")] = None,
    created_before: Annotated[datetime | None, about("Only those with an earlier `createdAt`.")] = None,
    session_status: Annotated[SessionStatus | None, about("Only those of sessions in this status.")] = None,
    first: First = None,
    after: After = None,
    last: Last = None,
    before: Before = None,
) -> Awaitable[Page[rows.Message]]:
    check_search(info.context.backend.config.limits, search)
    if staff_rating and not info.context.scope.serves_customers:
        raise Forbidden("Only staff or an admin can see the staff's ratings.", field="staffRating")
    session = optional_id(session_id, "sessionId")
    found = listing.list_messages(
        info.context.scope,
        optional_id(agent_id, "agentId"),
        channel,
        role.value if role else None,
        search,
        in_session=session is not None,
        rating=rating.value if rating else None,
        staff_rating=staff_rating.value if staff_rating else None,
        created_after=in_utc(created_after, "createdAfter"),
        created_before=in_utc(created_before, "createdBefore"),
        session_status=session_status.value if session_status else None,
    )
    return connect(info, found, first, after, last, before, parent=session or "")


@strawberry.type
class MessageQueries:
    message: Message | None = field("One message, in the transcript or not.", message, ANY_CALLER)
    messages: Connection[Message] = field(
        "Transcript messages across sessions, oldest first. All filters combine.", messages, ANY_CALLER
    )
