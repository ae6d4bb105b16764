"""Reads logs from their tables. Each read also checks, in the same snapshot, that its cursor still holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gql_server.base.errors import ApiError, CursorExpired, CursorInvalid
from gql_server.storage.db.database import Reader, Record
from gql_server.storage.feed.entries import Entry, Interest, Log, Place, format_cursor
from gql_server.storage.feed.rows import NO_REVISION, ArgumentsPiece, Delta, Event

PAGE_SIZE = 200

_EVENT_FIELDS = """stamp, kind, session_id, subject_id, owner, kept_through, role, completes, agent_id, channel,
    date_part('epoch', now() - created_at), part_id, revision, superseded"""

_READ_SESSIONS = f"""
SELECT event_number, anchor_number, anchor_stamp, purged_number, purged_stamp,
    (SELECT stamp FROM events WHERE tenant_id = asked.tenant AND session_id = asked.session AND number = asked.anchor),
    (SELECT jsonb_agg(entry ORDER BY number) FROM (
        (SELECT number, jsonb_build_array(number, {_EVENT_FIELDS}) AS entry FROM events
         WHERE tenant_id = asked.tenant AND session_id = asked.session AND number > asked.anchor
         ORDER BY number LIMIT {PAGE_SIZE})
        UNION ALL
        (SELECT number, jsonb_build_array(number, null, message_id, part_id, revision, text, shown) FROM deltas
         WHERE tenant_id = asked.tenant AND session_id = asked.session AND number > asked.number
         ORDER BY number LIMIT {PAGE_SIZE})
        ORDER BY number LIMIT {PAGE_SIZE}
    ) page)
FROM unnest($1::text[], $2::uuid[], $3::bigint[], $4::bigint[])
    WITH ORDINALITY asked (tenant, session, number, anchor, place)
LEFT JOIN LATERAL (SELECT * FROM sessions WHERE tenant_id = asked.tenant AND id = asked.session LIMIT 1) session ON true
ORDER BY asked.place
"""

_READ_FEED = f"""
SELECT feed_position, feed_position, feed_stamp, purged_position, purged_stamp,
    (SELECT stamp FROM events WHERE tenant_id = $1 AND position = $2),
    (SELECT jsonb_agg(jsonb_build_array(position, {_EVENT_FIELDS}) ORDER BY position) FROM (
        SELECT * FROM events WHERE tenant_id = $1 AND position > $2 AND ({{condition}}) ORDER BY position LIMIT $3
    ) page)
