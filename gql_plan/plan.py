"""An operation, and the code that has been compiled for it."""

import asyncio
import sys
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from functools import partial
from typing import Any, cast

from graphql import (
    DocumentNode,
    ExecutionResult,
    FragmentDefinitionNode,
    GraphQLError,
    GraphQLObjectType,
    GraphQLSchema,
    OperationDefinitionNode,
    OperationType,
    SelectionSetNode,
    VariableNode,
    default_field_resolver,
)
from graphql.execution.collect_fields import FragmentDetails, collect_fields, collect_subfields
from graphql.execution.values import VariableValues
from graphql.pyutils import is_awaitable

from gql_plan.bindings import Bindings, Call
from gql_plan.codegen import generate
from gql_plan.execution import Execution, Fill, InvalidArguments, Place
from gql_plan.shapes import Field, ObjectShape

# Calls a function that may take long, for example in a thread.
Convert = Callable[[Callable[[], Any]], Awaitable[Any]]

# After starting root fields for this long, an execution lets the event loop's other tasks run.
_SECONDS_PER_SLICE = 0.01


class Result(ExecutionResult):
    # The length of all the text in it.
    characters = 0
    # The length of all its lists.
    items = 0

    def __eq__(self, other: object) -> bool:
        """The inherited one would tell it from graphql-core's own result by its class."""
        return ExecutionResult(self.data, self.errors, self.extensions) == other


class Plan:
    """One operation of a validated document.

    A selection is compiled when an execution first reaches it, once for all the places that select the same nodes.
    That is slow, so an execution compiles only a few, and interprets the others.
    `size` counts what is kept, in selected fields. From `max_size` on, further selections are interpreted, so that
    neither fragments nor the combinations of `@skip` and `@include` can make a plan grow without bound.
    """

    def __init__(
        self,
        schema: GraphQLSchema,
        document: DocumentNode,
        operation: OperationDefinitionNode,
        bindings: Bindings | None = None,
        *,
        max_size: int = 2_000,
    ) -> None:
        root_type = schema.get_root_type(operation.operation)
        assert root_type is not None, "the document is validated"
        self.schema = schema
        self.operation = operation
        self.root_type: GraphQLObjectType = root_type
        self.bindings = bindings or Bindings()
        self.max_size = max_size
        self.size = 0
        fragments = [node for node in document.definitions if isinstance(node, FragmentDefinitionNode)]
        self.fragments = {fragment.name.value: FragmentDetails(fragment) for fragment in fragments}
        selection_sets = [operation.selection_set, *(fragment.selection_set for fragment in fragments)]
        self._switches = tuple({name for selections in selection_sets for name in _switches_in(selections)})
        self._variants: dict[tuple[bool | None, ...], Variant] = {}

    async def execute(
        self,
        variables: VariableValues,
        context: Any = None,
        root_value: Any = None,
        *,
        max_items: int = sys.maxsize,
        max_characters: int = sys.maxsize,
        convert: Convert | None = None,
    ) -> Result:
        """Runs a query or a mutation, or a subscription for the event `root_value`.

        Raises `ResultTooLarge` once all lists together pass `max_items`, or all text `max_characters`.
        Given `convert`, the arguments of root fields are made through it, before any of them runs.
        """
        try:
            fields = self._variant(variables).root_fields
        except InvalidArguments as error:
            return Result(None, [error])
        execution = Execution(variables, context, root_value, max_items, max_characters)
        failures = {}
        if convert:
            failures = {field: await convert(partial(_failure_of_arguments, field, execution)) for field in fields}
        data: dict[str, Any] = {}
        response: dict[str, Any] = {"data": data}
        root = cast(Place, (None, response, "data", None))
        kind, pause_at = self.operation.operation, time.monotonic() + _SECONDS_PER_SLICE
        try:
            for field in fields:
                if time.monotonic() > pause_at:
                    await asyncio.sleep(0)
                    pause_at = time.monotonic() + _SECONDS_PER_SLICE
                if kind is OperationType.SUBSCRIPTION and isinstance(field.binding, Call):
                    data[field.key] = None
                    execution.complete(root_value, (root, data, field.key, field.shape))
                elif failure := failures.get(field):
                    execution.fail(failure, (root, data, field.key, field.shape))
                else:
                    field.run(execution, root_value, data, root)
                if kind is OperationType.MUTATION:
                    await execution.settle()
                if response["data"] is None:
                    break
            await execution.settle()
        except BaseException:
            execution.abandon()
            raise
        result = Result(response["data"], execution.errors or None)
        result.characters = max_characters - execution.characters_left
        result.items = max_items - execution.items_left
        return result

    async def subscribe(self, variables: VariableValues, context: Any = None) -> AsyncIterable[Any]:
        """Opens a subscription's stream of events, or raises what its resolver raises."""
        (field,) = self._variant(variables).root_fields
        execution = Execution(variables, context, None, 0, 0)
        place = ((None, None, "data", None), None, field.key, field.shape)
        if not isinstance(field.binding, Call):
            subscribe = field.definition.subscribe or default_field_resolver
            events = subscribe(None, field.info(execution, place), **field.arguments(execution))
        else:
            events = field.resolve(execution, None, place)
        return cast(AsyncIterable[Any], await events if is_awaitable(events) else events)

    def _variant(self, variables: VariableValues) -> "Variant":
        switches = tuple(map(variables.coerced.get, self._switches))
        variant = self._variants.get(switches)
        if variant is None:
            variant = Variant(self, variables)
            if self.size < self.max_size:
                self.size += 1 + _size_of(variant.root_fields)
                self._variants[switches] = variant
        return variant


