"""Events and deltas as they are stored."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gql_server.db.tables import Table

EventKind = Literal[
    "MESSAGE_CHANGED",
    "MESSAGE_DELTA",
    "MESSAGE_DELETED",
    "RUN_CHANGED",
    "INTERRUPT_CHANGED",
    "TRANSCRIPT_CHANGED",
    "SESSION_CHANGED",
    "SESSION_DELETED",
    # In the tenant's feed only, with the agent's id in place of a session's.
    "AGENT_DELETED",
]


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


@dataclass(slots=True)
class Delta:
    tenant_id: str
    session_id: str
    number: int
    message_id: str
    part_id: str
    revision: int
    text: str


_KEY = ("tenant_id", "session_id", "number")
EVENTS = Table("events", Event, key=_KEY, append_only=True)
DELTAS = Table("deltas", Delta, key=_KEY, append_only=True)