FROM tenants WHERE id = $1
"""


@dataclass(slots=True)
class LogPage:
    entries: list[Entry]
    # Where the next read starts.
    end: Place
    has_more: bool = False
    error: ApiError | None = None


def _error(record: Record, place: Place) -> ApiError | None:
    head, _, _, purged, purged_stamp, anchor_stamp, rows = record
    if head is None:  # a deleted session, of which only the last event matters
        return None
    if place.anchor < purged:
        return CursorExpired(
            "Events after this cursor were purged. Read the present state, and subscribe from its cursor.",
            field="after",
        )
    stored_stamp = purged_stamp if place.anchor == purged else anchor_stamp
    if place.number > head or place.stamp != stored_stamp or (rows and rows[0][0] <= place.number):
        return CursorInvalid(
            "The database does not know this cursor; it may have been restored from an older backup. "
            "Read the present state, and subscribe from its cursor.",
            field="after",
        )
    return None


def _entries(log: Log, place: Place, rows: Iterable[Sequence[Any]]) -> list[Entry]:
    """Builds entries from the rows that follow `place`, as the statements above give them."""
    entries = []
    for number, stamp, *fields in rows:
        if stamp is None:
            place = Place(number, place.anchor, place.stamp)
            entry = Entry(place, format_cursor(log, place), "MESSAGE_DELTA", log.session_id or "", fields[0])
            entry.part_id, entry.revision, entry.text, entry.shown = fields[1:]
            if entry.revision == NO_REVISION:
                entry.kind = "ARGUMENTS_DELTA"
        else:
            place = Place(number, number, stamp)
            entry = Entry(place, format_cursor(log, place), *fields)
        entries.append(entry)
    return entries


def _as_read(row: Event | Delta) -> Sequence[Any]:
    if isinstance(row, Delta):
        return row.number, None, row.message_id, row.part_id, row.revision, row.text, row.shown
    return (
        *(row.number, row.stamp, row.kind, row.session_id, row.subject_id, row.owner, row.kept_through, row.role),
        *(row.completes, row.agent_id, row.channel, 0, row.part_id, row.revision, row.superseded),
    )


def entries_of(log: Log, place: Place, written: Iterable[Event | Delta]) -> list[Entry]:
    """What a read from `place` would give, if only these were written after it."""
    return _entries(log, place, map(_as_read, sorted(written, key=lambda row: row.number)))


def _page(log: Log, place: Place, record: Record, size: int) -> LogPage:
    if error := _error(record, place):
        return LogPage([], place, error=error)
    entries = _entries(log, place, record[6] or ())
    has_more, last = len(entries) == size, entries[-1].place if entries else place
    return LogPage(entries, last if has_more or record[0] is None else Place(*record[:3]), has_more)


async def read_sessions(db: Reader, places: dict[Log, Place]) -> list[LogPage]:
    records = await db.fetch(
        _READ_SESSIONS,
        [log.tenant for log in places],
        [log.session_id for log in places],
        [place.number for place in places.values()],
        [place.anchor for place in places.values()],
    )
    return [_page(log, place, record, PAGE_SIZE) for (log, place), record in zip(places.items(), records, strict=True)]


def _condition(interest: Interest, args: list[Any]) -> str:
    """Puts `Interest.covers` and `ends_with` in SQL, so that a replay does not carry what it would drop."""

    def bind(value: object) -> str:
        args.append(value)
        return f"${len(args)}"

    if interest.roles is None:
        wanted = f"kind = ANY({bind(list(interest.kinds))})"
    else:
        wanted = f"completes AND role = ANY({bind(sorted(interest.roles))})"
    for column in ("owner", "session_id", "agent_id", "channel"):
        if (value := getattr(interest, column)) is not None:
            wanted += f" AND {column} = {bind(value)}"
    if ends := [id for id in (interest.session_id, interest.agent_id) if id]:
        wanted += f" OR kind IN ('SESSION_DELETED', 'AGENT_DELETED') AND session_id = ANY({bind(ends)})"
    return wanted


async def read_log(
    db: Reader, log: Log, place: Place, interest: Interest | None = None, size: int = PAGE_SIZE
) -> LogPage:
    if log.session_id:
        return (await read_sessions(db, {log: place}))[0]
    args: list[Any] = [log.tenant, place.number, size]
    condition = _condition(interest, args) if interest else "true"
    (record,) = await db.fetch(_READ_FEED.format(condition=condition), *args)
    return _page(log, place, record, size)


async def later_arguments(db: Reader, log: Log, part_id: str, after: int) -> list[ArgumentsPiece]:
    """The pieces of a call's arguments that follow that number in a session's log."""
    records = await db.fetch(
        """SELECT text FROM deltas
        WHERE tenant_id = $1 AND session_id = $2 AND number > $3 AND part_id = $4 ORDER BY number""",
        *log,
        after,
        part_id,
    )
    return [ArgumentsPiece.decode(text) for (text,) in records]


async def feed_end(db: Reader, tenant: str) -> Place:
    """The end of a tenant's feed, after everything committed so far has its position."""
    await db.fetchval("SELECT number_events_since($1, '-infinity', true)", tenant)
    (record,) = await db.fetch("SELECT feed_position, feed_position, feed_stamp FROM tenants WHERE id = $1", tenant)
    return Place(*record)
