"""Reads an agent's report from the daily sums, together with what has yet to be added to them."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from gql_server.base.scope import Scope
from gql_server.catalog.reports.rows import COUNTS
from gql_server.catalog.usage.sums import days_between
from gql_server.storage.db.database import Reader


class Selection(NamedTuple):
    """What a report covers. These are the arguments of `IN_SELECTION`."""

    tenant: str
    agent_id: str
    version: int | None
    first_day: date
    last_day: date


IN_SELECTION = "tenant_id = $1 AND agent_id = $2 AND ($3::integer IS NULL OR version = $3) AND day BETWEEN $4 AND $5"

MOST_VERSIONS = 20

_COUNTS = ", ".join(COUNTS)
_COSTS = "tenant_id, agent_id, day, version, cost, unpriced_calls"

_DAYS = f"""(
    SELECT tenant_id, agent_id, day, version, {_COUNTS} FROM agent_days
    UNION ALL SELECT tenant_id, agent_id, (happened_at AT TIME ZONE 'UTC')::date, version, {_COUNTS} FROM agent_outcomes
) days WHERE {IN_SELECTION}"""

# A rating that a process of the release before stored was never added, and may yet be taken off.
_REPORT = f"""SELECT * FROM (
    SELECT {", ".join(f"greatest(sum({count}), 0)::bigint AS {count}" for count in COUNTS)} FROM {_DAYS}
) counts, (
    SELECT coalesce(sum(cost), 0)::float8 AS known_cost, coalesce(sum(unpriced_calls), 0)::bigint AS unpriced_calls
    FROM (SELECT {_COSTS} FROM agent_cost_days UNION ALL SELECT {_COSTS} FROM uncounted_agent_costs) days
    WHERE {IN_SELECTION}
) costs"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    selection: Selection
    sessions: int
    sessions_with_staff: int
    completed_runs: int
    failed_runs: int
    rated_up: int
    rated_down: int
    staff_requests: int
    known_cost: float
    unpriced_calls: int

    @property
    def version(self) -> int | None:
        return self.selection.version

    @property
    def sessions_without_staff(self) -> int:
        return self.sessions - self.sessions_with_staff

    @property
    def cost(self) -> float | None:
        return None if self.unpriced_calls else self.known_cost


async def agent_report(
    db: Reader, scope: Scope, agent_id: str, version: int | None, since: datetime | None, until: datetime | None
) -> Report:
    first_day, last_day = days_between(since, until)
    return await _report(db, Selection(scope.tenant, agent_id, version, first_day or date.min, last_day or date.max))


async def reports_by_version(db: Reader, selection: Selection) -> list[Report]:
    """One for each of the newest versions that worked in the period."""
    sql = f"SELECT DISTINCT version FROM {_DAYS} ORDER BY version DESC LIMIT {MOST_VERSIONS}"
    return [await _report(db, selection._replace(version=version)) for (version,) in await db.fetch(sql, *selection)]


async def _report(db: Reader, selection: Selection) -> Report:
    (record,) = await db.fetch(_REPORT, *selection)
    return Report(selection=selection, **dict(record))
