"""Deletes what has outlived `[retention]`, in small batches. Any number of workers may do so at once."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from gql_server.base.upkeep import UpkeepService
from gql_server.catalog.audit.entries import purge_entries
from gql_server.catalog.auth.guests import purge_guests
from gql_server.catalog.credentials.store import purge_sign_ins
from gql_server.catalog.guards.records import purge_verdicts_without_session
from gql_server.catalog.usage.calls import close_abandoned_calls, purge_requests
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.change import SessionChange, change_from, timed
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.conversations.sessions.store import erase_session
from gql_server.conversations.sessions.summaries import forget_summaries
from gql_server.conversations.sessions.tree import refresh_last_message
from gql_server.storage.db.away import is_move_under_way
from gql_server.storage.db.database import Database
from gql_server.storage.db.where import TENANT_WIDE
from gql_server.storage.feed.purging import purge_deltas, purge_events
from gql_server.storage.webhooks.deliveries import purge_deliveries

BATCH = 500
_DAY = 86_400

_LOCK_SESSION = timed(
    f"SELECT {SESSIONS.columns} FROM sessions WHERE tenant_id = $1 AND id = $2 FOR NO KEY UPDATE SKIP LOCKED"
)

# The start of the oldest turn that is under way, or of the oldest message that such a turn answers or regenerates.
_NEEDED_SINCE = """
SELECT min(least(
    (SELECT min(created_at) FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn = open.turn),
    (SELECT created_at FROM messages WHERE tenant_id = $1 AND id = open.prompt_id),
    (SELECT created_at FROM messages WHERE tenant_id = $1 AND id = open.regenerates_id)
)) FROM runs open WHERE tenant_id = $1 AND session_id = $2 AND finished_at IS NULL
"""


def retention_services(backend: Backend) -> list[UpkeepService]:
    """A service for each kind of thing that is deleted or closed. What is locked waits for the next round."""
    db, config, retention = backend.db, backend.config, backend.config.retention

    async def older_than(seconds: float, purge: Callable[[datetime], Awaitable[None]]) -> None:
        if await is_move_under_way(db):
            return
        now = await db.fetchval("SELECT now()")
        await purge(now - timedelta(seconds=min(seconds, now.timestamp())))

    steps: dict[str, Callable[[], Awaitable[object]]] = {
        "purge_deltas": partial(older_than, retention.delta_seconds, partial(purge_deltas, db)),
        "purge_events": partial(older_than, retention.event_days * _DAY, partial(purge_events, db)),
        "purge_requests": partial(older_than, retention.request_days * _DAY, partial(purge_requests, db)),
        "purge_verdicts": partial(
            older_than, retention.request_days * _DAY, partial(purge_verdicts_without_session, db)
        ),
        "close_abandoned_calls": partial(close_abandoned_calls, db),
        "purge_sign_ins": partial(purge_sign_ins, db),
        "purge_guests": partial(purge_guests, db),
        "purge_deliveries": partial(older_than, retention.webhook_days * _DAY, partial(purge_deliveries, db, config)),
    }
    if (days := retention.message_days) is not None:
        steps["purge_conversations"] = partial(older_than, days * _DAY, partial(_purge_conversations, backend))
    if (days := retention.audit_days) is not None:
        steps["purge_audit_entries"] = partial(older_than, days * _DAY, partial(purge_entries, db))
    steps["purge_files"] = backend.files.purge
    # Spread over the interval, so that they don't take most of the pool's connections at once.
    every = retention.interval_seconds
    return [
        UpkeepService(name, step, every, start_delay=every * place / len(steps), longest_pause=60)
        for place, (name, step) in enumerate(steps.items())
    ]


async def _erase_if_idle(change: SessionChange, _: list[str], before: datetime) -> None:
    """A long session is first emptied in batches."""
    session = change.session
    sql = "SELECT FROM messages WHERE tenant_id = $1 AND session_id = $2 OFFSET $3 LIMIT 1"
    if session.active_at < before and not session.head_run_id and not await change.tx.fetch(sql, *change.key, BATCH):
        await erase_session(change)


async def _delete_messages(change: SessionChange, ids: list[str], before: datetime) -> None:
    """Their children keep their `parent_id`, and so stay alternatives of each other and of nothing else."""
    session = change.session
    if session.head_run_id:
        before = min(before, await change.tx.fetchval(_NEEDED_SINCE, *change.key) or before)
    gone = await change.tx.fetch(
        """DELETE FROM messages WHERE tenant_id = $1 AND id = ANY ($2) AND coalesce(placed_at, created_at) < $3
        RETURNING id, role, selected, deleted, sequence""",
        session.tenant_id,
        ids,
        before,
    )
    if gone:  # they are the oldest, so every summary covers them
        await forget_summaries(change, 0, max(message["sequence"] or 0 for message in gone))
    for id, role, selected, deleted, _ in gone:
        if not deleted:
            change.emit("MESSAGE_DELETED", id).role = role
            session.message_count -= selected and role != "SYSTEM"
        if id == session.leaf_id:
            session.leaf_id = None
            change.announce_session()
        if id == session.last_message_id:
            await refresh_last_message(change)


async def _delete_turns(change: SessionChange, turns: list[int], before: datetime) -> None:
    """A turn goes whole, with its hand-offs, subagents and interrupts, once it ended that long ago."""
    await change.tx.fetch(
        """DELETE FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn = ANY (ARRAY(
            SELECT turn FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn = ANY ($3)
            GROUP BY turn HAVING every(coalesce(finished_at < $4, false))
        ))""",
        *change.key,
        turns,
        before,
    )


class _Sweep(NamedTuple):
    """`rows` and `age` match an index. `keys` are a row's session, and what `act` is told of the row."""

    rows: str
    age: str
    keys: str
    act: Callable[[SessionChange, list[Any], datetime], Awaitable[None]]


