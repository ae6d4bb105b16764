"""Each member's value is the string that rows hold."""

from enum import Enum
from typing import Any

import strawberry


def _value(name: str, description: str) -> Any:
    return strawberry.enum_value(name, description=description)


@strawberry.enum(description="The state of a session's current or latest top-level run.")
class SessionStatus(Enum):
    IDLE = _value("IDLE", "It has had no run yet.")
    RUNNING = _value("RUNNING", "A run is queued or at work.")
    INTERRUPTED = _value("INTERRUPTED", "A run waits for the answer to an interrupt.")
    COMPLETED = _value("COMPLETED", "The latest run completed.")
    FAILED = _value("FAILED", "The latest run failed.")
    STOPPED = _value("STOPPED", "The latest run was aborted.")


@strawberry.enum(description="How a list of sessions is sorted.")
class SessionOrder(Enum):
    CREATED = _value("CREATED", "Newest first.")
    ACTIVITY = _value("ACTIVITY", "By `activeAt`, latest first. A session moves to the top when it gets a message.")
    WAITING = _value("WAITING", "Only those that need staff, with the one that has waited longest first.")


@strawberry.enum(description="Who speaks in a message.")
class Role(Enum):
    SYSTEM = _value("SYSTEM", "A note for the model. Only admins write these, and a user does not see them.")
    USER = _value("USER", "A person, or an agent that prompts its subagent.")
    ASSISTANT = _value("ASSISTANT", "An agent.")


@strawberry.enum(description="How far a message has come.")
class MessageState(Enum):
    QUEUED = _value("QUEUED", "It waits outside the transcript for earlier runs.")
    DRAFT = _value("DRAFT", "A placeholder that an app will fill.")
    STREAMING = _value("STREAMING", "It is being written.")
    COMPLETE = _value("COMPLETE", "It is whole.")
    ABORTED = _value("ABORTED", "It was stopped, and keeps what was written until then.")
    INVALID = _value("INVALID", "Its run failed. Models are not shown it.")


@strawberry.enum(description="What someone thought of a reply.")
class Rating(Enum):
    UP = _value("UP", "It was good.")
    DOWN = _value("DOWN", "It was bad.")


@strawberry.enum(description="How far a tool call or a command has come.")
class ToolCallStatus(Enum):
    RUNNING = _value("RUNNING", "It has no result yet.")
    AWAITING_INPUT = _value("AWAITING_INPUT", "It waits for the answer to an interrupt.")
    PENDING = _value("PENDING", "Its turn has gone on without its result, which a later turn reports.")
    SUCCEEDED = _value("SUCCEEDED", "It gave a result.")
    FAILED = _value("FAILED", "It gave an error.")
    DENIED = _value("DENIED", "Approval was refused.")
    ABORTED = _value("ABORTED", "It was stopped before it gave a result.")


@strawberry.enum(description="What an activity records.")
class ActivityType(Enum):
    THOUGHT = _value("THOUGHT", "Reasoning.")
    ACTION = _value("ACTION", "A tool call, a command or a subagent.")
    OBSERVATION = _value("OBSERVATION", "The result of a finished tool call or command.")


@strawberry.enum(description="What started a run.")
class RunKind(Enum):
    TURN = _value("TURN", "A user message.")
    HANDOFF = _value("HANDOFF", "A hand-off tag in another agent's reply.")
    SUBAGENT = _value("SUBAGENT", "A call by its parent run.")


@strawberry.enum(description="How far a run has come.")
class RunStatus(Enum):
    QUEUED = _value("QUEUED", "It waits for its turn, for a worker, or to be tried again.")
    RUNNING = _value("RUNNING", "It is at work.")
    INTERRUPTED = _value("INTERRUPTED", "It waits for the answer to an interrupt.")
    COMPLETED = _value("COMPLETED", "It ended with its reply.")
    FAILED = _value("FAILED", "It ended with an `error`.")
    ABORTED = _value("ABORTED", "It was cancelled.")


@strawberry.enum(description="What an interrupt asks for.")
class InterruptKind(Enum):
    APPROVAL = _value("APPROVAL", "Leave to call a tool.")
    QUESTION = _value("QUESTION", "An answer from the user.")
    CLIENT_TOOL = _value("CLIENT_TOOL", "The result of a tool that the client runs.")
    AUTHORIZATION = _value("AUTHORIZATION", "That the owner signs in to `request.toolServer`, at `request.url` if set.")


@strawberry.enum(description="What became of an interrupt.")
class InterruptStatus(Enum):
    PENDING = _value("PENDING", "It waits for an answer.")
    RESOLVED = _value("RESOLVED", "It was answered, approved or denied.")
    CANCELLED = _value("CANCELLED", "It was cancelled, alone or with its run.")
    EXPIRED = _value("EXPIRED", "Nobody answered before `expiresAt`.")


@strawberry.enum(description="What to do when the session has an unfinished run.")
class BusyPolicy(Enum):
    QUEUE = _value("QUEUE", "Wait behind it.")
    REJECT = _value("REJECT", "Fail with SESSION_BUSY.")
    INTERRUPT = _value("INTERRUPT", "Abort the active and queued runs first.")
    STEER = _value(
        "STEER", "The active run sees the message at its next step. If it has no further step, the message is queued."
    )


@strawberry.enum(description="Why a model's reply ended.")
class FinishReason(Enum):
    STOP = _value("STOP", "The model had finished.")
    LENGTH = _value("LENGTH", "It was cut at the token limit.")


@strawberry.enum(description="How far a rollout has come.")
class RolloutStatus(Enum):
    RUNNING = _value("RUNNING", "A share of owners gets its version.")
    COMPLETED = _value("COMPLETED", "Its version became the live one.")
    ROLLED_BACK = _value("ROLLED_BACK", "It was stopped, for the `reason` that it gives.")


@strawberry.enum(description="Who can reach an agent.")
class AgentVisibility(Enum):
    PUBLIC = _value("PUBLIC", "Every caller in its tenant.")
    PRIVATE = _value(
        "PRIVATE", "Admins. Users meet it only as a subagent or teammate, or in a session where an admin put it."
    )
