"""Shortcuts past a schema library's wrappers. A field without a binding is resolved as graphql-core does it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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


Binding = Attribute | Call


@dataclass(frozen=True, slots=True)
class Bindings:
    # By type name and field name.
    fields: Mapping[tuple[str, str], Binding] = field(default_factory=dict)
    # By scalar name: a class whose instances the caller's JSON encoder writes just as the scalar would.
    encodable: Mapping[str, type] = field(default_factory=dict)
