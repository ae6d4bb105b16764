"""What callers ask for, and the checks that all of it passes. Ids have been through `parse_id`.

`ALWAYS_HASHED` is part of a stored format, so never change it: a fingerprint holds those fields in that order, and
no row can give it anew. A new field needs only a default, which it must have whenever the client leaves it out.
"""

from dataclasses import dataclass, field
from typing import Literal

import orjson

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.values import Json
from gql_server.conversations.sessions.parts import CallStatus, PartKind
from gql_server.conversations.sessions.rows import MessageState, Role

BusyPolicy = Literal["QUEUE", "REJECT", "INTERRUPT", "STEER"]

_LONGEST_LABEL = 512


@dataclass(frozen=True, kw_only=True)
class NewSession:
    ALWAYS_HASHED = "accessible_paths agent_ids goal id metadata owner title"

    id: str | None = None
    title: str | None = None
    goal: str | None = None
    agent_ids: list[str] | None = None
    accessible_paths: list[str] | None = None
    metadata: Json = None
    owner: str | None = None
    instructions: str | None = None
    private_metadata: Json = None
    groups: list[str] | None = None
    team_id: str | None = None
    uses_drafts: bool = False


@dataclass(frozen=True, kw_only=True)
class NewPart:
    ALWAYS_HASHED = "kind text name call_id arguments status result exit_code"

    kind: PartKind
    # The text, the reasoning, or a command's output.
    text: str = ""
    # The tool's name, or the command line.
    name: str = ""
    call_id: str = ""
    arguments: Json = None
    # Without it: SUCCEEDED given a result or exit code 0, FAILED given another exit code, else RUNNING.
    status: CallStatus | None = None
    result: Json = None
    exit_code: int | None = None


@dataclass(frozen=True, kw_only=True)
class NewMessage:
    ALWAYS_HASHED = "session_id role content id state parts alternative_to_id agent_id channel sender metadata"

    session_id: str
    role: Role
    # Becomes a text part after `parts`.
    content: str = ""
    id: str | None = None
    state: MessageState = "COMPLETE"
    parts: list[NewPart] | None = None
    alternative_to_id: str | None = None
    agent_id: str | None = None
    channel: str | None = None
    sender: str | None = None
    metadata: Json = None
    file_ids: list[str] | None = None
    from_staff: bool = False


@dataclass(frozen=True, kw_only=True)
class MessageEdit:
    """An edit, in which None keeps a field. `parts` replaces all parts, and `content` then their text."""

    content: str | None = None
    state: MessageState | None = None
    parts: list[NewPart] | None = None
    metadata: Json = None


@dataclass(frozen=True, kw_only=True)
class ClientTool:
    ALWAYS_HASHED = "name description parameters"

    name: str
    description: str = ""
    parameters: Json = None


@dataclass(frozen=True, kw_only=True)
class Enqueue:
    ALWAYS_HASHED = "content id session_id agent_id channel sender if_busy replaces_id metadata client_tools"

    content: str
    id: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    channel: str = "api"
    sender: str | None = None
    if_busy: BusyPolicy = "QUEUE"
    replaces_id: str | None = None
    metadata: Json = None
    client_tools: list[ClientTool] | None = None
    context: Json = None
    # None is none or, with `replaces_id`, that of the replaced message.
    model_context: Json = None
    # The whole state, as an AG-UI client holds it.
    client_state: Json = None
    # None is no files or, with `replaces_id`, those of the replaced message.
    file_ids: list[str] | None = None
    # For a session's first turn: its `Session.memory_key`.
    memory_key: str | None = None
    # The sender is about to answer its client tools' open calls, so this message does not end their wait.
    tool_results_follow: bool = False


@dataclass(frozen=True, kw_only=True)
class MessageFilter:
    agent_id: str | None = None
    session_id: str | None = None
    channel: str | None = None
    roles: list[Role] = field(default_factory=lambda: ["ASSISTANT"])


def check_size(limits: Limits, value: Json, field: str) -> None:
    size = len(value.encode() if isinstance(value, str) else orjson.dumps(value))
    if size > limits.message_bytes:
        raise LimitExceeded(
            f"{field} has {size:,} bytes; the limit is {limits.message_bytes:,} (limits.message_bytes).", field=field
        )


def check_content(limits: Limits, content: str) -> None:
    if not content.strip():
        raise BadInput("content is blank. Send some text.", field="content")
    check_size(limits, content, "content")


def check_label(value: str | None, field: str) -> None:
    if value is not None and (not value.strip() or len(value) > _LONGEST_LABEL):
        raise BadInput(f"{field} must have 1 to {_LONGEST_LABEL} characters, not all blank.", field=field)


def checked_metadata(limits: Limits, metadata: Json, field: str = "metadata") -> Json:
    if metadata is None:
        return {}
    if (size := len(orjson.dumps(metadata))) > limits.metadata_bytes:
        raise LimitExceeded(
            f"{field} has {size:,} bytes; the limit is {limits.metadata_bytes:,} (limits.metadata_bytes).",
            field=field,
        )
    return metadata
