"""Keyset pages in both directions. One statement reads the same page of any number of parents."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.pacing import batches
from gql_server.base.scope import Scope
from gql_server.storage.db.cursors import SortKey, by_id, by_time, cursor_sql, list_tag, make_cursors, read_cursor
from gql_server.storage.db.database import Reader, Record
from gql_server.storage.db.json_text import Token
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.tables import Table
from gql_server.storage.db.where import Where

Row = TypeVar("Row")
Key = TypeVar("Key")
Position = tuple[Hashable, ...]

DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 500
# Other callers wait while a statement's rows are loaded. This many take 20 pages of 50.
_ROWS_PER_STATEMENT = 1_000
# How many rows a search reads in order, for each one that it wants, before it turns to its own index.
_NEAR_ROWS_PER_MATCH = 100
# How many it reads to see whether matches come that often.
_SAMPLED_ROWS = 400


@dataclass(frozen=True, eq=False)
class Order(Generic[Row]):
    """Rows of one kind in one total order."""

    name: str
    source: str
    columns: str
    load: Callable[[list[Any]], list[Row]]
    keys: tuple[SortKey, ...]
    descending: bool = False
    # The column that holds the parent's id, for a list that belongs to a session or a run.
    parent: str | None = None
    # Set if Postgres may write the JSON of its pages.
    lookup: Lookup[Row] | None = None

    def load_without_keys(self, records: list[Any]) -> list[Row]:
        width = -len(self.keys)
        return self.load([record[:width] for record in records])


def by_age(name: str, table: Table[Row], **options: Any) -> Order[Row]:
    """Orders a table's rows by when they were made. `options` are fields of `Order`."""
    return Order(name, table.name, table.columns, table.load, (by_time("created_at"), by_id("id")), **options)


class Search(NamedTuple):
    """A further condition of a listing, whose arguments are those of its `where`."""

    of_a_row: str
    # The same for the listing's rows, as an index that knows no order serves it.
    by_index: str
    # Whether that index finds few rows outside the listing, so that it is the quicker way to a rare match.
    is_selective: bool = False


@dataclass(frozen=True, slots=True)
class Listing(Generic[Row]):
    order: Order[Row]
    where: Where
    search: Search | None = None


class Window(NamedTuple):
    size: int
    backward: bool = False
    after: Position | None = None
    before: Position | None = None

    @property
    def start(self) -> Position | None:
        """Where it begins, in the direction of travel."""
        return self.before if self.backward else self.after


@dataclass(slots=True)
class Page(Generic[Row]):
    listing: Listing[Row]
    window: Window
    parent: str
    rows: list[Row]
    records: list[Record]
    # The window holds more rows in the direction of travel.
    has_more: bool

    def cursors(self, which: slice = slice(None)) -> list[str]:
        order = self.listing.order
        return make_cursors(list_tag(order.name, self.parent), order.keys, self.records[which])


def page_size(size: int | None, field: str) -> int:
    if size is None:
        return DEFAULT_PAGE_SIZE
    if size < 0:
        raise BadInput(f"{field} can't be negative.", field=field)
    if size > MAX_PAGE_SIZE:
        raise LimitExceeded(f"A page holds at most {MAX_PAGE_SIZE}. Lower {field}, and go on by cursor.", field=field)
    return size


def open_window(
    order: Order[Any], parent: str, first: int | None, after: str | None, last: int | None, before: str | None
) -> Window:
    if first is not None and last is not None:
        raise BadInput("Give first or last, not both.", field="last")
    backward = last is not None or (first is None and after is None and before is not None)
    tag = list_tag(order.name, parent)
    return Window(
        page_size(last, "last") if backward else page_size(first, "first"),
        backward,
        None if after is None else read_cursor(tag, order.keys, after, "after"),
        None if before is None else read_cursor(tag, order.keys, before, "before"),
    )


