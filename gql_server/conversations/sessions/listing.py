"""Reads of sessions and messages, as a caller may see them."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Literal

import orjson

from gql_server.base.scope import Scope
from gql_server.base.search_terms import query_spellings
from gql_server.base.values import Json
from gql_server.catalog.reports.labels import LabelCount
from gql_server.catalog.reports.sums import Selection
from gql_server.conversations.sessions.messages import COLUMNS_WITHOUT_CALL_DATA, MESSAGE_COLUMNS, load_messages
from gql_server.conversations.sessions.rows import MESSAGES, SESSIONS, Message, Rating, Role, Session, SessionStatus
from gql_server.conversations.sessions.visibility import message_condition
from gql_server.storage.db.cursors import SortKey, by_id, by_number, by_time
from gql_server.storage.db.database import Reader
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.paging import Listing, Order, Search, group_by
from gql_server.storage.db.where import TENANT_WIDE, Where, in_scope, in_scope_by_key, unweighed

# A session, and the parent that siblings in it share.
BranchPoint = tuple[str, str | None]


def _shown(scope: Scope) -> str:
    return f"NOT messages.deleted AND {message_condition(scope)}"


def visible_messages(scope: Scope) -> Where:
    return in_scope_by_key("messages", scope).also(_shown(scope))


sessions_by_id = Lookup(SESSIONS, partial(in_scope, "sessions"), "id")
messages_by_id = Lookup(MESSAGES, visible_messages, "session_id", MESSAGE_COLUMNS, load_messages)
# A follower reads a streaming reply again at each of its steps.
messages_without_call_data = replace(messages_by_id, columns=COLUMNS_WITHOUT_CALL_DATA)


def _session_order(name: str, column: str, *, descending: bool) -> Order[Session]:
    keys = by_time(column), by_id("id")
    return Order(name, "sessions", SESSIONS.columns, SESSIONS.load, keys, descending, lookup=sessions_by_id)


def _message_order(name: str, *keys: SortKey, parent: str | None = None) -> Order[Message]:
    return Order(name, "messages", MESSAGE_COLUMNS, load_messages, keys, parent=parent, lookup=messages_by_id)


_SESSION_ORDERS = {
    "CREATED": _session_order("sessions by created_at", "created_at", descending=True),
    "ACTIVITY": _session_order("sessions by active_at", "active_at", descending=True),
    "WAITING": _session_order("sessions by wait", "needs_staff_since", descending=False),
}
_NEEDS_STAFF = "needs_staff_since IS NOT NULL"
_HAS_LABEL = """id IN (SELECT session_id FROM session_labels WHERE tenant_id = $1 AND name = {} AND value = {}
AND agent_id = {} AND version = coalesce({}, version) AND day BETWEEN {} AND {})"""
_IS_COUNTED = """test_kind IS NULL
AND ({1}::integer IS NULL OR (counted_under -> {0}::text ->> 'version')::integer = {1})
AND ((counted_under -> {0}::text ->> 'at')::timestamptz AT TIME ZONE 'UTC')::date BETWEEN {2} AND {3}"""
_MESSAGES_BY_AGE = _message_order("messages", by_time("messages.placed_at"), by_id("messages.id"))
_TRANSCRIPT = _message_order("transcript", by_number("messages.sequence"), parent="messages.session_id")
# As in the index messages_search.
_INDEXED_TERMS = "(search_terms || ARRAY['tenant ' || tenant_id, 'owner ' || owner])"
# `@>` compares each term with each of a message's, so the terms after these many are looked up by hashing.
_COMPARED_TERMS = 16
_AND_HAS_TERMS = " AND NOT EXISTS (SELECT unnest({}::text[]) EXCEPT SELECT unnest(search_terms))"
# As in the index messages_by_channel, in place of TENANT_WIDE.
_CHANNEL_WIDE = "placed_at > '-infinity'"
_SESSION_STATUS = "(SELECT status FROM sessions WHERE sessions.tenant_id = $1 AND sessions.id = messages.session_id)"
# The latest place in the list of any message that was made before a time. Only one that was queued lies much later.
_PLACED_BY = """messages.placed_at <= greatest({0}::timestamptz + interval '1 second', (
    SELECT placed_at FROM messages WHERE tenant_id = $1 AND placed_at - created_at > interval '1 second'
    AND placed_at > {0} AND created_at < {0} ORDER BY placed_at DESC LIMIT 1
))"""


@dataclass(frozen=True, kw_only=True)
class SessionFilter:
    """What a list of sessions is narrowed by. None turns a filter off."""

    agent_id: str | None = None
    status: SessionStatus | None = None
    title: str | None = None
    owner: str | None = None
    archived: bool | None = None
    taken_over: bool | None = None
    needs_staff: bool | None = None
    # An empty one stands for nobody.
    assignee: str | None = None
    metadata: dict[str, Json] | None = None
    active_after: datetime | None = None
    label: LabelCount | None = None
    counted_in: Selection | None = None


def list_sessions(
    scope: Scope, order: Literal["CREATED", "ACTIVITY", "WAITING"], wanted: SessionFilter
) -> Listing[Session]:
    where = (
        in_scope("sessions", scope)
        .given("owner = {}", wanted.owner)
        .given("{} = ANY (agent_ids)", wanted.agent_id)
        .given("status = {}", wanted.status)
        .given("strpos(lower(title), lower({})) > 0", (wanted.title or "").strip() or None)
    )
    if order == "WAITING":
        where = where.also(_NEEDS_STAFF)
    elif not (wanted.archived and scope.owner is None and wanted.owner is None):  # which has indexes of its own
        where = where.also(TENANT_WIDE)
    if wanted.archived is not None:  # in the text, so that the planner knows how rare it is
        where = where.also("archived" if wanted.archived else "NOT archived")
    if label := wanted.label:
        where = where.also(_HAS_LABEL, label.name, label.value, *label.selection[1:])
    if wanted.counted_in:
        where = where.also(_IS_COUNTED, *wanted.counted_in[1:])
    if wanted.taken_over is False:
        where = where.also("NOT taken_over")
    if wanted.needs_staff is False:
        where = where.also("needs_staff_since IS NULL")
    if wanted.assignee == "":
        where = where.also("assignee IS NULL")

    # Conditions whose index is not in the list's order, the most telling first.
    searches = []
    if wanted.metadata:
        where, contains = where.aside("metadata @> {}::text::jsonb", orjson.dumps(wanted.metadata).decode())
        searches.append(Search(contains, f"metadata <> '{{}}' AND {contains}"))
    if wanted.needs_staff and order != "WAITING":
        searches.append(Search(_NEEDS_STAFF, f"tenant_id = $1 AND {_NEEDS_STAFF}"))
    if wanted.assignee:
        where, assigned = where.aside("assignee = {}", wanted.assignee)
        searches.append(Search(assigned, f"tenant_id = $1 AND {assigned}"))
    if wanted.taken_over:
        searches.append(Search("taken_over", "tenant_id = $1 AND taken_over"))
    if wanted.active_after and order == "CREATED" and scope.owner is None and wanted.owner is None:
        where, active = where.aside("active_at > {}", wanted.active_after)
        searches.append(Search(active, f"tenant_id = $1 AND {TENANT_WIDE} AND {active}"))
    else:
        where = where.given("active_at > {}", wanted.active_after)
    for other in searches[1:]:
        where = where.also(other.of_a_row)
    return Listing(_SESSION_ORDERS[order], where, searches[0] if searches else None)


def list_transcript(scope: Scope, after_sequence: int | None) -> Listing[Message]:
    """Lists the selected branch of one session, which the caller names when it asks for a page."""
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
    staff_rating: Rating | None = None,
    created_after: datetime | None = None,
    created_before: datetime | None = None,
    session_status: SessionStatus | None = None,
) -> Listing[Message]:
    """Lists the messages that pass the filters. With `in_session`, the listing's parent is a session."""
    if in_session:
        order, where = _TRANSCRIPT, visible_messages(scope)
    else:
        order, where = _MESSAGES_BY_AGE, in_scope("messages", scope).also(_shown(scope))
        if channel is not None and scope.owner is None:
            where = where.also(f"messages.channel = {{}} AND {_CHANNEL_WIDE}", channel)
        else:
            where = where.also(TENANT_WIDE)
        where = where.given("messages.placed_at > {}", created_after).given(_PLACED_BY, created_before)
    where = where.given(unweighed("messages.created_at > {}"), created_after)
    where = where.given(unweighed("messages.created_at < {}"), created_before)
    where = where.given(unweighed(f"{_SESSION_STATUS} = {{}}"), session_status)
    # A bad reply is often regenerated, and must still be found by its rating.
    where = where.given("messages.rating = {}", rating).given("messages.staff_rating = {}", staff_rating)
    if not (rating or staff_rating):
        where = where.also("messages.selected")
    for column, value in (("agent_id", agent_id), ("channel", channel), ("role", role)):
        where = where.given(unweighed(f"messages.{column} = {{}}"), value)
    if search is None:
        return Listing(order, where)
    if not all(spellings := query_spellings(search)):
        return Listing(order, where.also("false"))
    holders = "'tenant ' || $1" if scope.owner is None else "'tenant ' || $1, 'owner ' || $2"
    of_a_row, by_index = [], []
    for spelling in map(tuple, spellings):
        where, wanted = where.aside("{}::text[]", spelling[:_COMPARED_TERMS])
        has_rest = ""
        if rest := spelling[_COMPARED_TERMS:]:
            where, has_rest = where.aside(_AND_HAS_TERMS, rest)
        of_a_row.append(f"messages.search_terms @> {wanted}{has_rest}")
        by_index.append(f"{_INDEXED_TERMS} @> ({wanted} || ARRAY[{holders}]){has_rest}")
    indexed = f"search_terms IS NOT NULL AND ({' OR '.join(by_index)})"
    return Listing(order, where, Search(f"({' OR '.join(of_a_row)})", indexed, is_selective=not in_session))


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


