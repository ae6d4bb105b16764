"""What an app's own resolvers can do with sessions. Each function has the caller's rights and limits."""

from dataclasses import replace
from typing import get_args

from graphql import GraphQLString

from gql_server.base.values import Json, parse_id
from gql_server.conversations.runs import turns
from gql_server.conversations.sessions import listing
from gql_server.conversations.sessions.inputs import BusyPolicy, Enqueue
from gql_server.conversations.sessions.rows import Message, Session
from gql_server.conversations.sessions.visibility import shown_messages, shown_run
from gql_server.server.api.context import Context
from gql_server.server.api.execution.inputs import check_input
from gql_server.server.api.types.fields import optional_id
from gql_server.storage.db import paging


async def read_session(context: Context, id: str) -> Session | None:
    """Reads a session. None if there is no such session, or it is someone else's."""
    return await context.loaders.find(listing.sessions_by_id, parse_id(id))


async def read_sessions(context: Context, *, first: int = paging.DEFAULT_PAGE_SIZE) -> list[Session]:
    """The caller's sessions, the most recently active first."""
    sessions = listing.list_sessions(context.scope, "ACTIVITY", listing.SessionFilter())
    window = paging.open_window(sessions.order, "", first, None, None, None)
    return (await context.loaders.get(paging.read_pages, "", sessions, window)).rows


async def read_messages(context: Context, session_id: str, *, last: int = paging.DEFAULT_PAGE_SIZE) -> list[Message]:
    """The end of a session's transcript, in order. Empty if there is no such session, or it is someone else's."""
    session_id = parse_id(session_id, "sessionId")
    transcript = listing.list_transcript(context.scope, None)
    window = paging.open_window(transcript.order, session_id, None, None, last, None)
    page = await context.loaders.get(paging.read_pages, session_id, transcript, window)
    return shown_messages(context.scope, page.rows)


async def enqueue_message(
    context: Context,
    content: str,
    *,
    id: str | None = None,
    session_id: str | None = None,
    agent_id: str | None = None,
    if_busy: BusyPolicy = "QUEUE",
    metadata: Json = None,
) -> turns.Enqueued:
    """Does what the mutation `enqueueMessage` does. The result has `message`, `run` and `session`."""
    for name, value in (("content", content), ("metadata", metadata)):
        check_input(value, GraphQLString, name, context.backend.config.limits)
    if if_busy not in get_args(BusyPolicy):
        raise ValueError(f"if_busy must be one of {', '.join(get_args(BusyPolicy))}.")
    request = Enqueue(
        id=optional_id(id, "id"),
        session_id=optional_id(session_id, "sessionId"),
        agent_id=optional_id(agent_id, "agentId"),
        content=content,
        if_busy=if_busy,
        metadata=metadata,
    )
    sent = await turns.enqueue_message(context.backend, context.scope, request)
    return replace(sent, run=shown_run(context.scope, sent.run))
