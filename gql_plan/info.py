"""What a graphql-core resolver gets as `info`."""

from typing import Any

from graphql import (
    FieldNode,
    FragmentDefinitionNode,
    GraphQLObjectType,
    GraphQLOutputType,
    GraphQLSchema,
    OperationDefinitionNode,
)
from graphql.execution.values import VariableValues
from graphql.pyutils import Path, is_awaitable

from gql_plan.execution import Execution, Place


class ResolveInfo:
    """Reads like `GraphQLResolveInfo`, but works out only what is asked for."""

    __slots__ = ("_execution", "_field", "_place")
    is_awaitable = staticmethod(is_awaitable)

    def __init__(self, execution: Execution, place: Place) -> None:
        self._execution = execution
        self._place = place
        self._field = place[3].field

    @property
    def context(self) -> Any:
        return self._execution.context

    @property
    def root_value(self) -> Any:
        return self._execution.root_value

    @property
    def variable_values(self) -> VariableValues:
        return self._execution.variables

    @property
    def field_name(self) -> str:
        return self._field.name

    @property
    def field_nodes(self) -> list[FieldNode]:
        return self._field.nodes

    @property
    def return_type(self) -> GraphQLOutputType:
        return self._field.definition.type

    @property
    def parent_type(self) -> GraphQLObjectType:
        return self._field.parent

    @property
    def schema(self) -> GraphQLSchema:
        return self._field.variant.plan.schema

    @property
    def operation(self) -> OperationDefinitionNode:
        return self._field.variant.plan.operation

    @property
    def fragments(self) -> dict[str, FragmentDefinitionNode]:
        return {name: details.definition for name, details in self._field.variant.plan.fragments.items()}

    @property
    def path(self) -> Path:
        return _path(self._place)


def _path(place: Place) -> Path:
    parent, _, key, shape = place
    typename = shape.field.parent.name if isinstance(key, str) else None
    return Path(None if parent[0] is None else _path(parent), key, typename)