def _placed_in(scope: Scope, session: str) -> Where:
    where = visible_messages(scope)
    return Where(f"{where.sql} AND session_id = {session} AND sequence IS NOT NULL AND NOT in_subrun", where.args)


def count_of_alternatives(scope: Scope, condition: str) -> str:
    """In SQL, how many others among a message's `sibling_ids` meet the condition. `{id}` is a column of the message."""
    siblings = f"SELECT count(*) FROM messages WHERE {_placed_in(scope, '{session_id}').written_out()} AND {condition}"
    return f"""CASE WHEN {{sequence}} IS NULL OR {{in_subrun}} THEN 0
        WHEN {{parent_id}} IS NULL THEN ({siblings} AND parent_id IS NULL)
        ELSE ({siblings} AND parent_id = {{parent_id}}) END"""


async def sibling_ids(db: Reader, scope: Scope, points: list[BranchPoint]) -> dict[BranchPoint, list[str]]:
    """The messages placed at each branch point, the original first."""
    where = _placed_in(scope, "point.session")
    count = len(where.args)
    # Two branches, because no index serves IS NOT DISTINCT FROM.
    records = await db.fetch(
        f"""SELECT ARRAY(
                SELECT id FROM (
                    SELECT id, sequence FROM messages WHERE {where.sql} AND parent_id = point.parent
                    UNION ALL
                    SELECT id, sequence FROM messages WHERE {where.sql} AND parent_id IS NULL AND point.parent IS NULL
                ) AS siblings ORDER BY sequence
            )
            FROM unnest(${count + 1}::uuid[], ${count + 2}::uuid[]) WITH ORDINALITY AS point (session, parent, place)
            ORDER BY place""",
        *where.args,
        *zip(*points, strict=True),
    )
    return {point: record[0] for point, record in zip(points, records, strict=True)}
