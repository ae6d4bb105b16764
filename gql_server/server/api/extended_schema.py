"""The built-in schema with an app's own fields, types, directives and extensions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

import strawberry
from strawberry.directive import StrawberryDirective
from strawberry.extensions import SchemaExtension
from strawberry.types.base import StrawberryObjectDefinition, get_object_definition
from strawberry.types.field import StrawberryField

from gql_server.base.errors import UnsupportedSchema
from gql_server.server.api import schema as built_in
from gql_server.server.api.execution.adapter import definition_of
from gql_server.server.api.execution.support import check_support
from gql_server.server.api.types.agents import Agent
from gql_server.server.api.types.messages import Message
from gql_server.server.api.types.sessions import Session


class SchemaAdditions(TypedDict, total=False):
    # Each is a `strawberry.type`, whose fields join the built-in type.
    query: type
    mutation: type
    subscription: type
    session_fields: type
    message_fields: type
    agent_fields: type
    # As `strawberry.Schema` takes them.
    types: Iterable[type]
    directives: Iterable[StrawberryDirective[Any]]
    extensions: Iterable[type[SchemaExtension] | Callable[[], SchemaExtension]]


_EXTENDED_TYPES: dict[str, Any] = {
    "query": built_in.schema.query,
    "mutation": built_in.schema.mutation,
    "subscription": built_in.schema.subscription,
    "session_fields": Session,
    "message_fields": Message,
    "agent_fields": Agent,
}


def extend_schema(**additions: Unpack[SchemaAdditions]) -> strawberry.Schema:
    """The built-in types are not changed, so apps with different schemas can share a process."""
    if not additions:
        return built_in.schema
    for name in additions.keys() - SchemaAdditions.__annotations__.keys():
        raise TypeError(f"There is no argument {name}. A schema takes {', '.join(SchemaAdditions.__annotations__)}.")
    given: Mapping[str, Any] = additions
    schema = ExtendedSchema(
        {type_: _fields_to_add(type_, given[name], name) for name, type_ in _EXTENDED_TYPES.items() if given.get(name)},
        types=additions.get("types", ()),
        directives=additions.get("directives", ()),
        extensions=additions.get("extensions", ()),
    )
    check_support(schema)
    return schema


def _implementations() -> list[type]:
    """The built-in types that implement an interface. Some are the type of no field, so a schema must be told."""
    definitions = (type_.definition for type_ in built_in.schema.schema_converter.type_map.values())
    return [each.origin for each in definitions if isinstance(each, StrawberryObjectDefinition) and each.interfaces]


def _fields_to_add(extended: type, addition: type, argument: str) -> list[StrawberryField]:
    if not (definition := get_object_definition(addition)):
        raise UnsupportedSchema(f"`{argument}` must be a class that is decorated with @strawberry.type.")
    name_of = built_in.schema.config.name_converter.from_field
    taken = set(map(name_of, get_object_definition(extended, strict=True).fields))
    for field in definition.fields:
        coordinate = f"{extended.__name__}.{name_of(field)}"
        if name_of(field) in taken:
            raise UnsupportedSchema(f"{coordinate} is built in. Give your field another name.")
        if field.base_resolver is None:
            raise UnsupportedSchema(f"{coordinate} needs a resolver, because no {addition.__name__} is ever made.")
    return definition.fields


class ExtendedSchema(strawberry.Schema):
    def __init__(
        self, added_fields: Mapping[type, list[StrawberryField]], types: Iterable[type], **options: Any
    ) -> None:
        self.added_fields = added_fields
        self.added_types = tuple(types)
        base, all_types = built_in.schema, (*_implementations(), *self.added_types)
        options.setdefault("config", base.config)
        super().__init__(base.query, base.mutation, base.subscription, types=all_types, **options)

    def get_fields(self, type_definition: StrawberryObjectDefinition) -> list[StrawberryField]:
        return [*type_definition.fields, *self.added_fields.get(type_definition.origin, ())]

    def get_field_for_type(self, field_name: str, type_name: str) -> StrawberryField | None:
        field = getattr(self._schema.get_type(type_name), "fields", {}).get(field_name)
        return definition_of(field) if field else None
