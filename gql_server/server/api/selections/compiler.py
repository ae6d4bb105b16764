"""Compiles a selection into one SQL expression that gives its JSON.

All that comes from a request reaches the statement as a parameter, but for the response's keys, which are quoted.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from graphql import GraphQLEnumType, GraphQLString
from strawberry.schema.schema_converter import GraphQLCoreConverter

from gql_plan import AbstractShape, Attribute, Call, Execution, Field, LeafShape, ListShape, ObjectShape, Shape
from gql_server.base.scope import Scope
from gql_server.server.api.execution.adapter import definition_of
from gql_server.server.api.selections import traits
from gql_server.server.api.selections.traits import InSql, Sql
from gql_server.storage.db import json_text
from gql_server.storage.db.json_text import Fixed, Pieces, Token, fixed, joined, only_if
from gql_server.storage.db.lookups import Lookup
from gql_server.storage.db.paging import Listing, PageSql, Window

# Before "NUMBER:ID", which stands in for a page's row that is left to the resolvers.
GAP = "\x01"
# Before the id of a session whose read goes on record.
READ = "\x02"
# The first parameters of each statement. Those of its pages follow.
TENANT, SUBJECT, OWN, KEY, TAG = "$1", "$2", "$3", "$4", "$5"

# Resolvers share a value among its aliases, where Postgres would copy it for each.
_MOST_REPEATS = 8
_MOST_FIELDS = 300
_LONGEST_JSON = 2 * 1024 * 1024
_PARAMETER = re.compile(r"\$(\d+)")


class NotStored(Exception):
    """The selection holds a field that only its resolver can give."""


class Gap(NamedTuple):
    """Where the rows of a page lie in the JSON, and how to read one whole."""

    path: tuple[Field, ...]
    lookup: Lookup[Any]


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """Gives NULL for a row that is not found, and an empty text if all is left to the resolvers."""

    for_one: str
    # Takes arrays in place of the key and the tag.
    for_many: str
    # Which of the parameters it uses, from 0.
    used: tuple[int, ...]
    gaps: list[Gap]


@dataclass(frozen=True)
class _Row:
    """What the fields of an object are made from."""

    # The SQL of each attribute.
    columns: Mapping[str, str]
    path: tuple[Field, ...] = ()
    # For a connection and its edges: the page, and its present row.
    page: PageSql | None = None
    item: "_Row | None" = None


def trait_of(field: Field) -> InSql | None:
    """None too if an extension, a directive or a permission class has a say in the field."""
    definition = definition_of(field.definition)
    if not definition or definition.permission_classes or not isinstance(field.binding, Attribute | Call):
        return None
    stated: InSql | None = definition.metadata.get("sql") if definition.metadata else None
    if not stated and isinstance(field.binding, Attribute):
        return traits.Value(f"{{{field.binding.name}}}")
    return stated


class Compiler:
    """Makes one statement. Raises `NotStored`."""

    def __init__(
        self, execution: Execution, scope: Scope, is_audited: bool, pages: Mapping[Field, tuple[Listing[Any], Window]]
    ) -> None:
        """Only the caller's role is kept. Each of the `pages` takes its parameters, and then the tag of its cursors."""
        self._execution = execution
        self._scope = Scope(TENANT, SUBJECT, is_admin=scope.is_admin, is_staff=scope.is_staff)
        self._is_audited = is_audited
        names = (f"${number}" for number in count(int(TAG[1:]) + 1))
        self._pages = {field: (PageSql(*page, KEY, names), next(names)) for field, page in pages.items()}
        self._aliases = (f"row_{number}" for number in count())
        self._selected = Counter[str]()
        self._gaps: list[Gap] = []

    def lookup(self, field: Field, lookup: Lookup[Any]) -> Statement:
        return self._statement(self._row_by_id(lookup, KEY, field.shape, ()))

    def page(self, field: Field) -> Statement:
        return self._statement(self._page(field, ()))

    def _statement(self, select: str) -> Statement:
        # OFFSET keeps Postgres from writing the JSON once more for its length.
        sql = (
            f"(SELECT CASE WHEN octet_length(json) < {_LONGEST_JSON} THEN json ELSE '' END"
            f" FROM ({select} OFFSET 0) written (json))"
        )
        used = sorted({int(KEY[1:]), int(TAG[1:]), *map(int, _PARAMETER.findall(sql))})
        names = {f"${number}": f"${place}" for place, number in enumerate(used, 1)}
        key, tag = names[KEY], names[TAG]

        def renamed(names: dict[str, str]) -> str:
            return _PARAMETER.sub(lambda found: names[found[0]], sql)

        # The condition gives the parameters their types, also where they have no other use.
        for_one = f"SELECT {renamed(names)} WHERE num_nulls({key}::uuid, {tag}::text) >= 0"
        for_many = (
            f"SELECT {renamed(names | {KEY: 'wanted.id', TAG: 'wanted.tag'})}"
            f" FROM unnest({key}::uuid[], {tag}::text[]) AS wanted (id, tag)"
        )
        return Statement(for_one, for_many, tuple(number - 1 for number in used), self._gaps)

    def _row_by_id(self, lookup: Lookup[Any], id: str, shape: Shape, path: tuple[Field, ...]) -> str:
        alias, table = next(self._aliases), lookup.table.name
        row = _Row(_columns(lookup, alias), path)
        json = joined([*self._mark_of_read(lookup, row), *self._object(shape, row)])
        where = lookup.visible(self._scope).also(f"{table}.id = {{}}", id)
        return f"SELECT {json} FROM (SELECT * FROM {table} WHERE {where.written_out()}) {alias}"

    def _page(self, field: Field, path: tuple[Field, ...]) -> str:
        (page, nested_tag), alias = self._pages[field], next(self._aliases)
        tag = nested_tag if path else TAG
        if not (lookup := page.order.lookup):
            raise NotStored
        item = _Row({**_columns(lookup, alias), "cursor": page.cursor(tag)})
        marks = [
            f"coalesce(string_agg({mark}, '') FILTER (WHERE {page.is_within}), '')"
            for mark in self._mark_of_read(lookup, item)
        ]
        json = joined([*marks, *self._object(field.shape, _Row(page.summary(tag), path, page, item))])
        columns = [f"{lookup.table.name}.{name}" for name in dict.fromkeys(re.findall(rf"\b{alias}\.(\w+)", json))]
        return f"SELECT {json} FROM ({page.rows(columns or ['1'])}) {alias} GROUP BY ()"

    def _mark_of_read(self, lookup: Lookup[Any], row: _Row) -> Pieces:
        if not (self._is_audited and lookup.session):
            return []
        owner, session = row.columns["owner"], row.columns[lookup.session]
        return [f"CASE WHEN {owner} = {OWN} THEN '' ELSE '{READ}' || {session} END"]

    def _object(self, shape: Shape, row: _Row) -> Pieces:
        if not isinstance(shape, ObjectShape) or (fields := shape.kept_fields(self._execution)) is None:
            raise NotStored
        pieces: Pieces = []
        conditions: list[str] = []
        for field in fields:
            pieces += [Fixed("," if pieces else ""), fixed(field.key), Fixed(":"), *self._field(field, row, conditions)]
        return only_if(conditions, [Fixed("{"), *pieces, Fixed("}")])

    def _field(self, field: Field, row: _Row, conditions: list[str]) -> Pieces:
        """Adds what the row must meet to `conditions`."""
        self._selected[field.coordinate] += 1
        if self._selected.total() > _MOST_FIELDS:
            raise NotStored
        if field.name == "__typename":
            return [fixed(field.parent.name)]
        if self._selected[field.coordinate] > _MOST_REPEATS:
            raise NotStored
        shape, path = field.shape, (*row.path, field)
        match trait_of(field):
            case traits.Value(sql, when):
                conditions.append(self._sql(when, row))
                return _value(shape, self._sql(sql, row))
            case traits.Nothing(when):
                conditions.append(self._sql(when, row))
                return [fixed(None if shape.nullable else [])]
            case traits.Related(lookup, column):
                id = self._sql(f"{{{column}}}", row)
                found = [f"({self._row_by_id(lookup, id, shape, path)})"]
                return json_text.null_if(f"{id} IS NULL", found) if shape.nullable else found
            case traits.Embedded(present, columns):
                inner = _Row({name: self._sql(sql, row) for name, sql in columns.items()}, path)
                return json_text.null_if(f"({self._sql(present, row)}) IS NOT TRUE", self._object(shape, inner))
            case traits.Children() as children if isinstance(shape, ListShape):
                conditions.append(self._sql(children.when, row))
                return self._children(children, shape.item, row)
            case traits.Paged() if field in self._pages and not row.path:
                return [f"({self._page(field, path)})"]
            case traits.Itself():
                return self._object(shape, _Row(row.columns, path))
            case traits.PageItems(are_edges) if row.page and row.item and isinstance(shape, ListShape):
                inner = _Row(row.item.columns, path, row.page)
                item = self._object(shape.item, inner) if are_edges else self._page_row(shape.item, inner)
                return json_text.of_rows(item, row.page.is_within)
            case traits.EdgeNode():
                return self._page_row(shape, _Row(row.columns, path, row.page))
        raise NotStored

    def _page_row(self, shape: Shape, row: _Row) -> Pieces:
        assert row.page
        lookup = row.page.order.lookup
        assert lookup
        self._gaps.append(Gap(row.path, lookup))
        gap = [Fixed(f'{GAP}"{len(self._gaps) - 1}:'), f"{row.columns['id']}::text", Fixed('"')]
        return [f"coalesce({joined(self._object(shape, _Row(row.columns, row.path)))}, {joined(gap)})"]

    def _children(self, children: traits.Children, shape: Shape, parent: _Row) -> Pieces:
        assert isinstance(shape, AbstractShape)
        row = _Row(children.columns(self._scope), parent.path)
        kinds = {}
        for member in shape.members.values():
            try:
                kinds[children.kinds[_declared_name(member)]] = self._object(member, row)
            except (NotStored, KeyError):  # only the parents that have such a child are left to the resolvers
                continue
        item = only_if([self._sql(children.each, row)], json_text.of_choice(row.columns["kind"], kinds))
        rows = f"SELECT * FROM {children.table} WHERE {self._sql(children.rows, parent)}"
        return json_text.of_few_rows(item, f"({rows}) {children.table}")

    def _sql(self, sql: Sql, row: _Row) -> str:
        text = sql(self._scope) if callable(sql) else sql
        try:
            return row.columns.get(text.removeprefix("{").removesuffix("}")) or text.format_map(row.columns)
        except KeyError:
            raise NotStored from None


