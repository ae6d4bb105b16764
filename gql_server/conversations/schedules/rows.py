"""Schedules, and the record of their ticks."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gql_server.storage.db.tables import Table

TickOutcome = Literal["STARTED", "SKIPPED", "REFUSED", "FAILED"]


@dataclass(slots=True)
class Schedule:
    tenant_id: str
    id: str
    agent_id: str
    owner: str
    session_id: str | None
    content: str
    created_at: datetime
    # None once no tick is left.
    next_run_at: datetime | None
    cron: str | None = None
    time_zone: str = "UTC"
    paused: bool = False
    is_reminder: bool = False
    last_run_id: str | None = None
    version: int = 1


@dataclass(slots=True)
class ScheduleTick:
    tenant_id: str
    schedule_id: str
    due_at: datetime
    outcome: TickOutcome
    run_id: str | None = None
    reason: str | None = None


SCHEDULES = Table("schedules", Schedule)
TICKS = Table("schedule_ticks", ScheduleTick, key=("schedule_id", "tenant_id", "due_at"), append_only=True)
