"""A schema as an Apollo Federation 2 subgraph: its definitions under prefixed names, which the same engine runs."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import strawberry
from graphql import (
    DocumentNode,
    GraphQLInterfaceType,
    GraphQLScalarType,
    GraphQLUnionType,
    ObjectTypeDefinitionNode,
    parse,
    print_ast,
    specified_scalar_types,
)
from strawberry.directive import StrawberryDirective
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.name_converter import NameConverter
from strawberry.schema_directive import StrawberrySchemaDirective
from strawberry.types.base import StrawberryObjectDefinition, get_object_definition
from strawberry.types.field import StrawberryField
from strawberry.utils.str_converters import capitalize_first

from gql_server.server.api import schema as built_in
from gql_server.server.api.extended_schema import ExtendedSchema
from gql_server.server.api.types.common import Node
from gql_server.server.api.types.entities import ENTITY_READS, REPRESENTATION, Representation, entity_queries

_LINK = 'extend schema @link(url: "https://specs.apollo.dev/federation/v2.3", import: ["@key"])'
_KEY = '@key(fields: "id")'
_ROOTS = ("Query", "Mutation", "Subscription")
# The specification adds these to every subgraph, and its printed schema leaves them out.
_FEDERATION_TYPES = ("_Any", "_Entity", "_Service")
_FEDERATION_FIELDS = ("_entities", "_service")
_UNPREFIXED = {*_ROOTS, *_FEDERATION_TYPES, *specified_scalar_types}
# The first word of a name in PascalCase, or its first letter.
_FIRST_CAPITALS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]")


class _PrefixedNames(NameConverter):
    def __init__(self, prefix: str, root_fields: list[StrawberryField]) -> None:
        super().__init__()
        self._plain = built_in.schema.config.name_converter
        self._type_prefix = prefix
        self._field_prefix = _FIRST_CAPITALS.sub(lambda capitals: capitals[0].lower(), prefix, count=1)
        self._root_fields = set(map(id, root_fields))

    def from_type(self, type_: Any) -> str:
        name = self._plain.from_type(type_)
        if name in _UNPREFIXED or isinstance(type_, StrawberryDirective | StrawberrySchemaDirective):
            return name
        return self._type_prefix + name

    def from_field(self, field: StrawberryField) -> str:
        name = self._plain.from_field(field)
        return self._field_prefix + capitalize_first(name) if id(field) in self._root_fields else name


class Subgraph(ExtendedSchema):
    """`Session` is `ChatSession` here, and `sessions` is `chatSessions`, if the prefix is "Chat"."""

    def __init__(self, schema: strawberry.Schema, prefix: str) -> None:
        self._prefix = prefix
        added = dict(schema.added_fields) if isinstance(schema, ExtendedSchema) else {}
        roots = (
            get_object_definition(root, strict=True) for root in (schema.query, schema.mutation, schema.subscription)
        )
        names = _PrefixedNames(prefix, [field for root in roots for field in schema.get_fields(root)])
        federation = get_object_definition(entity_queries(prefix, lambda: self.sdl), strict=True)
        added[schema.query] = [*added.get(schema.query, ()), *federation.fields]
        super().__init__(
            added,
            types=schema.added_types if isinstance(schema, ExtendedSchema) else (),
            directives=schema.directives,
            extensions=schema.extensions,
            config=StrawberryConfig(name_converter=names, scalar_map={Representation: REPRESENTATION}),
        )
        self._prefix_the_rest()

    def _prefix_the_rest(self) -> None:
        """Strawberry asks the name converter neither for a scalar, nor about what a `resolve_type` returns."""
        types = self._schema.type_map
        for name, type_ in list(types.items()):
            if isinstance(type_, GraphQLScalarType) and name not in _UNPREFIXED:
                type_.name = self._prefix + name
                types[type_.name] = types.pop(name)
            elif isinstance(type_, GraphQLInterfaceType):
                definition = self.get_type_by_name(name)
                if isinstance(definition, StrawberryObjectDefinition) and definition.resolve_type:
                    type_.resolve_type = self._prefixed(definition.resolve_type)
            elif isinstance(type_, GraphQLUnionType) and name == "_Entity":
                type_.resolve_type = self._prefixed(Node.resolve_type)

    def _prefixed(self, resolve_type: Callable[..., Any]) -> Callable[..., str | None]:
        prefix = self._prefix
        return lambda *arguments: (name := resolve_type(*arguments)) and prefix + name

    @cached_property
    def sdl(self) -> str:
        """The schema as composition takes it."""
        entities = {self._prefix + name for name in ENTITY_READS}
        [keyed] = parse(f"type Keyed {_KEY}").definitions
        assert isinstance(keyed, ObjectTypeDefinitionNode)
        definitions = list(parse(_LINK).definitions)
        for node in parse(self.as_str(), no_location=True).definitions:
            name = node.name.value if hasattr(node, "name") else None
            if isinstance(node, ObjectTypeDefinitionNode) and name in _ROOTS:
                # A root type is the whole supergraph's, so its description is the host's to give.
                fields = tuple(field for field in node.fields or () if field.name.value not in _FEDERATION_FIELDS)
                definitions.append(replace(node, description=None, fields=fields))
            elif isinstance(node, ObjectTypeDefinitionNode) and name in entities:
                definitions.append(replace(node, directives=keyed.directives))
            elif name not in _FEDERATION_TYPES:
                definitions.append(node)
        return print_ast(DocumentNode(definitions=tuple(definitions)))