def _declared_name(shape: Shape) -> str:
    """A schema may serve the type under another name."""
    name: str = shape.type.extensions.get(GraphQLCoreConverter.DEFINITION_BACKREF, shape.type).name
    return name


def _columns(lookup: Lookup[Any], alias: str) -> dict[str, str]:
    return {name: f"{alias}.{name}" for name in lookup.table.stored} | {"id": Token(f"{alias}.id")}


_SCALARS: dict[str, Callable[[str], Pieces]] = {
    "ID": json_text.of_string,
    "String": json_text.of_string,
    "Int": json_text.of_integer_or_boolean,
    "Boolean": json_text.of_integer_or_boolean,
    "Float": json_text.of_float,
    "DateTime": json_text.of_time,
}


def _value(shape: Shape, sql: str) -> Pieces:
    if isinstance(shape, ListShape) and shape.item.type is GraphQLString:
        json = json_text.of_strings(sql)
    elif not isinstance(shape, LeafShape):
        raise NotStored
    elif isinstance(shape.type, GraphQLEnumType):
        json = json_text.of_choice(sql, {member.value: [fixed(name)] for name, member in shape.type.values.items()})
    elif _declared_name(shape) == "JSON":
        json = json_text.of_jsonb(sql, nullable=shape.nullable)
    elif write := _SCALARS.get(_declared_name(shape)):
        json = write(sql)
    else:
        raise NotStored
    return json_text.null_if(f"({sql}) IS NULL", json) if shape.nullable else json
