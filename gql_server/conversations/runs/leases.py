"""A worker's hold on a run: renewed by heartbeats, checked by every write, and taken away when it runs out."""

import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.attempts import retry_or_fail
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.sessions.change import (
    SESSION_WIDTH,
    SessionChange,
    change_from,
    lock_session_of,
    one_for_each_session,
    timed,
)
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.storage.db.database import Reader, Record, Transaction
from gql_server.storage.db.group_commit import commit_in_group
from gql_server.storage.feed.entries import Log
from gql_server.storage.feed.rows import Delta, DeltaShown

logger = logging.getLogger(__name__)

# A write by a run's holder. It must be safe to repeat, or give up the lease.
Action = Callable[[SessionChange, Run], Awaitable[object]]

# Without the session's lock, and so without waiting for any: a run that is locked is renewed by the next heartbeat.
_RENEW = """
WITH held AS (
    SELECT lease.*, place FROM unnest($1::text[], $2::uuid[], $3::integer[])
        WITH ORDINALITY asked (tenant, id, number, place),
    LATERAL (SELECT asked.tenant, asked.id, asked.number FROM runs WHERE tenant_id = asked.tenant AND id = asked.id
        AND lease_number = asked.number AND lease_expires_at IS NOT NULL LIMIT 1) lease
), renewed AS (
    UPDATE runs SET lease_expires_at = clock_timestamp() + make_interval(secs => $4) FROM held, LATERAL (
        SELECT tenant_id, id FROM runs WHERE tenant_id = held.tenant AND id = held.id
        AND lease_number = held.number AND lease_expires_at IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED
    ) free WHERE runs.tenant_id = free.tenant_id AND runs.id = free.id
)
SELECT place FROM held
"""

_LOCK_FREE_RUNS = timed(f"""
SELECT {SESSIONS.columns}, {RUNS.columns}, place
FROM unnest($1::text[], $2::uuid[], $3::integer[]) WITH ORDINALITY asked (tenant, id, number, place), LATERAL (
    SELECT * FROM sessions WHERE tenant_id = asked.tenant
    AND id = (SELECT session_id FROM runs WHERE tenant_id = asked.tenant AND id = asked.id)
    FOR NO KEY UPDATE SKIP LOCKED
) sessions, LATERAL (
    SELECT * FROM runs WHERE tenant_id = sessions.tenant_id AND id = asked.id
    AND (lease_number = asked.number AND lease_expires_at IS NOT NULL) IS TRUE FOR NO KEY UPDATE SKIP LOCKED
) runs""")

_ABANDONED = """
SELECT tenant_id, id, lease_number FROM runs WHERE lease_expires_at < now() ORDER BY lease_expires_at LIMIT 5000
"""

_EXPIRE = """
UPDATE runs SET lease_expires_at = now() WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM runs WHERE lease_expires_at > now() AND worker_key = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED
))"""


class Lease(NamedTuple):
    tenant: str
    run_id: str
    number: int

    @classmethod
    def of(cls, run: Run) -> "Lease":
        return cls(run.tenant_id, run.id, run.lease_number)


class LeaseLost(Exception):
    """The run was cancelled, deleted, ended or given to another worker."""


async def _lock_free_runs(tx: Transaction, leases: list[Lease]) -> list[Record | None]:
    records = await tx.fetch(_LOCK_FREE_RUNS, *zip(*leases, strict=True))
    return one_for_each_session(records, len(leases))


async def write_fenced(backend: Backend, lease: Lease, action: Action, *, is_quick: bool = False) -> None:
    """Commits the action's change if the lease still holds, and else raises `LeaseLost`. It may run twice if quick."""

    async def write(tx: Transaction, record: Record | None) -> None:
        if record:
            change, run = change_from(backend, tx, record), tx.track(RUNS, Run(*record[SESSION_WIDTH:-2]))
        else:
            try:
                change, run = await lock_session_of(backend, tx, Scope.admin(lease.tenant), RUNS, lease.run_id)
            except NotFound:
                raise LeaseLost from None
        if run.lease_number != lease.number or run.lease_expires_at is None:
            raise LeaseLost
        await action(change, run)

    await commit_in_group(backend.db, _lock_free_runs, lease if is_quick else None, write)


async def renew(backend: Backend, leases: Collection[Lease]) -> set[Lease]:
    """Extends the leases, and returns those that are lost."""
    asked = list(leases)
    records = await backend.db.fetch(_RENEW, *zip(*asked, strict=True), backend.config.runs.lease_seconds)
    return set(asked) - {asked[place - 1] for (place,) in records}


async def expire_leases(db: Reader, worker_keys: list[int]) -> None:
    """Makes the leases of these workers run out now."""
    await db.fetch(_EXPIRE, worker_keys)


async def recover_abandoned_runs(backend: Backend) -> None:
    """Queues the runs again whose leases have run out, unless an outage may be the cause."""
    for record in await backend.db.fetch(_ABANDONED):
        # After the read, which may be the first that a process which was frozen sees of the outage.
        if backend.db.had_outage_within(backend.config.runs.lease_seconds):
            return
        with suppress(LeaseLost):
            await write_fenced(backend, Lease(*record), _requeue_if_expired)


async def _requeue_if_expired(change: SessionChange, run: Run) -> None:
    if run.lease_expires_at and run.lease_expires_at < change.now:
        logger.warning("A run's lease ran out", extra={"run_id": run.id, "session_id": run.session_id})
        await retry_or_fail(change, run, "WORKER_LOST", "The worker that held this run stopped.", wait=0)


class StreamedText(NamedTuple):
    session_id: str
    lease: Lease
    message_id: str
    part_id: str
    revision: int
    text: str
    shown: DeltaShown


async def write_deltas(backend: Backend, deltas: list[StreamedText]) -> set[str]:
    """Stores many runs' deltas in one fenced statement. Returns the ids of the runs whose deltas were stored."""
    rows = ((delta.lease.tenant, delta.session_id, *delta.lease[1:], *delta[2:]) for delta in deltas)
    numbers = await backend.db.fetchval(
        "SELECT append_deltas($1, $2, $3, $4, $5, $6, $7, $8, $9)", *zip(*rows, strict=True)
    )
    stored = set()
    for delta, number in zip(deltas, numbers, strict=True):
        if number:
            log = Log(delta.lease.tenant, delta.session_id)
            backend.hub.append(log, number - 1, [Delta(log.tenant, delta.session_id, number, *delta[2:])])
            stored.add(delta.lease.run_id)
    return stored
