"""What every provider is given, and the small stream of events that it yields."""

import asyncio
import base64
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from gql_server.base.errors import RunFailure
from gql_server.base.values import Json
from gql_server.catalog.guards.interface import Approver
from gql_server.catalog.guards.judging import CalledTool
from gql_server.conversations.runs.rows import InterruptKind, InterruptStatus
from gql_server.conversations.sessions.parts import (
    FilePart,
    Part,
)
from gql_server.conversations.sessions.rows import Role

FileKind = Literal["image", "pdf"]


@dataclass(slots=True)
class NativeFile(FilePart):
    """A file of a kind that the provider takes as it is. Any other file reaches a provider as text."""

    media_type: str = ""
    content: bytes = field(default=b"", repr=False)
    # What it takes of the window, as bytes of text.
    size: int = 0
    # Its text, or a note of what it is, for an outside agent that turns out not to take it.
    text: str = ""

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def as_base64(self) -> str:
        return base64.b64encode(self.content).decode()


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    # A JSON Schema of an object.
    parameters: dict[str, Json]


@dataclass(frozen=True, slots=True)
class HistoryMessage:
    """Another agent's reply comes as a USER message, labelled with its handle."""

    id: str
    role: Role
    # Every tool call has its result, except one that an outside agent's `Ask` is about.
    parts: list[Part]


@dataclass(frozen=True, slots=True)
class Answer:
    key: str
    status: InterruptStatus
    approved: bool | None
    response: Json
    arguments: Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    tenant: str
    owner: str
    session_id: str
    run_id: str
    agent_handle: str
    # What follows the colon in the agent's `model`; empty without one.
    model: str
    instructions: str
    settings: dict[str, Json]
    # Oldest first. Once the run has finished steps, they are the last message.
    history: list[HistoryMessage]
    tools: list[ToolSpec] = field(default_factory=list)
    accessible_paths: list[str] = field(default_factory=list)
    # The run's last `SaveState`, and the answers to the `Ask`s that parked it.
    state: Json = None
    answers: list[Answer] = field(default_factory=list)
    # For an outside agent: `Session.state`.
    shared_state: Json = None
    # The agent's last `SaveThread` in this session, and the id that the reply has or will have.
    thread: Json = None
    reply_id: str = ""
    # A JSON Schema for the final answer. The worker validates it, whether or not the provider can enforce it.
    output_schema: Json = None
    # For an outside agent that can hold back calls to its own tools: those that need an approval.
    approval_tools: list[str] = field(default_factory=list)
    # The guards that bind the run and, for their rules, every tool that may be called and the way from a relay's call
    # to the real one. No provider reads these.
    guards: list[str] = field(default_factory=list)
    called_tools: dict[str, CalledTool] = field(default_factory=dict)
    from_model: Callable[["ProviderEvent"], "ProviderEvent"] = lambda event: event
    # The rest of the run's `RunCaller`, for outside agents. No model is sent these.
    claims: dict[str, Json] = field(default_factory=dict)
    private_metadata: Json = None
    untrusted_context: Json = None
    # The tenant's own key, to send in place of the operator's.
    api_key: str | None = field(default=None, repr=False)
    # Call it for any sign of life that makes no event, such as a ping, so that the silence is not taken for a stall.
    keep_alive: Callable[[], None] = lambda: None


@dataclass(frozen=True, slots=True)
class ProviderEvent:
    # The key of the outside agent's subagent that this comes from.
    subagent: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Text(ProviderEvent):
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning(ProviderEvent):
    text: str


@dataclass(frozen=True, slots=True)
class EndPart(ProviderEvent):
    """Closes the open text or reasoning part; more of the same kind starts a new one."""

    provider_data: Json = None


@dataclass(frozen=True, slots=True)
class ToolCall(ProviderEvent):
    """A call to one of `Request.tools`. The server makes it when the stream ends, then asks for another stream."""

    call_id: str
    name: str
    # The model's own text, where that is no JSON object.
    arguments: Json
    provider_data: Json = None
    # Set by policy, never by a provider: why the call is not to be made, or whose approval it needs.
    refusal: str | None = None
    approver: Approver | None = None


@dataclass(frozen=True, slots=True)
class HeldBack(ProviderEvent):
    """The provider has gathered this many more bytes for a later event, such as a call's arguments.

    They count towards the reply's size limit, which thus also stops a model that loops inside one call.
    """

    size: int


@dataclass(frozen=True, slots=True)
class CallWritten(HeldBack):
    """The model has written this much more of the arguments of the `ToolCall` with this id, which follows."""

    call_id: str
    name: str
    text: str


