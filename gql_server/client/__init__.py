"""A typed client of the server, async and sync. It imports nothing of the server."""

from gql_server.client.async_client import AsyncClient
from gql_server.client.blocking import Client
from gql_server.client.errors import ApiError
from gql_server.client.following import TextAdded, TextWithdrawn
from gql_server.client.generated import (
    Agent,
    AgentMessageEvent,
    Citation,
    File,
    FilePart,
    Interrupt,
    Message,
    Run,
    RunError,
    TextPart,
    ToolCallPart,
)
from gql_server.client.manifest import operation_manifest
from gql_server.client.turns import NoAnswer, Turn, TurnTimeout

__all__ = [
    "Agent",
    "AgentMessageEvent",
    "ApiError",
    "AsyncClient",
    "Citation",
    "Client",
    "File",
    "FilePart",
    "Interrupt",
    "Message",
    "NoAnswer",
    "Run",
    "RunError",
    "TextAdded",
    "TextPart",
    "TextWithdrawn",
    "ToolCallPart",
    "Turn",
    "TurnTimeout",
    "operation_manifest",
]