_SWEEPS = (
    _Sweep("sessions WHERE true", "active_at", "id, id", _erase_if_idle),
    _Sweep("messages WHERE selected", "placed_at", "session_id, id", _delete_messages),
    _Sweep("messages WHERE NOT selected", "coalesce(placed_at, created_at)", "session_id, id", _delete_messages),
    _Sweep("runs WHERE true", "created_at", "session_id, turn", _delete_turns),
)


async def _purge_conversations(backend: Backend, before: datetime) -> None:
    # A session that was passed over stays so for the round: its messages must go oldest first, and before their runs.
    passed_over: set[tuple[str, str]] = set()
    for sweep in _SWEEPS:
        async for tenant, session_id, keys in _old_rows(backend.db, sweep, before):
            if (tenant, session_id) in passed_over:
                continue
            async with backend.db.transaction() as tx:
                if records := await tx.fetch(_LOCK_SESSION, tenant, session_id):
                    await sweep.act(change_from(backend, tx, records[0]), keys, before)
                else:
                    passed_over.add((tenant, session_id))


async def _old_rows(db: Database, sweep: _Sweep, before: datetime) -> AsyncIterator[tuple[str, str, list[Any]]]:
    rows, age, keys = f"{sweep.rows} AND {TENANT_WIDE}", sweep.age, sweep.keys
    for (tenant,) in await db.fetch(
        f"SELECT id FROM tenants WHERE (SELECT min({age}) FROM {rows} AND tenant_id = tenants.id) < $1", before
    ):
        after: tuple[Any, ...] = (datetime.min, "0" * 32)
        while records := await db.fetch(
            f"""SELECT {age} AS age, id AS row_id, {keys} FROM {rows} AND tenant_id = $1 AND {age} < $2
            AND ({age}, id) > ($3, $4) ORDER BY age, row_id LIMIT {BATCH}""",
            tenant,
            before,
            *after,
        ):
            by_session = defaultdict(list)
            for _, _, session_id, key in records:
                by_session[session_id].append(key)
            for session_id, of_session in by_session.items():
                yield tenant, session_id, of_session
            after = records[-1][:2]
