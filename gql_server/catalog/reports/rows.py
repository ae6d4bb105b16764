"""Outcomes and labels as they are stored."""

from dataclasses import dataclass
from datetime import date, datetime

from gql_server.base.values import Json, fingerprint
from gql_server.storage.db.tables import Table

# Signalled when an outcome is bad, so that rollouts are looked at without delay.
TROUBLE_CHANNEL = "gql_trouble"

COUNTS = (
    *("sessions", "sessions_with_staff", "completed_runs", "failed_runs"),
    *("rated_up", "rated_down", "staff_requests"),
)


@dataclass(slots=True)
class Increment:
    """What one event in a session adds to the counts of a version of an agent."""

    tenant_id: str
    id: str
    agent_id: str
    version: int
    # When the run in question was queued. It decides the day.
    happened_at: datetime
    session_id: str
    # See `recipient_digest`.
    recipient: str
    sessions: int = 0
    sessions_with_staff: int = 0
    completed_runs: int = 0
    failed_runs: int = 0
    rated_up: int = 0
    rated_down: int = 0
    staff_requests: int = 0


def recipient_digest(name: str) -> str:
    """Tells owners apart without naming them."""
    return fingerprint(["recipient", name])


@dataclass(slots=True)
class Labelling:
    """Which of an agent's sessions a judge labels, and what it is asked."""

    tenant_id: str
    agent_id: str
    # Each has a `name`, a `question` and the `values` that may answer it.
    questions: Json
    percent: int
    idle_seconds: int


@dataclass(slots=True)
class SessionLabel:
    tenant_id: str
    session_id: str
    agent_id: str
    name: str
    value: str
    # Those under which reports count its session.
    version: int
    day: date
    model: str
    created_at: datetime


OUTCOMES = Table("agent_outcomes", Increment, append_only=True)
LABELLING = Table("agent_labelling", Labelling, key=("tenant_id", "agent_id"))
SESSION_LABELS = Table("session_labels", SessionLabel, key=("session_id", "tenant_id", "agent_id", "name"))
