"""Decides how a plan resolves each field of a Strawberry schema.

A built-in field is bound straight to its function, past the wrappers that Strawberry puts around each call, and a field
without a resolver to its attribute. Any other field, and any that an extension or a directive touches, goes through
Strawberry's own resolver.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Any

import strawberry
from graphql import (
    DocumentNode,
    FieldNode,
    GraphQLError,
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
from strawberry.extensions import SchemaExtension
from strawberry.extensions.directives import DirectivesExtension
from strawberry.schema.name_converter import NameConverter
from strawberry.schema.schema_converter import GraphQLCoreConverter
from strawberry.types.arguments import convert_argument
from strawberry.types.field import StrawberryField

from gql_plan import Attribute, Binding, Bindings, Call, Resolver, Supplied, has_custom_directive
from gql_server.base.config import Limits
from gql_server.conversations.sessions.rows import Message
from gql_server.conversations.sessions.visibility import shown_messages
from gql_server.server.api.auditing import audit_mutation
from gql_server.server.api.context import Context
from gql_server.server.api.execution.errors import RequestErrors
from gql_server.server.api.execution.info import BuiltInInfo, StrawberryResolveInfo
from gql_server.server.api.execution.inputs import check_input
from gql_server.server.api.permissions import STAFF_FIELDS, AnyCaller, HasRole, IsAdmin, IsStaff, not_for_staff


def definition_of(field: GraphQLField) -> StrawberryField | None:
    """Gives Strawberry's definition of a field. None for a field of introspection."""
    return field.extensions.get(GraphQLCoreConverter.DEFINITION_BACKREF)


def extensions_of(schema: strawberry.Schema) -> list[SchemaExtension]:
    """Makes a request's schema extensions. Strawberry's for directives is left out: it would slow every field."""
    return [extension for extension in schema.get_extensions() if type(extension) is not DirectivesExtension]


def is_built_in(definition: StrawberryField) -> bool:
    return bool(definition.metadata and definition.metadata.get("built_in"))


def is_plain(definition: StrawberryField) -> bool:
    """Whether the field needs nothing of Strawberry's resolver. Plans check our own permission classes themselves."""
    permissions = definition.permission_classes
    return (
        type(definition) is StrawberryField
        and (definition.base_resolver is None or is_built_in(definition))
        and set(permissions) <= {AnyCaller, IsStaff, IsAdmin}
        # Strawberry adds one extension for all of a field's permission classes.
        and len(definition.extensions) == bool(permissions)
    )


def is_plain_document(schema: GraphQLSchema, document: DocumentNode) -> bool:
    """False if an app's own code may run, which can read anything about the caller."""
    types = TypeInfo(schema)
    plain = True

    class Checker(Visitor):
        def enter_field(self, node: FieldNode, *_: Any) -> None:
            nonlocal plain
            if (field := types.get_field_def()) and (definition := definition_of(field)):
                plain = plain and is_plain(definition) and not has_custom_directive(node)
            elif has_custom_directive(node):
                refusal = GraphQLError(f"{node.name.value} takes no directive but @skip and @include.", node)
                raise RequestErrors.invalid([refusal])

    visit(document, TypeInfoVisitor(types, Checker()))
    return plain


def bind_schema(schema: strawberry.Schema, limits: Limits) -> Bindings:
    has_middleware = any(extension._implements_resolve() for extension in extensions_of(schema))
    fields: dict[tuple[str, str], Binding] = {}
    directed: dict[tuple[str, str], Binding] = {}
    for type_ in schema._schema.type_map.values():
        for name, field in type_.fields.items() if isinstance(type_, GraphQLObjectType) else ():
            if not (definition := definition_of(field)):
                continue
            key = type_.name, name
            if has_middleware or not is_plain(definition):
                fields[key] = _through_strawberry(field, limits, directives=False)
            else:
                fields[key] = _bind(schema, field, definition, limits)
                for permission in definition.permission_classes:
                    if issubclass(permission, HasRole):
                        fields[key] = _wrapped(fields[key], partial(_if_permitted, permission, name))
            if schema.directives:
                directed[key] = _through_strawberry(field, limits, directives=True)
            if type_.name in STAFF_FIELDS:
                for bindings in (fields, directed) if schema.directives else (fields,):
                    bindings[key] = _at_root(bindings[key], type_.name, definition)
    # orjson writes a datetime as `isoformat` does, several times faster.
    return Bindings(fields, {"DateTime": datetime}, directed, StrawberryResolveInfo)


def _through_strawberry(field: GraphQLField, limits: Limits, *, directives: bool) -> Resolver:
    assert field.resolve is not None
    innermost: Callable[..., Any] = field.resolve
    is_apps_own = (definition := definition_of(field)) and not is_plain(definition)
    outermost = [DirectivesExtension()] if directives else []

    def resolve(source: Any, info: StrawberryResolveInfo, /, **arguments: Any) -> Any:
        if is_apps_own and isinstance(source, Message):
            (source,) = shown_messages(info.context.scope, [source])
        chain = innermost
        for extension in (*info.middleware, *outermost):
            chain = partial(extension.resolve, chain)
        return chain(source, info, **arguments)

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        for name, value in arguments.items():
            check_input(value, field.args[name].type, name, limits)
        return arguments

    return Resolver(resolve, check)


def _bind(
    schema: strawberry.Schema, field: GraphQLField, definition: StrawberryField, limits: Limits
) -> Attribute | Call:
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
        is_ready = is_leaf_type(get_named_type(argument.type)) and not definition.is_maybe
        declared[name] = (argument.type, definition.python_name, None if is_ready else definition.type)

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


# Stands around a field's resolver. It is given the field's arguments, and the call that resolves it.
_Around = Callable[[Context, dict[str, Any], Callable[[], Any]], Any]


def _wrapped(binding: Binding, around: _Around) -> Call | Resolver:
    if isinstance(binding, Resolver):

        def resolve(source: Any, info: StrawberryResolveInfo, /, **arguments: Any) -> Any:
            return around(info.context, arguments, partial(binding.function, source, info, **arguments))

        return Resolver(resolve, binding.convert)
    call = binding if isinstance(binding, Call) else Call(attrgetter(binding.name), ("source",))

    def function(info: BuiltInInfo, /, *args: Any, **arguments: Any) -> Any:
        return around(info.context, arguments, partial(call.function, *args, **arguments))

    return Call(function, ("context", *call.positional), call.keywords, call.convert)


def _if_permitted(
    permission: type[HasRole], name: str, context: Context, _: dict[str, Any], resolve: Callable[[], Any]
) -> Any:
    permission.check(context.scope, name)
    return resolve()


def _at_root(binding: Binding, root: str, definition: StrawberryField) -> Binding:
    """Adds what holds for all root fields, so that a new one can't forget it."""
    name = NameConverter().from_field(definition)  # without a subgraph's prefix

    def refuse_staff(context: Context, _: dict[str, Any], resolve: Callable[[], Any]) -> Any:
        if context.scope.is_staff:
            raise not_for_staff(name)
        return resolve()

    def audit(context: Context, arguments: dict[str, Any], resolve: Callable[[], Any]) -> Any:
        if context.caller.is_audited:
            return audit_mutation(context.db, context.caller, name, arguments, resolve)
        return resolve()

    if root == "Mutation":
        binding = _wrapped(binding, audit)
    if is_built_in(definition) and name not in STAFF_FIELDS[root] and IsAdmin not in definition.permission_classes:
        binding = _wrapped(binding, refuse_staff)
    return binding
