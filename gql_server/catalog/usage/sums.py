"""Usage by day, which outlives sessions. Calls are added in the background, so that no run waits for a shared row."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Literal

from gql_server.base.config import Config
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.sandboxes import is_sandbox_sql
from gql_server.base.scope import GUEST_PREFIX, Scope
from gql_server.base.upkeep import UpkeepService
from gql_server.storage.db.away import is_here_sql
from gql_server.storage.db.database import Database, Reader, Transaction
from gql_server.storage.db.where import in_tenant

Group = Literal["OWNER", "AGENT", "MODEL", "DAY"]

_BATCH = 2_000
_CALLS_PER_ROUND = 100
_GROUP_COLUMNS: dict[Group, str] = {"DAY": "day", "OWNER": "owner", "AGENT": "agent_id", "MODEL": "model"}
_COUNTS = (
    *("calls", "failed_calls", "estimated_calls", "unpriced_calls"),
    *("input_tokens", "output_tokens", "cached_input_tokens"),
)

_ADD_TO_DAY = f"""ON CONFLICT (tenant_id, whole_tenant, owner, day, agent_id, model) DO UPDATE SET
    {", ".join(f"{count} = usage_days.{count} + EXCLUDED.{count}" for count in _COUNTS)},
    cost = coalesce(usage_days.cost + EXCLUDED.cost, usage_days.cost, EXCLUDED.cost)"""


def _is_due(condition: str = "true") -> str:
    """Picks calls of the batch without a join, for which a plan made on small tables may read all pairs of rows."""
    due = f"FROM due WHERE {condition}"
    return f"id = ANY (ARRAY(SELECT id {due})) AND ((id, tenant_id) IN (SELECT id, tenant_id {due})) IS TRUE"


# A call whose run has been deleted goes as soon as it is counted.
_COUNT = f"""
WITH due AS MATERIALIZED (
    SELECT *, (SELECT true FROM runs WHERE tenant_id = due.tenant_id
        AND id = (SELECT run_id FROM model_calls WHERE tenant_id = due.tenant_id AND id = due.id)) AS has_run
    FROM uncounted_usage due WHERE {is_here_sql("tenant_id")}
    AND (failed_calls = 0 OR finished_at <= now() - make_interval(secs => $1))
    LIMIT {_BATCH} FOR UPDATE OF due SKIP LOCKED
), marked AS (
    UPDATE model_calls SET counted = true WHERE {_is_due("has_run")}
), deleted AS (
    DELETE FROM model_calls WHERE {_is_due("has_run IS NULL")}
), by_version AS (
    INSERT INTO agent_cost_days AS days (tenant_id, agent_id, day, version, cost, unpriced_calls)
    SELECT tenant_id, agent_id, day, version, sum(cost), sum(unpriced_calls)
    FROM uncounted_agent_costs WHERE {_is_due()}
    GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    ON CONFLICT (tenant_id, agent_id, day, version) DO UPDATE SET
        cost = days.cost + EXCLUDED.cost, unpriced_calls = days.unpriced_calls + EXCLUDED.unpriced_calls
), by_guests AS (
    INSERT INTO guest_days AS days (tenant_id, day, tokens, cost)
    SELECT tenant_id, day, sum(input_tokens + output_tokens), coalesce(sum(cost), 0) FROM due
    WHERE starts_with(owner, '{GUEST_PREFIX}') AND NOT {is_sandbox_sql("tenant_id")} GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tenant_id, day) DO UPDATE SET tokens = days.tokens + EXCLUDED.tokens, cost = days.cost + EXCLUDED.cost
), added AS (
    INSERT INTO usage_days (tenant_id, whole_tenant, owner, day, agent_id, model, {", ".join(_COUNTS)}, cost)
    SELECT tenant_id, owner IS NULL, coalesce(owner, ''), day, agent_id, model,
        {", ".join(f"sum({count})" for count in _COUNTS)}, sum(cost)
    FROM due GROUP BY tenant_id, day, agent_id, model, ROLLUP (owner) ORDER BY 1, 2, 3, 4, 5, 6
    {_ADD_TO_DAY}
)
SELECT count(*) FROM due"""

_LEAVE_OUT_OF_BUDGET = """INSERT INTO unbudgeted_days AS days (tenant_id, day, tokens, cost)
SELECT $2, day, sum(input_tokens + output_tokens), coalesce(sum(cost), 0) FROM moved WHERE whole_tenant
GROUP BY day ORDER BY day
ON CONFLICT (tenant_id, day) DO UPDATE SET tokens = days.tokens + EXCLUDED.tokens, cost = days.cost + EXCLUDED.cost"""

# A call that is under way is left out of the budget with the estimate of its input.
_MOVE_CALLS = f"""
WITH moved AS (
    UPDATE model_calls SET tenant_id = $2, owner = '' WHERE tenant_id = $1 AND NOT counted
    RETURNING true AS whole_tenant, (started_at AT TIME ZONE 'UTC')::date AS day, input_tokens, output_tokens, cost
) {_LEAVE_OUT_OF_BUDGET}"""

_MOVE_DAYS = f"""
WITH moved AS (DELETE FROM usage_days WHERE tenant_id = $1 RETURNING *), left_out AS ({_LEAVE_OUT_OF_BUDGET})
INSERT INTO usage_days (tenant_id, whole_tenant, owner, day, agent_id, model, {", ".join(_COUNTS)}, cost)
SELECT $2, whole_tenant, '', day, agent_id, model, {", ".join(f"sum({count})" for count in _COUNTS)}, sum(cost)
FROM moved GROUP BY whole_tenant, day, agent_id, model ORDER BY 2, 4, 5, 6 {_ADD_TO_DAY}"""


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageRow:
    day: datetime | None = None
    owner: str | None = None
    agent_id: str | None = None
    model: str | None = None
    calls: int
    failed_calls: int
    estimated_calls: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    cached_input_tokens: int
    known_cost: float | None

    @property
    def cost(self) -> float | None:
        return None if self.unpriced_calls else self.known_cost


async def count_calls(db: Database, settled_seconds: float) -> None:
    """Adds the calls that have ended. A failed one waits that long, since a worker taken for lost may correct it."""
    while await db.fetchval(_COUNT, settled_seconds) == _BATCH:
        pass


class CallCounter:
    """Counts calls at an interval, and sooner when many are made, since a check of a budget reads the uncounted."""

    def __init__(self, db: Database, config: Config) -> None:
        count = partial(count_calls, db, config.runs.lease_seconds)
        self.service = UpkeepService("count_calls", count, config.retention.interval_seconds, longest_pause=60)
        self._calls = 0

    def note_call(self) -> None:
        self._calls += 1
        if self._calls % _CALLS_PER_ROUND == 0:
            self.service.wake.set()


async def rename_spender(db: Database, tenant: str, owner: str, alias: str) -> None:
    """Moves an owner's usage to a name that has none yet, and deletes their own budget."""
    async with db.transaction() as tx:
        # Calls first: that waits for a round of counting that is adding them under the old name.
        for table, condition in (("model_calls", "NOT counted"), ("usage_days", "NOT whole_tenant")):
            sql = f"UPDATE {table} SET owner = $3 WHERE tenant_id = $1 AND owner = $2 AND {condition}"
            await tx.fetch(sql, tenant, owner, alias)
        for table, condition in (("budgets", "scope = 'OWNER'"), ("budget_notices", "true")):
            await tx.fetch(f"DELETE FROM {table} WHERE tenant_id = $1 AND owner = $2 AND {condition}", tenant, owner)


