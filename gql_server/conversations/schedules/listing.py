"""Reads of schedules and their ticks. Only an admin sees any."""

from gql_server.base.scope import Scope
from gql_server.conversations.schedules.rows import SCHEDULES, TICKS, Schedule, ScheduleTick
from gql_server.storage.db.cursors import by_id, by_time
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Order
from gql_server.storage.db.where import TENANT_WIDE, Where, in_tenant

_BY_AGE = Order("schedules", "schedules", SCHEDULES.columns, SCHEDULES.load, (by_time("created_at"), by_id("id")))
_NEWEST_TICKS = Order(
    "ticks", "schedule_ticks", TICKS.columns, TICKS.load, (by_time("due_at"),), descending=True, parent="schedule_id"
)


def _visible(table: str, scope: Scope) -> Where:
    return in_tenant(table, scope.tenant).also("true" if scope.is_admin else "false")


def list_schedules(scope: Scope) -> Listing[Schedule]:
    return Listing(_BY_AGE, _visible("schedules", scope).also(TENANT_WIDE))


def list_ticks(scope: Scope) -> Listing[ScheduleTick]:
    return Listing(_NEWEST_TICKS, _visible("schedule_ticks", scope))


async def schedules_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Schedule]:
    where = _visible("schedules", scope).among("id", ids)
    records = await db.fetch(f"SELECT {SCHEDULES.columns} FROM schedules WHERE {where.sql}", *where.args)
    return {schedule.id: schedule for schedule in SCHEDULES.load(records)}
