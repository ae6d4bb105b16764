"""The audit log's entries, and how they are read, renamed and purged. An entry holds names and ids, never text."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gql_server.base.clock import database_time
from gql_server.base.values import new_id
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Search, by_age
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import in_tenant

_BATCH = 1_000


@dataclass(slots=True)
class AuditEntry:
    tenant_id: str
    id: str
    created_at: datetime
    action: str
    actor: str
    key_id: str | None = None
    key_created_by: str | None = None
    target_id: str | None = None
    session_id: str | None = None
    # The customer whom it concerns.
    owner: str | None = None
    # These two are of a call that acted.
    tool: str | None = None
    approved_by: str | None = None


AUDIT_ENTRIES = Table("audit_entries", AuditEntry, append_only=True)


class Actor(NamedTuple):
    """Who really does something: the holder of a credential, or whoever runs a command."""

    tenant: str
    name: str
    key_id: str | None = None
    key_created_by: str | None = None

    def entry(self, action: str, target_id: str | None, session_id: str | None, owner: str | None) -> AuditEntry:
        who = self.name, self.key_id, self.key_created_by
        return AuditEntry(self.tenant, new_id(), database_time(), action, *who, target_id, session_id, owner or None)


_NEWEST_FIRST = by_age("audit entries", AUDIT_ENTRIES, descending=True)


def list_entries(
    tenant: str,
    actor: str | None,
    action: str | None,
    target_id: str | None,
    *,
    owner: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Listing[AuditEntry]:
    """Lists the log. A session's id as `target_id` also finds what was done to its messages, runs and interrupts."""
    where = in_tenant("audit_entries", tenant).given("actor = {}", actor).given("action = {}", action)
    where = where.given("created_at >= {}", since).given("created_at < {}", until)
    if target_id is not None:
        where, about = where.given("owner = {}", owner).aside("(target_id = {0} OR session_id = {0})", target_id)
    elif owner is not None:
        where, about = where.aside("owner = {}", owner)
    else:
        return Listing(_NEWEST_FIRST, where)
    return Listing(_NEWEST_FIRST, where, Search(about, f"tenant_id = $1 AND {about}", is_selective=True))


async def all_entries(db: Reader, tenant: str, since: datetime | None) -> AsyncIterator[AuditEntry]:
    """Reads the tenant's whole log, oldest first."""
    where = start = in_tenant("audit_entries", tenant).given("created_at >= {}", since)
    while entries := await AUDIT_ENTRIES.read(db, f"{where.sql} ORDER BY created_at, id LIMIT {_BATCH}", *where.args):
        for entry in entries:
            yield entry
        where = start.also("(created_at, id) > ({}, {})", entry.created_at, entry.id)


async def rename_owner(db: Reader, tenant: str, owner: str, alias: str) -> None:
    """Replaces a customer's name. What the same name did as staff or as an admin stays on record under it."""
    sql = f"""UPDATE audit_entries SET owner = $3, actor = CASE WHEN actor = $2 THEN $3 ELSE actor END,
        approved_by = CASE WHEN approved_by = $2 THEN $3 ELSE approved_by END
    WHERE tenant_id = $1 AND owner = $2 AND id = ANY (ARRAY(
        SELECT id FROM audit_entries WHERE tenant_id = $1 AND owner = $2 LIMIT {_BATCH}
    )) RETURNING id"""
    while await db.fetch(sql, tenant, owner, alias):
        pass


async def purge_entries(db: Reader, before: datetime) -> None:
    sql = f"""DELETE FROM audit_entries USING (
        SELECT old.* FROM tenants, LATERAL (
            SELECT tenant_id, id FROM audit_entries WHERE tenant_id = tenants.id AND created_at < $1
            LIMIT {_BATCH} FOR UPDATE SKIP LOCKED
        ) old LIMIT {_BATCH}
    ) old WHERE audit_entries.tenant_id = old.tenant_id AND audit_entries.id = old.id RETURNING old.id"""
    while len(await db.fetch(sql, before)) == _BATCH:
        pass
