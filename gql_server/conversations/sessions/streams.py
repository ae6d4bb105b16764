"""Opens subscriptions. Arguments and cursors are checked at once, and "now" is fixed, before a stream is returned."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from gql_server.base.errors import BadInput, NotFound
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.catalog.agents.store import get_agents
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.inputs import MessageFilter, check_label
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.store import read_session
from gql_server.storage.db.paging import page_size
from gql_server.storage.feed.entries import Entry, Interest, Log, Place, format_cursor, parse_cursor
from gql_server.storage.feed.follower import Follower
from gql_server.storage.feed.reading import feed_end, read_log
from gql_server.storage.feed.rows import SESSION_AND_RUN_KINDS, SESSION_KINDS

Entries = Follower | AsyncGenerator[Entry, None]

_LIVE_SESSION_INTERVAL = 0.2


def _end_of(session: Session) -> Place:
    return Place(session.event_number, session.anchor_number, session.anchor_stamp)


def session_cursor(session: Session) -> str:
    return format_cursor(Log(session.tenant_id, session.id), _end_of(session))


async def feed_cursor(backend: Backend, scope: Scope) -> str:
    return format_cursor(Log(scope.tenant), await feed_end(backend.db, scope.tenant))


async def _follow(backend: Backend, log: Log, interest: Interest, after: str | None, end: Place) -> Entries:
    place = end if after is None else parse_cursor(log, after)
    if place != end and (error := (await read_log(backend.db, log, place, size=1)).error):
        raise error
    return backend.hub.follow(log, interest, place, end)


async def _only(entry: Entry) -> AsyncGenerator[Entry, None]:
    yield entry


async def session_events(
    backend: Backend,
    scope: Scope,
    session_id: str,
    after: str | None,
    *,
    part_events: bool = False,
    argument_events: bool = False,
) -> Entries:
    log = Log(scope.tenant, session_id)
    if session := await read_session(backend.db, scope, session_id):
        interest = Interest(
            scope.owner,
            session_id,
            whole_session=True,
            part_events=part_events,
            argument_events=argument_events,
            sees_workings=scope.sees_workings,
        )
        return await _follow(backend, log, interest, after, _end_of(session))
    # A subscriber that was away when its session was deleted still gets the last event.
    last_events = await backend.db.fetch(
        """SELECT number, stamp, kind FROM events
        WHERE tenant_id = $1 AND session_id = $2 AND ($3::text IS NULL OR owner = $3) ORDER BY number DESC LIMIT 1""",
        *log,
        scope.owner,
    )
    for number, stamp, kind in last_events:
        if kind == "SESSION_DELETED" and after is not None and parse_cursor(log, after).number < number:
            place = Place(number, number, stamp)
            return _only(Entry(place, format_cursor(log, place), kind, session_id))
    raise NotFound("session", field="sessionId")


async def _states(backend: Backend, scope: Scope, session: Session | None) -> AsyncGenerator[Session, None]:
    while session:
        yield session
        await asyncio.sleep(_LIVE_SESSION_INTERVAL)
        log, end = Log(scope.tenant, session.id), _end_of(session)
        interest = Interest(scope.owner, session.id, whole_session=True, sees_workings=scope.sees_workings)
        async with aclosing(backend.hub.follow(log, interest, end, end)) as changes:
            await anext(changes, None)
        session = await outlast_outage(partial(read_session, backend.db, scope, session.id))


async def live_session(backend: Backend, scope: Scope, id: str) -> AsyncGenerator[Session, None]:
    if session := await read_session(backend.db, scope, id):
        return _states(backend, scope, session)
    raise NotFound("session", field="id")


async def _interest_in(backend: Backend, scope: Scope, wanted: MessageFilter) -> Interest:
    check_label(wanted.channel, "channel")
    if not wanted.roles:
        raise BadInput("roles is empty, so nothing would ever match. Name at least one.", field="roles")
    if wanted.session_id and not await read_session(backend.db, scope, wanted.session_id):
        raise NotFound("session", field="sessionId")
    if wanted.agent_id and not await get_agents(backend.db, scope.tenant, [wanted.agent_id]):
        raise NotFound("agent", field="agentId")
    roles = frozenset(role for role in wanted.roles if role != "SYSTEM" or scope.sees_workings)
    return Interest(scope.owner, wanted.session_id, wanted.agent_id, wanted.channel, roles)


async def agent_messages(backend: Backend, scope: Scope, wanted: MessageFilter, after: str | None) -> Entries:
    end = await feed_end(backend.db, scope.tenant)
    return await _follow(backend, Log(scope.tenant), await _interest_in(backend, scope, wanted), after, end)


async def session_list_events(
    backend: Backend, scope: Scope, after: str | None, *, run_events: bool = False
) -> Entries:
    end = await feed_end(backend.db, scope.tenant)
    interest = Interest(owner=scope.owner, kinds=SESSION_AND_RUN_KINDS if run_events else SESSION_KINDS)
    return await _follow(backend, Log(scope.tenant), interest, after, end)


async def agent_message_page(
    backend: Backend, scope: Scope, wanted: MessageFilter, first: int | None, after: str | None
) -> tuple[list[Entry], str, bool]:
    """Entries, the cursor to go on from, and whether there are more. Without `after`, from the oldest event kept."""
    size = page_size(first, "first")
    log, interest = Log(scope.tenant), await _interest_in(backend, scope, wanted)
    (oldest,) = await backend.db.fetch(
        """SELECT purged_position, purged_position, purged_stamp, number_events_since(id, '-infinity', true)
        FROM tenants WHERE id = $1""",
        scope.tenant,
    )
    place = Place(*oldest[:3]) if after is None else parse_cursor(log, after)
    page = await read_log(backend.db, log, place, interest, size + 1)
    if page.error:
        raise page.error
    entries = page.entries[:size]
    end = (entries[-1].place if entries else place) if page.has_more else page.end
    return [entry for entry in entries if entry.completes], format_cursor(log, end), page.has_more
