"""Events and deltas as they are stored."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

import orjson

from gql_server.storage.db.tables import Table

EventKind = Literal[
    "MESSAGE_CHANGED",
    "MESSAGE_DELTA",
    # A delta with `NO_REVISION`, for those who ask for it.
    "ARGUMENTS_DELTA",
    # Never stored: how a MESSAGE_CHANGED with a part is shown to those who ask for it.
    "PART_CHANGED",
    "MESSAGE_DELETED",
    "RUN_CHANGED",
    "INTERRUPT_CHANGED",
    "TRANSCRIPT_CHANGED",
    "SESSION_CHANGED",
    "SESSION_DELETED",
    # In the tenant's feed only, with the agent's id in place of a session's.
    "AGENT_DELETED",
]

# What a user gets of a delta. With REVISION it comes without its text, so that their count of revisions has no gap.
DeltaShown = Literal["TEXT", "REVISION", "NOTHING"]

# What a list of sessions follows, and what one follows that also shows their runs or interrupts.
SESSION_KINDS: tuple[EventKind, ...] = ("SESSION_CHANGED", "SESSION_DELETED")
SESSION_AND_RUN_KINDS: tuple[EventKind, ...] = (*SESSION_KINDS, "RUN_CHANGED", "INTERRUPT_CHANGED")


def new_stamp() -> int:
    """Tells an event from another that got the same number after a backup was restored."""
    return secrets.randbits(48)


@dataclass(slots=True)
class Event:
    tenant_id: str
    session_id: str
    number: int
    stamp: int
    owner: str
    kind: EventKind
    created_at: datetime
    subject_id: str | None = None
    kept_through: int | None = None
    # A message's, so that subscribers are filtered without reading it. `completes` is what `agentMessage` sends.
    role: str | None = None
    completes: bool = False
    agent_id: str | None = None
    channel: str | None = None
    # It gets a position in the tenant's feed after the commit.
    published: bool = False
    # Set if only this part changed. `kept_through` is then the length that its text had at `revision`.
    part_id: str | None = None
    revision: int | None = None
    # A later event of the same commit is about the same message, so one who is sent whole messages needs only that.
    superseded: bool | None = None


@dataclass(slots=True)
class Delta:
    tenant_id: str
    session_id: str
    number: int
    message_id: str
    part_id: str
    revision: int
    text: str
    shown: DeltaShown


# The revision of a delta that changes no message. Its text is an `ArgumentsPiece`.
NO_REVISION = 0


class ArgumentsPiece(NamedTuple):
    """More of the arguments of a call whose part, and perhaps whose message, is not stored yet."""

    run_id: str
    step: int
    name: str
    # Counts the call's pieces from 0.
    number: int
    text: str

    def encode(self) -> str:
        return orjson.dumps(list(self)).decode()

    @classmethod
    def decode(cls, text: str | None) -> "ArgumentsPiece":
        return cls(*orjson.loads(text or ""))


_KEY = ("tenant_id", "session_id", "number")
EVENTS = Table("events", Event, key=_KEY, append_only=True)
DELTAS = Table("deltas", Delta, key=_KEY, append_only=True)
