"""The record of deliveries, which is their jobs' rows. Only an admin sees any."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from gql_server.base.config import Config
from gql_server.base.errors import Conflict, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import Json
from gql_server.storage.db.cursors import by_id, by_time
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.db.paging import Listing, Order
from gql_server.storage.db.where import TENANT_WIDE, Where, in_tenant
from gql_server.storage.jobs.queue import JOBS_CHANNEL
from gql_server.storage.webhooks.events import KIND_PREFIX

DeliveryStatus = Literal["PENDING", "DELIVERED", "FAILED"]

_BATCH = 1000
# As the partial indexes state it.
_IS_DELIVERY = f"kind LIKE '{KIND_PREFIX}%'"
_HAS_STATUS: dict[DeliveryStatus | None, str] = {
    None: "true",
    "PENDING": "status = 'PENDING'",
    "DELIVERED": "status = 'DONE'",
    "FAILED": "status = 'FAILED'",
}
_IS_FAILING = "status <> 'DONE' AND error IS NOT NULL"
_COLUMNS = f"""jobs.id, substr(kind, {len(KIND_PREFIX) + 1}) AS webhook, payload->>'type' AS event,
    payload->'data' AS data, replace(status, 'DONE', 'DELIVERED') AS delivery_status, attempts, error, jobs.created_at,
    CASE WHEN lease IS NULL THEN due_at END AS next_attempt_at"""


@dataclass(slots=True)
class WebhookDelivery:
    id: str
    webhook: str
    event: str
    data: Json
    status: DeliveryStatus
    attempts: int
    error: str | None
    created_at: datetime
    next_attempt_at: datetime | None


def _load(records: list[Any]) -> list[WebhookDelivery]:
    return [WebhookDelivery(*record) for record in records]


_NEWEST_FIRST = Order(
    "webhook deliveries", "jobs", _COLUMNS, _load, (by_time("created_at"), by_id("id")), descending=True
)


def _visible(scope: Scope) -> Where:
    return in_tenant("jobs", scope.tenant).also(_IS_DELIVERY if scope.is_admin else "false")


def _kinds(config: Config) -> list[str]:
    return [KIND_PREFIX + name for name in config.webhooks]


def list_deliveries(scope: Scope, status: DeliveryStatus | None, failing: bool = False) -> Listing[WebhookDelivery]:
    where = _visible(scope).also(TENANT_WIDE).also(_HAS_STATUS[status])
    return Listing(_NEWEST_FIRST, where.also(_IS_FAILING) if failing else where)


async def deliveries_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, WebhookDelivery]:
    where = _visible(scope).among("id", ids)
    records = await db.fetch(f"SELECT {_COLUMNS} FROM jobs WHERE {where.sql}", *where.args)
    return {delivery.id: delivery for delivery in _load(records)}


async def redeliver(db: Database, config: Config, scope: Scope, id: str) -> WebhookDelivery:
    """Starts the delivery afresh, under the same id."""
    where = _visible(scope).among("id", [id])
    async with db.transaction() as tx:
        records = await tx.fetch(
            f"""UPDATE jobs SET status = 'PENDING', due_at = now(), attempts = 0, lease = NULL, error = NULL
            WHERE {where.sql} RETURNING {_COLUMNS}""",
            *where.args,
        )
        if not records:
            raise NotFound("delivery", field="id")
        [delivery] = _load(records)
        if delivery.webhook not in config.webhooks:
            raise Conflict(f"The webhook '{delivery.webhook}' is no longer in the server's configuration.", field="id")
        tx.signal(JOBS_CHANNEL)
    return delivery


async def webhook_backlog(db: Reader, config: Config) -> dict[str, int]:
    """For each webhook, how many deliveries are pending, in all tenants."""
    sql = "SELECT count(*) FROM jobs WHERE kind = $1 AND due_at IS NOT NULL"
    return {name: await db.fetchval(sql, KIND_PREFIX + name) for name in config.webhooks}


async def purge_deliveries(db: Reader, config: Config, before: datetime) -> None:
    """One that is still pending stays, unless its webhook is no longer configured."""
    sql = f"""DELETE FROM jobs WHERE ctid = ANY (ARRAY(
        SELECT old.ctid FROM tenants, LATERAL (
            SELECT ctid FROM jobs WHERE tenant_id = tenants.id AND {_IS_DELIVERY} AND {TENANT_WIDE} AND created_at < $1
            AND (status <> 'PENDING' OR kind <> ALL ($2)) ORDER BY created_at LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
        ) old LIMIT {_BATCH}
    )) RETURNING id"""
    while len(await db.fetch(sql, before, _kinds(config))) == _BATCH:
        pass


async def delete_deliveries_of(db: Reader, tenant: str, owner: str) -> None:
    """Deletes an owner's deliveries. They hold no text, but they name the owner."""
    sql = f"DELETE FROM jobs WHERE tenant_id = $1 AND {_IS_DELIVERY} AND payload->'data'->>'owner' = $2"
    await db.fetch(sql, tenant, owner)
