"""Relay connections over `db.paging`."""

from collections.abc import Awaitable, Callable
from inspect import Parameter, signature
from itertools import repeat
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import strawberry

from gql_server.server.api.context import Info
from gql_server.server.api.selections.reads import PageRead
from gql_server.server.api.selections.traits import EdgeNode, Itself, PageItems, Value
from gql_server.server.api.types.common import itself
from gql_server.server.api.types.fields import about, field
from gql_server.storage.db import paging
from gql_server.storage.db.paging import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Listing, Page

Item = TypeVar("Item")
Row = TypeVar("Row")

First = Annotated[
    int | None, about(f"How many from the start: {DEFAULT_PAGE_SIZE} by default, at most {MAX_PAGE_SIZE}.")
]
After = Annotated[str | None, about("Only what follows this cursor.")]
Last = Annotated[int | None, about("How many from the end, in place of `first`. They still come in the list's order.")]
Before = Annotated[str | None, about("Only what precedes this cursor.")]


def connect(
    info: Info, listing: Listing[Row], first: First, after: After, last: Last, before: Before, *, parent: str = ""
) -> Awaitable[Page[Row]]:
    """Resolves a field of type `Connection[...]`."""
    window = paging.open_window(listing.order, parent, first, after, last, before)
    return PageRead(info.context, listing, window, parent)


def paged(listing_for: Callable[..., Listing[Row]]) -> Callable[..., Awaitable[Page[Row]]]:
    """Makes a resolver of a function that gives a listing, and adds the page's arguments. A `root` is its parent."""

    def resolve(
        first: First = None, after: After = None, last: Last = None, before: Before = None, **others: Any
    ) -> Awaitable[Page[Row]]:
        parent = others["root"].id if "root" in others else ""
        return connect(others["info"], listing_for(**others), first, after, last, before, parent=parent)

    own, (*added, _) = signature(listing_for), signature(resolve).parameters.values()
    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in (*own.parameters.values(), *added)]
    vars(resolve)["__signature__"] = own.replace(parameters=parameters)
    return resolve


def _has_more(page: Page[Any], info: Info, *, backward: bool) -> Awaitable[bool] | bool:
    window = page.window
    if backward == window.backward:
        return page.has_more
    if window.start is None:
        return False
    return info.context.loaders.get(paging.read_behind, page.parent, page.listing, window.start, window.backward)


def has_next_page(root: Page[Any], info: Info) -> Awaitable[bool] | bool:
    return _has_more(root, info, backward=False)


def has_previous_page(root: Page[Any], info: Info) -> Awaitable[bool] | bool:
    return _has_more(root, info, backward=True)


def start_cursor(root: Page[Any]) -> str | None:
    return root.cursors(slice(1))[0] if root.rows else None


def end_cursor(root: Page[Any]) -> str | None:
    return root.cursors(slice(-1, None))[0] if root.rows else None


@strawberry.type(description="Where a page lies in its list.")
class PageInfo:
    has_next_page: bool = field("Whether more follows this page.", has_next_page, Value("{has_next_page}"))
    has_previous_page: bool = field("Whether more precedes this page.", has_previous_page, Value("{has_previous_page}"))
    start_cursor: str | None = field(
        "Pass it as `before` for the previous page. Null if empty.", start_cursor, Value("{start_cursor}")
    )
    end_cursor: str | None = field(
        "Pass it as `after` for the next page. Null if empty.", end_cursor, Value("{end_cursor}")
    )


@strawberry.type(description="An item with its place in a list.")
class Edge(Generic[Item]):
    cursor: str = field("Its place, for `after` and `before` on the same list.")
    node: Item = field("The item.", None, EdgeNode())


class _EdgeRow(NamedTuple):
    cursor: str
    node: object


def edges(root: Page[Any]) -> list[_EdgeRow]:
    # Past the constructor, which is written in Python and would cost as much as filling the edge.
    return list(map(tuple.__new__, repeat(_EdgeRow), zip(root.cursors(), root.rows, strict=True)))


def total_count(root: Page[Any], info: Info) -> Awaitable[int]:
    return info.context.loaders.get(paging.read_counts, root.parent, root.listing)


@strawberry.type(description="One page of a list.")
class Connection(Generic[Item]):
    edges: list[Edge[Item]] = field("The page's items with their cursors.", edges, PageItems(are_edges=True))
    rows: list[Item] = field("The page's items.", None, PageItems(are_edges=False), name="nodes")
    page_info: PageInfo = field("Where the page lies in the list.", itself, Itself())
    total_count: int = field(
        "The length of the whole filtered list. It is counted only when selected.", total_count, Value("{total_count}")
    )
