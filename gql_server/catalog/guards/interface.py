"""What a guard's function is given, and the verdicts that it can return. To allow, it returns None."""

from dataclasses import dataclass
from typing import Any, Literal

GuardStage = Literal["message", "arguments", "result", "reply", "reasoning"]
Approver = Literal["OWNER", "STAFF"]


@dataclass(frozen=True, slots=True, kw_only=True)
class GuardInput:
    """What a guard is to judge. Later versions may add fields."""

    stage: GuardStage
    # A text, or JSON for arguments, results and answers.
    value: Any
    tenant: str
    owner: str
    # None for what would begin a session.
    session_id: str | None
    # None for what a user sends.
    run_id: str | None = None
    # The tool's name, for arguments and results.
    tool: str | None = None


@dataclass(frozen=True, slots=True)
class Rewrite:
    """Puts this value in place of the one that was judged."""

    value: Any


@dataclass(frozen=True, slots=True)
class Block:
    """Refuses the value. The sender of a message reads the reason, and so does the model for a call or a result."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Retry:
    """Has the model write its reply or its call again, with this advice. Anything else is blocked."""

    advice: str


@dataclass(frozen=True, slots=True)
class AskOwner:
    """Makes a call wait for the approval of the session's owner. Anything else is blocked."""


@dataclass(frozen=True, slots=True)
class AskStaff:
    """Makes a call wait for the staff's approval. Anything else is blocked."""


Verdict = Rewrite | Block | Retry | AskOwner | AskStaff | None
