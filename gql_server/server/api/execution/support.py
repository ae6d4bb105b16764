"""Refuses, at the start, what a Strawberry schema may hold but compiled plans cannot do."""

from inspect import isasyncgenfunction, iscoroutinefunction

import strawberry
from graphql import DirectiveLocation, GraphQLObjectType
from strawberry.extensions import DisableValidation, ParserCache, SchemaExtension, ValidationCache
from strawberry.permission import PermissionExtension
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from gql_server.base.errors import UnsupportedSchema
from gql_server.server.api.execution.adapter import definition_of, extensions_of


def check_support(schema: strawberry.Schema) -> None:
    if (
        schema.execution_context_class is not StrawberryGraphQLCoreExecutionContext
        or schema.config.enable_experimental_incremental_execution
        or schema.config.default_resolver is not getattr
        or schema.exception_handlers
    ):
        raise UnsupportedSchema("A custom executor or default resolver, exception handlers and @defer do not work.")
    for extension in extensions_of(schema):
        if not isinstance(extension, SchemaExtension):
            raise UnsupportedSchema(f"{type(extension).__name__} is no SchemaExtension. Take it out of `extensions`.")
        if isinstance(extension, DisableValidation | ParserCache | ValidationCache):
            raise UnsupportedSchema(
                f"Remove {type(extension).__name__}: the server validates each document once, and caches it."
            )
    for directive in schema.directives:
        if set(directive.locations) != {DirectiveLocation.FIELD}:
            raise UnsupportedSchema(f"The directive {directive.python_name} would run only on a FIELD. Allow no more.")
    core = schema._schema
    for type_ in core.type_map.values():
        for hook in ("resolve_type", "is_type_of"):
            if iscoroutinefunction(getattr(type_, hook, None)):
                raise UnsupportedSchema(f"{type_.name}.{hook} must not be async.")
        if isinstance(type_, GraphQLObjectType):
            is_root = type_ in (core.query_type, core.mutation_type, core.subscription_type)
            _check_fields(type_, is_root=is_root, streams=type_ is core.subscription_type)


def _check_fields(type_: GraphQLObjectType, *, is_root: bool, streams: bool) -> None:
    for name, field in type_.fields.items():
        if not (definition := definition_of(field)):
            continue
        guards = (extension for extension in definition.extensions if isinstance(extension, PermissionExtension))
        if is_root and not any(guard.permissions for guard in guards):
            raise UnsupportedSchema(
                f"{type_.name}.{name} must state who may use it, such as permission_classes=[AnyCaller] or [IsAdmin]."
            )
        if streams and not definition.is_subscription:
            raise UnsupportedSchema(f"Declare {type_.name}.{name} with strawberry.subscription.")
        resolver = definition.base_resolver
        if not streams and (definition.is_subscription or (resolver and isasyncgenfunction(resolver.wrapped_func))):
            raise UnsupportedSchema(f"{type_.name}.{name} is a stream, which only a field of Subscription can be.")
