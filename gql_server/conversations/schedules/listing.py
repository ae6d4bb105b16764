"""Reads of schedules and their ticks. Only an admin sees any."""

from gql_server.base.scope import Scope
from gql_server.conversations.schedules.rows import SCHEDULES, TICKS, Schedule, ScheduleTick
from gql_server.storage.db.cursors import by_time
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Order, by_age
from gql_server.storage.db.where import TENANT_WIDE, for_admins

_BY_AGE = by_age("schedules", SCHEDULES)
_NEWEST_TICKS = Order(
    "ticks", "schedule_ticks", TICKS.columns, TICKS.load, (by_time("due_at"),), descending=True, parent="schedule_id"
)


def list_schedules(scope: Scope) -> Listing[Schedule]:
    return Listing(_BY_AGE, for_admins("schedules", scope).also(TENANT_WIDE))


def list_ticks(scope: Scope) -> Listing[ScheduleTick]:
    return Listing(_NEWEST_TICKS, for_admins("schedule_ticks", scope))


async def schedules_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Schedule]:
    return await SCHEDULES.by_id(db, for_admins("schedules", scope).among("id", ids))
