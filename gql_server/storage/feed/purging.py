"""Purges old deltas and events, and keeps the watermarks by which a cursor is known to have expired."""

from datetime import datetime
from itertools import takewhile

from gql_server.storage.db.database import Database, Record

DELTA_BATCH = 5_000
EVENT_BATCH = 500

# A delta that its message's stored parts don't hold yet is the only copy of that text.
_PURGE_DELTAS = """
WITH purged AS (
    DELETE FROM deltas WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM deltas WHERE created_at < $1 AND number <= coalesce(
            (SELECT folded_through FROM messages WHERE tenant_id = deltas.tenant_id AND id = deltas.message_id), number
        )
        LIMIT $2 FOR UPDATE SKIP LOCKED
    )) RETURNING 1
)
SELECT count(*) FROM purged
"""

_TENANTS_WITH_OLD_EVENTS = """
SELECT DISTINCT tenant_id FROM (
    SELECT tenant_id FROM events WHERE created_at < $1 AND position IS NOT NULL ORDER BY created_at LIMIT $2
) oldest
"""

_FEED_START = """
SELECT session_id, number, stamp, position, created_at FROM events
WHERE tenant_id = $1 AND position IS NOT NULL ORDER BY position LIMIT $2
"""

# Those that can be locked at once, and those that were deleted.
_LOCK_SESSIONS = """
SELECT wanted FROM unnest($2::uuid[]) wanted
WHERE (SELECT true FROM sessions WHERE tenant_id = $1 AND id = wanted FOR NO KEY UPDATE SKIP LOCKED)
    OR (SELECT true FROM sessions WHERE tenant_id = $1 AND id = wanted) IS NULL
"""

_PURGE_EVENTS = """
WITH ends AS (SELECT * FROM unnest($2::uuid[], $3::bigint[], $4::bigint[]) AS ends (session_id, number, stamp)),
marked AS (
    UPDATE sessions SET purged_number = ends.number, purged_stamp = ends.stamp FROM ends
    WHERE tenant_id = $1 AND id = ANY ($2) AND id = ends.session_id AND purged_number < ends.number
)
DELETE FROM events WHERE ctid = ANY (ARRAY(
    SELECT unnest(ARRAY(
        SELECT ctid FROM events WHERE tenant_id = $1 AND session_id = ends.session_id AND number <= ends.number
    )) FROM ends
))
"""


async def purge_deltas(db: Database, before: datetime) -> None:
    while await db.fetchval(_PURGE_DELTAS, before, DELTA_BATCH) == DELTA_BATCH:
        pass


async def purge_events(db: Database, before: datetime) -> None:
    while any([await _purge_batch(db, tenant, before) for (tenant,) in await _tenants_due(db, before)]):
        pass


async def _tenants_due(db: Database, before: datetime) -> list[Record]:
    return await db.fetch(_TENANTS_WITH_OLD_EVENTS, before, 10 * EVENT_BATCH)


async def _purge_batch(db: Database, tenant: str, before: datetime) -> bool:
    """Purges the start of a tenant's feed, and of each session's log up to there.

    Every change ends with an event that gets a position, so this reaches all events, and none that waits for one.
    A locked session's events stay behind the tenant's watermark, where no cursor reads, until the next round.
    """
    async with db.transaction() as tx:
        if not await tx.fetchval("SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))", f"purge\n{tenant}"):
            return False
        oldest = await tx.fetch(_FEED_START, tenant, EVENT_BATCH)
        # Positions keep each session's order, so a session's entry ends up as its last.
        ends = {event["session_id"]: event for event in takewhile(lambda event: event["created_at"] < before, oldest)}
        last = [ends[session_id] for (session_id,) in await tx.fetch(_LOCK_SESSIONS, tenant, list(ends))]
        if not last:
            return False
        columns = ([event[name] for event in last] for name in ("session_id", "number", "stamp"))
        await tx.fetch(_PURGE_EVENTS, tenant, *columns)
        newest = max(last, key=lambda event: event["position"])
        # Last, because the numbering of new events waits for this row.
        await tx.fetch(
            "UPDATE tenants SET purged_position = $2, purged_stamp = $3 WHERE id = $1 AND purged_position < $2",
            tenant,
            newest["position"],
            newest["stamp"],
        )
    return True