async def move_usage(tx: Transaction, source: str, tenant: str) -> None:
    """Makes all the usage of the tenant `source` another's, where it counts for no owner and in no budget."""
    await tx.lock("move_usage", tenant)  # or two moves could each hold a day that the other needs
    # Calls first, as in `rename_spender`.
    await tx.fetch(_MOVE_CALLS, source, tenant)
    await tx.fetch(_MOVE_DAYS, source, tenant)


def _utc_day(moment: datetime, field: str, shift: timedelta = timedelta()) -> date:
    if moment.tzinfo is None:
        raise BadInput(f"{field} needs a time zone, as in 2030-01-01T00:00:00Z.", field=field)
    try:
        return (moment.astimezone(UTC) + shift).date()
    except OverflowError:
        raise BadInput(f"{field} is out of range.", field=field) from None


def days_between(since: datetime | None, until: datetime | None) -> tuple[date | None, date | None]:
    """The first and the last UTC day of which any part lies from `since` to just before `until`."""
    first_day = _utc_day(since, "from") if since else None
    last_day = _utc_day(until, "to", -timedelta(microseconds=1)) if until else None
    if since and until and until <= since:
        raise BadInput("to must be later than from.", field="to")
    return first_day, last_day


async def usage_rows(
    db: Reader,
    scope: Scope,
    *,
    owner: str | None,
    agent_id: str | None,
    since: datetime | None,
    until: datetime | None,
    groups: Collection[Group],
    most_rows: int,
) -> list[UsageRow]:
    """Covers each UTC day of which any part lies from `since` to just before `until`."""
    first_day, last_day = days_between(since, until)
    by_owner = "OWNER" in groups or owner is not None or not scope.is_admin
    view = "owner_usage" if by_owner else "tenant_usage"
    where = in_tenant(view, scope.tenant).given("owner = {}", scope.owner).given("owner = {}", owner)
    where = where.given("agent_id = {}", agent_id).given("day >= {}", first_day).given("day <= {}", last_day)
    keys = [column for group, column in _GROUP_COLUMNS.items() if group in groups]
    sums = [f"coalesce(sum({count}), 0)::bigint AS {count}" for count in _COUNTS]
    grouping = f"GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
    records = await db.fetch(
        f"""SELECT {", ".join([*keys, *sums])}, sum(cost)::float8 AS known_cost
        FROM {view} WHERE {where.sql} {grouping} LIMIT {most_rows + 1}""",
        *where.args,
    )
    if len(records) > most_rows:
        raise LimitExceeded(
            f"That would be more than {most_rows:,} rows (limits.list_items). Ask for fewer days or fewer groups.",
            field="groupBy",
        )
    rows = []
    for columns in map(dict, records):
        day = columns.get("day")
        columns["day"] = day and datetime.combine(day, time(), UTC)
        for key in ("owner", "agent_id"):
            columns[key] = columns.get(key) or None
        rows.append(UsageRow(**columns))
    return rows
