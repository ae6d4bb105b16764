"""The public names for an app's own part of the GraphQL schema. See docs/extending.md."""

from gql_server.base.errors import BadInput, Conflict, Forbidden, NotFound
from gql_server.server.api.context import Context, Info
from gql_server.server.api.conversations import enqueue_message, read_messages, read_session, read_sessions
from gql_server.server.api.permissions import AnyCaller, IsAdmin
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.run_mutations import EnqueuePayload
from gql_server.server.api.types.runs import Run
from gql_server.server.api.types.sessions import Session

__all__ = [
    "Agent",
    "AnyCaller",
    "BadInput",
    "Conflict",
    "Context",
    "EnqueuePayload",
    "Forbidden",
    "Info",
    "IsAdmin",
    "Message",
    "NotFound",
    "Run",
    "Session",
    "enqueue_message",
    "read_messages",
    "read_session",
    "read_sessions",
]
