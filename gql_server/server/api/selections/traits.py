"""What a field can state of its value in SQL, beside its resolver. The two must agree, which a test checks.

In this SQL, `{title}` stands for that column of the field's row. A field without a resolver, whose attribute is a
column, need state nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gql_server.base.scope import Scope
from gql_server.storage.db.lookups import Lookup

# A function gets a scope with the reader's role, whose tenant and subject are parameters of the statement.
Sql = str | Callable[[Scope], str]


class InSql:
    """The base of these traits."""


@dataclass(frozen=True)
class Value(InSql):
    """A scalar, an enum or a list of strings. A row that does not meet `when` is left to the resolvers."""

    sql: Sql
    when: Sql = "true"


@dataclass(frozen=True)
class Nothing(InSql):
    """Null or an empty list, whatever is selected of it. A row that does not meet `when` is left to the resolvers."""

    when: Sql


@dataclass(frozen=True)
class Related(InSql):
    """The row whose id is in this column. If the reader is not shown that row, the resolvers decide."""

    lookup: Lookup[Any]
    column: str


@dataclass(frozen=True)
class Embedded(InSql):
    """An object with these attributes, or null unless it is `present`."""

    present: Sql
    columns: Mapping[str, str]


@dataclass(frozen=True)
class Children(InSql):
    """A short list of rows of an interface, whose column `kind` tells their type."""

    table: str
    # Which rows, and their order. Here `{id}` is a column of the parent.
    rows: Sql
    # The SQL of each attribute, as the reader is shown it. One that is missing here is left to the resolvers.
    columns: Callable[[Scope], Mapping[str, str]]
    # By the name of each type.
    kinds: Mapping[str, str]
    when: Sql = "true"
    # What each child must meet, or the parent is left to the resolvers.
    each: Sql = "true"


@dataclass(frozen=True)
class Paged(InSql):
    """A connection, whose resolver uses nothing of its row but the id."""


@dataclass(frozen=True)
class Itself(InSql):
    """Another object over the same row."""


@dataclass(frozen=True)
class PageItems(InSql):
    """The list of a page's rows or edges."""

    are_edges: bool


@dataclass(frozen=True)
class EdgeNode(InSql):
    """The row of an edge."""


def for_staff(column: str, otherwise: str = "NULL::text") -> Value:
    return Value(lambda scope: f"{{{column}}}" if scope.serves_customers else otherwise)


def for_admins(column: str, otherwise: str = "NULL::text") -> Value:
    return Value(lambda scope: f"{{{column}}}" if scope.is_admin else otherwise)
