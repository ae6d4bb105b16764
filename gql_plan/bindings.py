"""Shortcuts past a schema library's wrappers. A field without a binding is resolved as graphql-core does it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from graphql import FieldNode

from gql_plan.info import ResolveInfo

Supplied = Literal["source", "context"]


@dataclass(frozen=True, slots=True)
class Attribute:
    """The field is this attribute of its source."""

    name: str


@dataclass(frozen=True, slots=True)
class Call:
    """The field is `function(*positional, **keywords, **convert(arguments))`.

    On a subscription's root field the call opens the stream, and each event is the field's value.
    """

    function: Callable[..., Any]
    positional: tuple[Supplied, ...] = ()
    keywords: Mapping[str, Supplied] = field(default_factory=dict)
    # Runs at most once per execution, however many objects the field is resolved on.
    convert: Callable[[dict[str, Any]], dict[str, Any]] = dict


@dataclass(frozen=True, slots=True)
class Resolver:
    """The field is `function(source, info, **convert(arguments))`, as with a resolver of graphql-core.

    On a subscription's root field the source is an event, and the field's own `subscribe` opens the stream.
    """

    function: Callable[..., Any]
    convert: Callable[[dict[str, Any]], dict[str, Any]] = dict


Binding = Attribute | Call | Resolver


def has_custom_directive(node: FieldNode) -> bool:
    return any(directive.name.value not in ("skip", "include") for directive in node.directives or ())


@dataclass(frozen=True, slots=True)
class Bindings:
    # By type name and field name.
    fields: Mapping[tuple[str, str], Binding] = field(default_factory=dict)
    # By scalar name: a class whose instances the caller's JSON encoder writes just as the scalar would.
    encodable: Mapping[str, type] = field(default_factory=dict)
    # In place of `fields`, where the document puts a directive other than `@skip` and `@include` on the field.
    directed: Mapping[tuple[str, str], Binding] = field(default_factory=dict)
    # What resolvers get as `info`.
    info_class: type[ResolveInfo] = ResolveInfo
