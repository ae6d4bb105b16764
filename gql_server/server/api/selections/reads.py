"""What a resolver returns in place of a row or a page, so that the way to read it can depend on what is selected."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import orjson

from gql_plan import Deferred, Execution, Field, Finished, ObjectShape, Place
from gql_server.base.scope import Scope
from gql_server.server.api.context import Context
from gql_server.server.api.selections.compiler import GAP, READ, Compiler, NotStored, Statement, trait_of
from gql_server.server.api.selections.traits import Paged
from gql_server.storage.db import paging
from gql_server.storage.db.cursors import list_tag
from gql_server.storage.db.database import Reader
from gql_server.storage.db.json_text import ITEM
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.paging import Listing, Page, Window

Row = TypeVar("Row")
Value = TypeVar("Value")

# The id of a row or of a page's parent, and the tag of that page's cursors.
_Key = tuple[str | None, str | None]
_UUID_CHARACTERS = 36
# As much of a statement counts as one field towards the size of its plan.
_CHARACTERS_PER_FIELD = 500


class _Read(Deferred, Generic[Value]):
    """To await it gives whole rows. A plan starts it instead, and gets JSON where it can."""

    __slots__ = ()
    context: Context

    def __await__(self) -> Generator[Any, None, Value]:
        return self.whole().__await__()

    def whole(self) -> Awaitable[Value]:
        raise NotImplementedError

    def _statement(
        self,
        execution: Execution,
        field: Field,
        pages: "dict[Field, PageRead[Any]]",
        compile: Callable[[Compiler], Statement],
    ) -> Statement | None:
        """Finds or makes the statement for this selection, role and kind of arguments."""
        scope, is_audited, plan = self.context.scope, self.context.loaders.session_reads is not None, field.variant.plan
        key = (scope.is_admin, scope.is_staff, is_audited, *[page.form() for page in pages.values()])
        statement: Statement | None = field.kept.get(key)
        if statement is None and key not in field.kept and plan.size < plan.max_size:
            windows = {field: (page.listing, page.window) for field, page in pages.items()}
            try:
                statement = compile(Compiler(execution, scope, is_audited, windows))
                plan.size += len(statement.for_one) // _CHARACTERS_PER_FIELD
            except NotStored:
                pass
            plan.size += 1
            field.kept[key] = statement
        return statement

    async def _json(
        self, execution: Execution, place: Place, statement: Statement, key: _Key, pages: "list[PageRead[Any]]"
    ) -> Finished | Value | None:
        """None if the row is not found."""
        context = self.context
        reads, scope = context.loaders.session_reads, context.scope
        # In the order of the compiler's `TENANT` to `TAG`.
        parameters: tuple[Hashable, ...] = (scope.tenant, scope.subject, reads and reads.reader.own, *key)
        for page in pages:
            parameters += (*page.parameters(), None if page is self else page.tag())
        if place[0][0] is None and len(place[3].field.variant.root_fields) == 1:  # nothing could join its batch
            text = await context.db.fetchval(statement.for_one, *[parameters[index] for index in statement.used])
        else:
            shared = (*parameters[:3], None, None, *parameters[5:])
            rows = max((page.window.size for page in pages), default=1)
            text = await context.loaders.get(_read_json, key, statement, shared, rows)
        if text is None:
            return None
        # Near the limit, the resolvers count exactly. They leave the keys out.
        if text and len(text) <= execution.characters_left and (finished := await self._finish(statement, text)):
            return finished
        return await self.whole()

    async def _finish(self, statement: Statement, text: str) -> Finished | None:
        """Takes the marks out, and reads the rows for the gaps. None if one of those was deleted meanwhile."""
        loaders = self.context.loaders
        if loaders.session_reads:
            first, *others = text.split(READ)
            await loaders.session_reads.of_sessions({other[:_UUID_CHARACTERS] for other in others})
            text = "".join([first, *(other[_UUID_CHARACTERS:] for other in others)])
        json = text.replace(ITEM, "")
        items = len(text) - len(json)
        if GAP not in json:
            return Finished(orjson.Fragment(json), len(json), items)

        pieces, wanted = json.split(GAP), defaultdict[str, list[str]](list)
        for piece in pieces[1:]:
            number, _, id = piece[1 : piece.index('"', 1)].partition(":")
            wanted[number].append(id)
        gaps = {number: statement.gaps[int(number)] for number in wanted}
        sources: dict[str, Any] = {}
        for number, ids in wanted.items():
            rows = await loaders.each(gaps[number].lookup, ids)
            if len(rows) < len(ids):
                return None
            sources |= {f"{number}:{row.id}": row for row in rows}
        return Finished(orjson.loads("".join(pieces)), len(json), items, [gap.path for gap in gaps.values()], sources)


@dataclass(slots=True)
class PageRead(_Read[Page[Row]]):
    context: Context
    listing: Listing[Row]
    window: Window
    parent: str

    def whole(self) -> Awaitable[Page[Row]]:
        return self.context.loaders.get(paging.read_pages, self.parent, self.listing, self.window)

    def start(self, execution: Execution, place: Place) -> Awaitable[Any]:
        field, order = place[3].field, self.listing.order
        if (
            order.lookup
            and execution.context.extras.takes_json
            and (statement := self._statement(execution, field, {field: self}, lambda compiler: compiler.page(field)))
        ):
            key = self.parent or None, self.tag()
            return self._json(execution, place, statement, key, [self])
        return self.whole()

    def tag(self) -> str:
        return list_tag(self.listing.order.name, self.parent)

    def form(self) -> Hashable:
        """What decides the text of its SQL."""
        listing, window = self.listing, self.window
        return listing.order, listing.where.sql, listing.search, window.backward, not window.after, not window.before

    def parameters(self) -> tuple[Hashable, ...]:
        return paging.PageSql.parameters(self.listing, self.window)


class _Parent(NamedTuple):
    """Stands in for a row that has not been read yet."""

    id: str


@dataclass(slots=True)
class RowRead(_Read[Row | None]):
    """The row with this id, if the caller may see it."""

    context: Context
    lookup: Lookup[Row]
    id: str

    def whole(self) -> Awaitable[Row | None]:
        return self.context.loaders.find(self.lookup, self.id)

    def start(self, execution: Execution, place: Place) -> Awaitable[Any]:
        field = place[3].field
        if not execution.context.extras.takes_json or (pages := self._pages(execution, place)) is None:
            return self.whole()
        statement = self._statement(execution, field, pages, lambda compiler: compiler.lookup(field, self.lookup))
        if not statement:
            return self.whole()
        return self._json(execution, place, statement, (self.id, None), list(pages.values()))

    def _pages(self, execution: Execution, place: Place) -> dict[Field, PageRead[Any]] | None:
        """Has the row's connections check their arguments. None if one fails, which it must do in its own place."""
        shape = place[3]
        if (fields := shape.field.kept.get(Paged)) is None:
            if not isinstance(shape, ObjectShape) or (selected := shape.kept_fields(execution)) is None:
                return None
            fields = shape.field.kept[Paged] = [field for field in selected if isinstance(trait_of(field), Paged)]
        try:
            return {field: field.resolve(execution, _Parent(self.id), place) for field in fields}
        except Exception:
            return None


async def _read_json(
    db: Reader, _: Scope, keys: list[_Key], statement: Statement, shared: tuple[Any, ...], rows_each: int
) -> dict[_Key, str | None]:
    texts = []
    for some in paging.in_statements(keys, rows_each):
        sql, own = (statement.for_many, zip(*some, strict=True)) if len(some) > 1 else (statement.for_one, some[0])
        parameters = (*shared[:3], *own, *shared[5:])
        texts += [text for (text,) in await db.fetch(sql, *[parameters[index] for index in statement.used])]
    return dict(zip(keys, texts, strict=True))
