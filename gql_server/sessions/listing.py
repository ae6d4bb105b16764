"""Reads of sessions and messages, as a caller may see them."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Literal

from gql_server.db.cursors import by_id, by_number, by_time
from gql_server.db.database import Reader
from gql_server.db.paging import Listing, Order, Search, group_by
from gql_server.db.where import TENANT_WIDE, Where, in_scope, in_scope_by_key, unweighed
from gql_server.scope import Scope
from gql_server.search_terms import query_terms
from gql_server.sessions.messages import MESSAGE_COLUMNS, load_messages, narrow_messages
from gql_server.sessions.rows import SESSIONS, Message, Rating, Role, Session, SessionStatus

# A session, and the parent that siblings in it share.
Fork = tuple[str, str | None]


@lru_cache(256)
def _narrow_sessions(attributes: frozenset[str]) -> tuple[str, Callable[[list[Any]], list[Session]]]:
    stored = SESSIONS.stored_among(attributes | {"id"})
    return ", ".join(f"sessions.{column}" for column in stored), partial(SESSIONS.load_partly, stored)


_SESSION_ORDERS = {
    name: Order(
        f"sessions by {column}",
        "sessions",
        SESSIONS.columns,
        SESSIONS.load,
        (by_time(column), by_id("id")),
        descending=True,
        narrow=_narrow_sessions,
    )
    for name, column in (("CREATED", "created_at"), ("ACTIVITY", "active_at"))
}
_MESSAGES_BY_AGE = Order(
    "messages",
    "messages",
    MESSAGE_COLUMNS,
    load_messages,
    (by_time("messages.placed_at"), by_id("messages.id")),
    narrow=narrow_messages,
)
_TRANSCRIPT = Order(
    "transcript",
    "messages",
    MESSAGE_COLUMNS,
    load_messages,
    (by_number("messages.sequence"),),
    parent="messages.session_id",
    narrow=narrow_messages,
)
# As in the index messages_search.
_INDEXED_TERMS = "(search_terms || ARRAY['tenant ' || tenant_id, 'owner ' || owner])"


def _shown(scope: Scope) -> str:
    return "NOT messages.deleted" if scope.is_admin else "NOT messages.deleted AND messages.role <> 'SYSTEM'"


def visible_messages(scope: Scope) -> Where:
    return in_scope_by_key("messages", scope).also(_shown(scope))


def list_sessions(
    scope: Scope,
    order: Literal["CREATED", "ACTIVITY"],
    agent_id: str | None,
    status: SessionStatus | None,
    title: str | None,
) -> Listing[Session]:
    where = (
        in_scope("sessions", scope)
        .also(TENANT_WIDE)
        .given("{} = ANY (agent_ids)", agent_id)
        .given("status = {}", status)
        .given("strpos(lower(title), lower({})) > 0", (title or "").strip() or None)
    )
    return Listing(_SESSION_ORDERS[order], where)


def list_transcript(scope: Scope, after_sequence: int | None) -> Listing[Message]:
    """Its parent is a session."""
    where = visible_messages(scope).also("messages.selected").given("messages.sequence > {}", after_sequence)
    return Listing(_TRANSCRIPT, where)


def list_messages(
    scope: Scope,
    agent_id: str | None,
    channel: str | None,
    role: Role | None,
    search: str | None,
    *,
    in_session: bool,
    rating: Rating | None = None,
) -> Listing[Message]:
    """With `in_session`, its parent is a session."""
    if in_session:
        order, where = _TRANSCRIPT, visible_messages(scope)
    else:
        order, where = _MESSAGES_BY_AGE, in_scope("messages", scope).also(f"{_shown(scope)} AND {TENANT_WIDE}")
    # A bad reply is often regenerated, and must still be found by its rating.
    where = where.also("messages.rating = {}", rating) if rating else where.also("messages.selected")
    for column, value in (("agent_id", agent_id), ("channel", channel), ("role", role)):
        where = where.given(unweighed(f"messages.{column} = {{}}"), value)
    if search is None:
        return Listing(order, where)
    if not (terms := query_terms(search)):
        return Listing(order, where.also("false"))
    where, wanted = where.aside("{}::text[]", tuple(terms))
    holders = "'tenant ' || $1" if scope.owner is None else "'tenant ' || $1, 'owner ' || $2"
    by_index = f"search_terms IS NOT NULL AND {_INDEXED_TERMS} @> ({wanted} || ARRAY[{holders}])"
    return Listing(order, where, Search(f"messages.search_terms @> {wanted}", by_index))


async def sessions_by_id(
    db: Reader, scope: Scope, ids: list[str], attributes: frozenset[str] | None = None
) -> dict[str, Session]:
    """Given `attributes`, the sessions may lack all others."""
    columns, load = _narrow_sessions(attributes) if attributes else (SESSIONS.columns, SESSIONS.load)
    where = in_scope("sessions", scope).among("id", ids)
    records = await db.fetch(f"SELECT {columns} FROM sessions WHERE {where.sql}", *where.args)
    return {session.id: session for session in load(records)}


async def messages_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Message]:
    where = visible_messages(scope).among("messages.id", ids)
    records = await db.fetch(f"SELECT {MESSAGE_COLUMNS} FROM messages WHERE {where.sql}", *where.args)
    return {message.id: message for message in load_messages(records)}


async def queued_messages(db: Reader, scope: Scope, session_ids: list[str]) -> dict[str, list[Message]]:
    where = visible_messages(scope).among("messages.session_id", session_ids)
    records = await db.fetch(
        f"""SELECT {MESSAGE_COLUMNS} FROM messages WHERE {where.sql} AND messages.state = 'QUEUED'
            ORDER BY messages.created_at, messages.id""",
        *where.args,
    )
    return group_by(session_ids, load_messages(records), lambda message: message.session_id)


async def nearest_visible(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Message]:
    """For each id, that message or else its nearest ancestor that the caller may see."""
    where = in_scope("messages", scope).among("messages.id", ids)
    records = await db.fetch(
        f"""WITH RECURSIVE ancestors (start, id, parent_id, shown) AS (
                SELECT id, id, parent_id, {_shown(scope)} FROM messages WHERE {where.sql}
                UNION ALL
                SELECT start, messages.id, messages.parent_id, {_shown(scope)}
                FROM ancestors JOIN messages ON messages.tenant_id = $1 AND messages.id = ancestors.parent_id
                WHERE NOT shown
            )
            SELECT start, {MESSAGE_COLUMNS}
            FROM ancestors JOIN messages ON messages.tenant_id = $1 AND messages.id = ancestors.id WHERE shown""",
        *where.args,
    )
    messages = load_messages([record[1:] for record in records])
    return {record[0]: message for record, message in zip(records, messages, strict=True)}


async def sibling_ids(db: Reader, scope: Scope, forks: list[Fork]) -> dict[Fork, list[str]]:
    """The messages placed at each fork, the original first."""
    where = visible_messages(scope).also("session_id = fork.session AND sequence IS NOT NULL AND NOT in_subrun")
    count = len(where.args)
    # Two branches, because no index serves IS NOT DISTINCT FROM.
    records = await db.fetch(
        f"""SELECT ARRAY(
                SELECT id FROM (
                    SELECT id, sequence FROM messages WHERE {where.sql} AND parent_id = fork.parent
                    UNION ALL
                    SELECT id, sequence FROM messages WHERE {where.sql} AND parent_id IS NULL AND fork.parent IS NULL
                ) AS siblings ORDER BY sequence
            )
            FROM unnest(${count + 1}::uuid[], ${count + 2}::uuid[]) WITH ORDINALITY AS fork (session, parent, place)
            ORDER BY place""",
        *where.args,
        *zip(*forks, strict=True),
    )
    return {fork: record[0] for fork, record in zip(forks, records, strict=True)}
