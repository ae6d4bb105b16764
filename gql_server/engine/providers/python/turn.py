"""What a Python agent is given."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnFile:
    """An image, scaled down, or a PDF."""

    name: str
    media_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnCall:
    """A tool call and how it ended."""

    id: str
    name: str
    arguments: Any
    result: Any
    failed: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnMessage:
    """A message, or one step of a reply: what was said, and then what was called."""

    role: Literal["system", "user", "assistant"]
    text: str
    calls: list[TurnCall] = field(default_factory=list)


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """One message for an agent to answer, with its context. Later versions may add fields."""

    # The message to answer.
    text: str
    # What came before it, oldest first, as (role, text).
    history: list[tuple[Literal["system", "user", "assistant"], str]]
    instructions: str
    configuration: dict[str, Any]
    # The agent's handle, and what follows the colon in its `model`.
    agent: str
    model: str
    tenant: str
    owner: str
    session_id: str
    # The same on every attempt, so it can serve as an idempotency key.
    run_id: str
    accessible_paths: list[str]
    # Results by call id, of the calls that an earlier attempt made. The reply up to the last of them is kept.
    # If a restart cut one off, its result is a sentence that says so.
    finished_calls: dict[str, Any]
    # As in `ToolContext`: the listed claims of the owner's token, the session's `privateMetadata`, and the `context`
    # of the message, in which its sender can put anything.
    claims: dict[str, Any] = field(default_factory=dict)
    private_metadata: Any = None
    untrusted_context: Any = None
    # The message's images and PDFs. `text` ends with the text of each attached file, or a note on it.
    files: list[TurnFile] = field(default_factory=list)
    # The whole conversation with its tool calls: `history`, the message to answer, and what is kept of this reply.
    messages: list[TurnMessage] = field(default_factory=list)
