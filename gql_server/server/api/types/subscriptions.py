"""The subscriptions and their polling twin. A resolver returns its stream, so that a bad argument fails at once."""

from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple

import strawberry

from gql_server.base.values import parse_id
from gql_server.conversations.sessions import rows, streams
from gql_server.conversations.sessions.inputs import MessageFilter
from gql_server.conversations.sessions.listing import messages_by_id
from gql_server.server.api.context import Info
from gql_server.server.api.permissions import ANY_CALLER
from gql_server.server.api.types.connections import First
from gql_server.server.api.types.enums import Role
from gql_server.server.api.types.events import (
    AgentMessageEvent,
    AgentMessagePage,
    PolledMessage,
    SessionEvent,
    SessionListEvent,
)
from gql_server.server.api.types.fields import Id, about, field, optional_id
from gql_server.server.api.types.sessions import Session
from gql_server.storage.feed.entries import Entry

AgentFilter = Annotated[strawberry.ID | None, about("Only messages by or to this agent.")]
SessionFilter = Annotated[strawberry.ID | None, about("Only this session's messages.")]
ChannelFilter = Annotated[str | None, about("Only messages on this channel.")]
RoleFilter = Annotated[list[Role], about("Only messages of these roles.")]
Resume = Annotated[str | None, about("Starts after this cursor, not now.")]

_REPLIES = [Role.ASSISTANT]


class _PolledPage(NamedTuple):
    events: list[PolledMessage]
    cursor: str
    has_more: bool


def _message_filter(
    agent_id: AgentFilter, session_id: SessionFilter, channel: ChannelFilter, roles: RoleFilter
) -> MessageFilter:
    return MessageFilter(
        agent_id=optional_id(agent_id, "agentId"),
        session_id=optional_id(session_id, "sessionId"),
        channel=channel,
        roles=[role.value for role in roles],
    )


async def agent_messages(
    info: Info,
    agent_id: AgentFilter = None,
    session_id: SessionFilter = None,
    channel: ChannelFilter = None,
    roles: RoleFilter = _REPLIES,
    first: First = None,
    after: Annotated[str | None, about("Starts after this cursor, not at the oldest event kept.")] = None,
) -> _PolledPage:
    context = info.context
    wanted = _message_filter(agent_id, session_id, channel, roles)
    entries, cursor, has_more = await streams.agent_message_page(context.backend, context.scope, wanted, first, after)
    cursors = {entry.subject_id: entry.cursor for entry in entries if entry.subject_id}
    messages = await context.loaders.each(messages_by_id, list(cursors))
    return _PolledPage([PolledMessage(cursors[message.id], message) for message in messages], cursor, has_more)


async def agent_message_cursor(info: Info) -> str:
    return await streams.feed_cursor(info.context.backend, info.context.scope)


@strawberry.type
class FeedQueries:
    agent_messages: AgentMessagePage = field(
        "The polling twin of `Subscription.agentMessage`: same filters, same cursors, nothing skipped.",
        agent_messages,
        ANY_CALLER,
    )
    agent_message_cursor: str = field(
        "The present end of the `agentMessage` feed. `sessionListEvents` takes it too.",
        agent_message_cursor,
        ANY_CALLER,
    )


async def agent_message(
    info: Info,
    agent_id: AgentFilter = None,
    session_id: SessionFilter = None,
    channel: ChannelFilter = None,
    roles: RoleFilter = _REPLIES,
    after: Resume = None,
) -> AsyncIterator[Entry]:
    wanted = _message_filter(agent_id, session_id, channel, roles)
    return await streams.agent_messages(info.context.backend, info.context.scope, wanted, after)


async def session_events(
    info: Info,
    session_id: Annotated[strawberry.ID, about("The session.")],
    after: Resume = None,
    part_events: Annotated[
        bool, about("Send `PartChanged`, so that a long reply is not sent again for each part.")
    ] = False,
    argument_events: Annotated[bool, about("Send `ArgumentsDelta` while a model writes a tool call.")] = False,
) -> AsyncIterator[Entry]:
    return await streams.session_events(
        info.context.backend,
        info.context.scope,
        parse_id(session_id, "sessionId"),
        after,
        part_events=part_events,
        argument_events=argument_events,
    )


async def live_session(info: Info, id: Id) -> AsyncIterator[rows.Session]:
    return await streams.live_session(info.context.backend, info.context.scope, parse_id(id))


async def session_list_events(
    info: Info,
    after: Resume = None,
    run_events: Annotated[
        bool, about("Also send a session when only one of its runs or interrupts has changed.")
    ] = False,
) -> AsyncIterator[Entry]:
    return await streams.session_list_events(info.context.backend, info.context.scope, after, run_events=run_events)


@strawberry.type(description="Streams. From a cursor, each goes on exactly where it stopped.")
class Subscription:
    agent_message: AgentMessageEvent = field(
        "One event when a transcript message is first complete, in one order for all subscribers; none for a "
        "subagent's, an imported or a forked message. Starts now, or after a cursor.",
        agent_message,
        ANY_CALLER,
        is_subscription=True,
    )
    session_events: SessionEvent = field(
        "Everything that happens in one session, token deltas included. Starts now, or after a cursor.",
        session_events,
        ANY_CALLER,
        is_subscription=True,
    )
    live_session: Session = field(
        "The selection at once, then whenever it changes, at most five times a second. "
        "Needs no cursor to survive a reconnect.",
        live_session,
        ANY_CALLER,
        is_subscription=True,
    )
    session_list_events: SessionListEvent = field(
        "Keeps a list of sessions current. Starts now, or after its own cursor or an `agentMessageCursor`.",
        session_list_events,
        ANY_CALLER,
        is_subscription=True,
    )