@dataclass(frozen=True, slots=True)
class ToolStarted(ProviderEvent):
    """A call that an outside agent makes itself. Repeating its id updates the name and arguments."""

    call_id: str
    name: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class ApprovalsSent(ProviderEvent):
    """Comes before a parked agent is given its answers. From here on, its approved calls may take effect."""


@dataclass(frozen=True, slots=True)
class ApprovalsRefused(ProviderEvent):
    """Takes `ApprovalsSent` back, because the request surely did not reach the agent."""


@dataclass(frozen=True, slots=True)
class ToolFinished(ProviderEvent):
    call_id: str
    result: Json
    failed: bool = False


@dataclass(frozen=True, slots=True)
class ArgumentsCorrected(ProviderEvent):
    """The true arguments of a call that an outside agent has started, and may have finished."""

    call_id: str
    arguments: Json


@dataclass(frozen=True, slots=True)
class CommandStarted(ProviderEvent):
    call_id: str
    command: str


@dataclass(frozen=True, slots=True)
class CommandOutput(ProviderEvent):
    call_id: str
    text: str


@dataclass(frozen=True, slots=True)
class CommandFinished(ProviderEvent):
    call_id: str
    exit_code: int | None


@dataclass(frozen=True, slots=True)
class SubagentStarted(ProviderEvent):
    """Repeating the key of an unfinished subagent goes on with it."""

    key: str
    name: str
    # The `ToolStarted` that started it, if one did.
    call_id: str | None = None


@dataclass(frozen=True, slots=True)
class SubagentFinished(ProviderEvent):
    key: str
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Ask(ProviderEvent):
    """An outside agent's interrupt.

    Without `reply`, the run parks when the stream ends, and the next request has the answer. With it, the stream
    stays open on this worker, and the future gets the answer.
    """

    key: str
    kind: InterruptKind
    request: dict[str, Json]
    call_id: str | None = None
    expires_at: datetime | None = None
    reply: asyncio.Future[Answer] | None = None


@dataclass(frozen=True, slots=True)
class Usage(ProviderEvent):
    """What the provider counted. If a stream has several, they are added up."""

    input_tokens: int
    # With those of reasoning.
    output_tokens: int
    # Those of the input tokens that came from the provider's cache, and those that were written to it.
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    # Those of the written ones that are kept for an hour, at a higher price.
    cache_write_1h_tokens: int = 0
    # US dollars, if the answer tells.
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class InputCounted(ProviderEvent):
    """The provider's count of the prompt, ahead of the answer. It stands if the stream ends without a `Usage`."""

    usage: Usage


@dataclass(frozen=True, slots=True)
class Truncated(ProviderEvent):
    """The answer was cut at the token limit."""


@dataclass(frozen=True, slots=True)
class SaveState(ProviderEvent):
    """Stored with the step, and given back as `Request.state`."""

    state: Json


@dataclass(frozen=True, slots=True)
class EditSharedState(ProviderEvent):
    """What differs between these two is applied to `Session.state`, before the stream goes on."""

    before: dict[str, Json]
    after: dict[str, Json]


@dataclass(frozen=True, slots=True)
class SaveThread(ProviderEvent):
    """Stored with the session before the stream goes on, and given back as `Request.thread`, also in later runs."""

    thread: Json


@dataclass(frozen=True, slots=True)
class KeepWithReply(ProviderEvent):
    """Added to the `provider_data` of the reply's last part."""

    provider_data: dict[str, Json]


class PromptRejected(RunFailure):
    """The provider refused a request and named no cause that we know. A long prompt is tried again much shorter."""

    def __init__(self, message: str, code: str = "PROVIDER_REJECTED") -> None:
        super().__init__(code, message)


class ContextOverflow(PromptRejected):
    """The provider said that the prompt is too long."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "CONTEXT_OVERFLOW")


class ToolCallRejected(RunFailure):
    """The provider refused a tool call that its own model wrote. The model is told why, and asked again."""

    def __init__(self, message: str) -> None:
        super().__init__("PROVIDER_REJECTED", message)


class Provider(Protocol):
    # False for an outside agent, which may work in silence for long; only the run's time limit bounds it.
    is_model: bool
    # How many images one request may hold, if that is few.
    most_images: int | None = None

    def stream(self, request: Request) -> AsyncGenerator[ProviderEvent, None]:
        """Streams one answer. Raises `RunFailure`. Cancelling or closing it stops the request or process behind it."""
        ...

    async def context_window(self, model: str) -> int | None:
        """How many tokens this model takes, if that is known. It never raises."""
        return None

    async def file_kinds(self, model: str) -> frozenset[FileKind]:
        """Which files this model takes as they are. It never raises."""
        return frozenset()

    async def close(self) -> None:
        return None