class Variant:
    """The plan for one setting of the variables that `@skip` and `@include` read."""

    def __init__(self, plan: Plan, variables: VariableValues) -> None:
        self.plan = plan
        self._selected: dict[tuple[object, ...], list[Field]] = {}
        self._compiled: dict[tuple[object, ...], Fill] = {}
        collect = partial(collect_fields, plan.schema, plan.fragments, variables, plan.root_type, plan.operation)
        self.root_fields = self._fields(plan.root_type, collect)

    def select(self, shape: ObjectShape, execution: Execution) -> tuple[list[Field], bool]:
        """Gives the fields that are selected of an object, and whether they are kept."""
        plan, details, key = self.plan, shape.field.details, _key_of(shape)
        if key not in self._selected:
            collect = partial(
                collect_subfields, plan.schema, plan.fragments, execution.variables, plan.operation, shape.type, details
            )
            fields = self._fields(shape.type, collect)
            if plan.size >= plan.max_size:
                return fields, False
            plan.size += 1 + _size_of(fields)
            self._selected[key] = fields
        return self._selected[key], True

    def compile(self, shape: ObjectShape, execution: Execution) -> Fill:
        if (key := _key_of(shape)) not in self._compiled:
            fields, is_kept = self.select(shape, execution)
            if not is_kept or execution.fields_to_compile <= 0:
                return partial(_interpret, fields)
            execution.fields_to_compile -= len(fields)
            self._compiled[key] = generate(fields)
        shape.compiled = self._compiled[key]
        return shape.compiled

    def _fields(self, parent: GraphQLObjectType, collect: partial[Any]) -> list[Field]:
        try:
            grouped = collect().grouped_field_set
        except GraphQLError as error:
            raise InvalidArguments(error.message, error.nodes) from None
        return [Field(self, parent, key, details) for key, details in grouped.items()]


def _key_of(shape: ObjectShape) -> tuple[object, ...]:
    return shape.type.name, *(id(detail.node) for detail in shape.field.details)


def _failure_of_arguments(field: Field, execution: Execution) -> Exception | None:
    """Otherwise the execution keeps them."""
    try:
        field.arguments(execution)
    except Exception as error:
        return error
    return None


def _interpret(fields: list[Field], execution: Execution, source: Any, place: Place) -> None:
    result: dict[str, Any] = {}
    place[1][place[2]] = result
    for field in fields:
        field.run(execution, source, result, place)


def _size_of(fields: list[Field]) -> int:
    return sum(len(field.nodes) for field in fields)


def _switches_in(selection_set: SelectionSetNode) -> Iterator[str]:
    for selection in selection_set.selections:
        for directive in selection.directives or ():
            if directive.name.value in ("skip", "include"):
                for argument in directive.arguments or ():
                    if isinstance(argument.value, VariableNode):
                        yield argument.value.name.value
        if nested := getattr(selection, "selection_set", None):
            yield from _switches_in(nested)
