"""Binds plans straight to the functions behind Strawberry's fields, past the wrappers it puts around each call."""

from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from typing import Any

import strawberry
from graphql import (
    DocumentNode,
    GraphQLField,
    GraphQLObjectType,
    GraphQLSchema,
    TypeInfo,
    TypeInfoVisitor,
    Visitor,
    get_named_type,
    is_leaf_type,
    visit,
)
from strawberry.schema.schema_converter import GraphQLCoreConverter
from strawberry.types.arguments import convert_argument
from strawberry.types.field import StrawberryField

from gql_plan import Attribute, Binding, Bindings, Call, Supplied
from gql_server.api.context import Context
from gql_server.api.execution.inputs import check_input
from gql_server.api.permissions import AnyCaller, IsAdmin, only_for_admins
from gql_server.config import Limits


class ResolverInfo:
    """Stands in for `strawberry.Info`, of which resolvers use only the context. One serves a whole execution."""

    __slots__ = ("context",)

    def __init__(self, context: Context) -> None:
        self.context = context


def definition_of(field: GraphQLField) -> StrawberryField | None:
    """None for a field of introspection."""
    return field.extensions.get(GraphQLCoreConverter.DEFINITION_BACKREF)


def attributes_read(schema: GraphQLSchema, document: DocumentNode) -> frozenset[str]:
    """Of any row: the name of each selected field, and what its resolver states as `metadata=reads(...)`."""
    types = TypeInfo(schema)
    attributes: set[str] = set()

    class Collector(Visitor):
        def enter_field(self, *_: Any) -> None:
            if (field := types.get_field_def()) and (definition := definition_of(field)):
                attributes.add(definition.python_name)
                attributes.update(definition.metadata.get("reads", ()) if definition.metadata else ())

    visit(document, TypeInfoVisitor(types, Collector()))
    return frozenset(attributes)


def bind_schema(schema: strawberry.Schema, limits: Limits) -> Bindings:
    if schema.extensions:
        raise TypeError("Plans do not run schema extensions.")
    core = schema._schema
    roots = (core.query_type, core.mutation_type, core.subscription_type)
    bindings: dict[tuple[str, str], Binding] = {}
    for type_ in core.type_map.values():
        if isinstance(type_, GraphQLObjectType):
            for name, field in type_.fields.items():
                if definition := definition_of(field):
                    binding = _bind(schema, field, definition, limits)
                    if type_ in roots and not definition.permission_classes:
                        raise TypeError(f"The root field {name} must state its permission_classes.")
                    if IsAdmin in definition.permission_classes:
                        binding = _for_admins(binding, name)
                    bindings[type_.name, name] = binding
    # orjson writes a datetime as `isoformat` does, several times faster.
    return Bindings(bindings, encodable={"DateTime": datetime})


def _bind(schema: strawberry.Schema, field: GraphQLField, definition: StrawberryField, limits: Limits) -> Binding:
    if len(definition.extensions) > bool(definition.permission_classes) or {*definition.permission_classes} - {
        AnyCaller,
        IsAdmin,
    }:
        raise TypeError(f"Plans do not run field extensions or permission classes, as {definition.python_name} has.")
    resolver = definition.base_resolver
    if resolver is None:
        return Attribute(definition.python_name)
    assert callable(resolver.wrapped_func)
    sources = (resolver.self_parameter, resolver.root_parameter, resolver.parent_parameter)
    keywords: dict[str, Supplied] = {parameter.name: "source" for parameter in sources if parameter}
    if resolver.info_parameter:
        keywords[resolver.info_parameter.name] = "context"
    positional: list[Supplied] = []
    for parameter in resolver.signature.parameters.values():
        if parameter.name not in keywords or parameter.kind is parameter.KEYWORD_ONLY:
            break
        positional.append(keywords.pop(parameter.name))
    return Call(resolver.wrapped_func, tuple(positional), keywords, _converter(schema, field, limits))


def _converter(
    schema: strawberry.Schema, field: GraphQLField, limits: Limits
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    scalars = schema.schema_converter.scalar_registry
    declared = {}
    for name, argument in field.args.items():
        definition = argument.extensions[GraphQLCoreConverter.DEFINITION_BACKREF]
        is_plain = is_leaf_type(get_named_type(argument.type)) and not definition.is_maybe
        declared[name] = (argument.type, definition.python_name, None if is_plain else definition.type)

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, value in arguments.items():
            graphql_type, python_name, python_type = declared[name]
            if value is not None:
                check_input(value, graphql_type, name, limits)
            if python_type is not None:
                value = convert_argument(value, python_type, scalars, schema.config)
            converted[python_name] = value
        return converted

    return convert


def _for_admins(binding: Binding, name: str) -> Call:
    call = binding if isinstance(binding, Call) else Call(attrgetter(binding.name), ("source",))

    def guarded(info: ResolverInfo, /, *args: Any, **arguments: Any) -> Any:
        if not info.context.scope.is_admin:
            raise only_for_admins(name)
        return call.function(*args, **arguments)

    return Call(guarded, ("context", *call.positional), call.keywords, call.convert)