def in_statements(parents: list[Key], rows_each: int) -> Iterable[list[Key]]:
    """Deals parents out to statements."""
    return batches(parents, _ROWS_PER_STATEMENT // max(rows_each, 1))


async def read_pages(
    db: Reader, _: Scope, parents: list[str], listing: Listing[Row], window: Window
) -> dict[str, Page[Row]]:
    """A list without a parent has the one parent ""."""
    order, where = listing.order, _within(listing, window)
    statement = partial(_first_rows, listing, columns=order.columns, count=window.size + 1, backward=window.backward)
    pages = {}
    for some in in_statements(parents, window.size):
        for parent, all_records in (await _per_parent(db, order, where, some, statement)).items():
            records = all_records[: window.size]
            if window.backward:
                records.reverse()
            rows = order.load_without_keys(records)
            pages[parent] = Page(listing, window, parent, rows, records, len(all_records) > window.size)
    return pages


async def read_behind(
    db: Reader, _: Scope, parents: list[str], listing: Listing[Any], start: Position, backward: bool
) -> dict[str, bool]:
    """Whether there are rows that a page from `start` has left behind, its own row included."""
    where = _beyond(listing.where, listing.order, start, backward=not backward, inclusive=True)
    found = await _per_parent(
        db, listing.order, where, parents, lambda where: _first_rows(listing, where, "1", 1, backward=not backward)
    )
    return {parent: bool(records) for parent, records in found.items()}


async def read_counts(db: Reader, _: Scope, parents: list[str], listing: Listing[Any]) -> dict[str, int]:
    found = await _per_parent(db, listing.order, listing.where, parents, partial(_count, listing))
    return {parent: records[0][0] for parent, records in found.items()}


class PageSql:
    """A page as part of a larger statement, which aggregates over its `rows`."""

    @staticmethod
    def parameters(listing: Listing[Any], window: Window) -> tuple[Hashable, ...]:
        return *listing.where.args, window.size, *(window.after or ()), *(window.before or ())

    def __init__(self, listing: Listing[Any], window: Window, parent: str, names: Iterator[str]) -> None:
        """Takes a name from `names` for each of the `parameters`, and keeps none of their values."""

        def named(values: Sequence[Hashable] | None) -> tuple[str, ...]:
            return tuple(next(names) for _ in values or ())

        self.order = order = listing.order
        where = Where(listing.where.sql, named(listing.where.args))
        self._listing = replace(listing, where=where.also(f"{order.parent} = {{}}", parent) if order.parent else where)
        self._size = f"{next(names)}::integer"
        self._window = Window(0, window.backward, named(window.after), named(window.before))
        self._keys = [f"key_{index}" for index in range(len(order.keys))]
        # Leaves out the row that only shows that there are more.
        self.is_within = f"nth <= {self._size}"

    def rows(self, columns: list[str]) -> str:
        """Selects the page's rows in the list's order, and one more if there is one."""
        listing, backward = self._listing, self._window.backward
        where, count = _within(listing, self._window), f"({self._size} + 1)"
        found = _first_rows(listing, where, ", ".join(columns), count, backward=backward).written_out()
        return f"SELECT *, row_number() OVER () AS nth FROM ({found}) found{' ORDER BY nth DESC' if backward else ''}"

    def cursor(self, tag: str) -> Token:
        return Token(cursor_sql(tag, self.order.keys, self._keys))

    def summary(self, tag: str) -> dict[str, str]:
        """Gives aggregates and subqueries for what a connection tells of its page."""
        listing, backward, within = self._listing, self._window.backward, f"FILTER (WHERE {self.is_within})"
        ahead, behind = f"count(*) > {self._size}", "false"
        if start := self._window.start:
            where = _beyond(listing.where, self.order, start, backward=not backward, inclusive=True)
            behind = f"EXISTS ({_first_rows(listing, where, '1', '1', backward=not backward).written_out()})"

        def cursor_at(place: str) -> Token:
            values = [f"(array_agg({key}) {within})[{place}]" for key in self._keys]
            return Token(cursor_sql(tag, self.order.keys, values))

        return {
            "has_next_page": behind if backward else ahead,
            "has_previous_page": ahead if backward else behind,
            "start_cursor": cursor_at("1"),
            "end_cursor": cursor_at(f"count(*) {within}"),
            "total_count": _count(listing, listing.where).written_out(),
        }


def _count(listing: Listing[Any], where: Where) -> Where:
    order, search = listing.order, listing.search
    if search and not order.parent:
        return Where(f"SELECT count(*) FROM {_found(order, search)} WHERE {where.sql}", where.args)
    matches = search.of_a_row if search else "true"
    return Where(f"SELECT count(*) FROM {order.source} WHERE {where.sql} AND {matches}", where.args)


def _within(listing: Listing[Any], window: Window) -> Where:
    where = listing.where
    if window.after:
        where = _beyond(where, listing.order, window.after, backward=False)
    if window.before:
        where = _beyond(where, listing.order, window.before, backward=True)
    return where


async def _per_parent(
    db: Reader, order: Order[Any], where: Where, parents: list[str], statement: Callable[[Where], Where]
) -> dict[str, list[Any]]:
    if len(parents) == 1:
        sql, args = statement(where.also(f"{order.parent} = {{}}", parents[0]) if order.parent else where)
        return {parents[0]: await db.fetch(sql, *args)}
    sql, args = statement(where.also(f"{order.parent} = parent.id"))
    records = await db.fetch(
        f"SELECT parent.id, found.* FROM unnest(${len(args) + 1}::uuid[]) AS parent (id), LATERAL ({sql}) AS found",
        *args,
        parents,
    )
    found: dict[str, list[Any]] = {parent: [] for parent in parents}
    for record in records:
        found[record[0]].append(record[1:])
    return found


def _beyond(where: Where, order: Order[Any], start: Position, *, backward: bool, inclusive: bool = False) -> Where:
    sign = "<" if backward != order.descending else ">"
    keys = ", ".join(key.sql for key in order.keys)
    values = ", ".join(f"{{{index}}}::{key.sql_type}" for index, key in enumerate(order.keys))
    condition = f"({keys}) {sign}{'=' if inclusive else ''} ({values})"
    if " JOIN " in order.source:
        # No index serves a comparison across tables, so bound the leading key by itself too.
        condition += f" AND {order.keys[0].sql} {sign}= {{0}}::{order.keys[0].sql_type}"
    return where.also(condition, *start)


def _found(order: Order[Any], search: Search) -> str:
    """The rows that the search's own index finds. OFFSET 0 keeps the planner from taking another."""
    return f"(SELECT ctid AS row_id, * FROM {order.source} WHERE {search.by_index} OFFSET 0) AS {order.source}"


def _first_rows(listing: Listing[Any], where: Where, columns: str, count: int | str, *, backward: bool) -> Where:
    """The statement for the first `count` rows, as the columns followed by the sort keys."""
    order = listing.order
    direction = " DESC" if backward != order.descending else ""
    keys = ", ".join(f"{key.sql} AS key_{index}" for index, key in enumerate(order.keys))
    in_order = "ORDER BY " + ", ".join(f"key_{index}{direction}" for index in range(len(order.keys)))
    # A limit that the planner can't see makes it walk the index. Shown one, it would sort the whole of a list that
    # it expects to be short, which is slow for the one long session among many short ones.
    limit = f"(SELECT ${len(where.args) + 1}::integer)"
    rows = f"FROM {order.source} WHERE {where.sql}"

    if listing.search:
        # The planner can't tell a rare word from a common one reliably, and a wrong guess reads the whole list. So
        # the rows nearby are tried first, which a common word or a short list settles; only then is the search's
        # own index asked. Postgres reads `nearby` only as far as it is used.
        reach = depth = f"{limit} * {_NEAR_ROWS_PER_MATCH}"
        if listing.search.is_selective:
            enough = _SAMPLED_ROWS // _NEAR_ROWS_PER_MATCH
            sampled = (
                f"SELECT FROM (SELECT * FROM nearby LIMIT {_SAMPLED_ROWS}) sample WHERE matches OFFSET {enough - 1}"
            )
            depth = f"CASE WHEN EXISTS ({sampled}) THEN {reach} ELSE least({_SAMPLED_ROWS}, {reach}) END"
        rows = f"""FROM {order.source} WHERE ctid = ANY (ARRAY(
            WITH nearby AS MATERIALIZED (
                SELECT ctid AS row_id, {listing.search.of_a_row} AS matches, {keys} {rows} {in_order} LIMIT {reach}
            ), depth AS MATERIALIZED (
                SELECT {depth} AS rows
            ), near AS MATERIALIZED (
                SELECT row_id FROM (SELECT * FROM nearby LIMIT (TABLE depth)) tried WHERE matches LIMIT {limit}
            ), far AS MATERIALIZED (
                SELECT row_id, {keys} FROM {_found(order, listing.search)} WHERE {where.sql}
                AND CASE WHEN (SELECT count(*) FROM near) < {limit}
                    THEN EXISTS (SELECT FROM nearby OFFSET (TABLE depth) - 1) END
            )
            SELECT row_id FROM near UNION (SELECT row_id FROM far {in_order} LIMIT {limit})
        ))"""

    # The outer limit keeps the estimated cost under the point where Postgres stops to compile the statement.
    sql = f"SELECT * FROM (SELECT {columns}, {keys} {rows} {in_order} LIMIT {limit}) AS page LIMIT {MAX_PAGE_SIZE + 1}"
    return Where(sql, (*where.args, count))


def group_by(keys: Sequence[Key], rows: list[Row], key_of: Callable[[Row], Any]) -> dict[Key, list[Row]]:
    """Groups rows by their parent, for the short lists that need no pages."""
    groups: dict[Key, list[Row]] = {key: [] for key in keys}
    for row in rows:
        groups[key_of(row)].append(row)
    return groups
