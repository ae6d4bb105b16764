"""A selected field, and how a value of each kind of type is put in its place."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any, cast

from graphql import (
    BooleanValueNode,
    EnumValueNode,
    FieldNode,
    GraphQLAbstractType,
    GraphQLError,
    GraphQLLeafType,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLOutputType,
    GraphQLResolveInfo,
    IntValueNode,
    NullValueNode,
    StringValueNode,
    Undefined,
    default_field_resolver,
    default_type_resolver,
    get_argument_values,
    is_leaf_type,
)
from graphql.execution.collect_fields import FieldDetails
from graphql.pyutils import inspect, is_iterable

from gql_plan.bindings import Attribute, Call, Resolver, has_custom_directive
from gql_plan.execution import PLAIN_CLASSES, Execution, Fill, InvalidArguments, Place

if TYPE_CHECKING:
    from gql_plan.plan import Variant

_PLAIN_LITERALS = (BooleanValueNode, EnumValueNode, IntValueNode, NullValueNode, StringValueNode)
_IMMUTABLE = (str, int, float, Enum, NoneType)


class Field:
    """All the selections of one response key on one object type."""

    def __init__(self, variant: "Variant", parent: GraphQLObjectType, key: str, details: list[FieldDetails]) -> None:
        self.variant = variant
        self.parent = parent
        self.key = key
        self.details = details
        self.nodes: list[FieldNode] = [detail.node for detail in details]
        self.name = self.nodes[0].name.value
        self.coordinate = f"{parent.name}.{self.name}"
        definition = variant.plan.schema.get_field(parent, self.name)
        assert definition is not None, "the document is validated"
        self.definition = definition
        bindings, coordinate = variant.plan.bindings, (parent.name, self.name)
        self.binding = bindings.fields.get(coordinate)
        if has_custom_directive(self.nodes[0]):
            self.binding = bindings.directed.get(coordinate, self.binding)
        self.info = cast("Callable[[Execution, Place], GraphQLResolveInfo[Any]]", bindings.info_class)
        self.shape = _shape_of(self, definition.type)
        self._fixed_arguments: dict[str, Any] | None = None if definition.args else {}
        # For what a `Deferred` works out once. It adds to the plan's size itself.
        self.kept: dict[object, Any] = {}

    def arguments(self, execution: Execution) -> dict[str, Any]:
        if self._fixed_arguments is not None:
            return self._fixed_arguments
        arguments = execution.arguments.get(self)
        if arguments is None:
            try:
                arguments = get_argument_values(self.definition, self.nodes[0], execution.variables)
            except GraphQLError as error:
                raise InvalidArguments(error.message, error.nodes) from None
            except RecursionError:
                raise InvalidArguments("An argument is nested too deeply.", self.nodes[0]) from None
            if isinstance(self.binding, Call | Resolver):
                arguments = self.binding.convert(arguments)
            execution.arguments[self] = arguments
            # Executions share only what no variable decides and no resolver can change.
            if all(isinstance(node.value, _PLAIN_LITERALS) for node in self.nodes[0].arguments or ()) and all(
                isinstance(value, _IMMUTABLE) for value in arguments.values()
            ):
                self._fixed_arguments = arguments
        return arguments

    def resolve(self, execution: Execution, source: Any, place: Place) -> Any:
        binding = self.binding
        if binding is None:
            resolver = self.definition.resolve or default_field_resolver
            return resolver(source, self.info(execution, place), **self.arguments(execution))
        if isinstance(binding, Resolver):
            return binding.function(source, self.info(execution, place), **self.arguments(execution))
        if isinstance(binding, Attribute):
            return getattr(source, binding.name)
        supplied = {"source": source, "context": execution.context}
        keywords = {name: supplied[what] for name, what in binding.keywords.items()}
        return binding.function(*map(supplied.get, binding.positional), **keywords, **self.arguments(execution))

    def run(self, execution: Execution, source: Any, container: dict[str, Any], parent: Place) -> None:
        """What generated code does for a field, unspecialised."""
        place = (parent, container, self.key, self.shape)
        container[self.key] = None
        try:
            execution.complete(self.resolve(execution, source, place), place)
        except Exception as error:
            execution.fail(error, place)


class Shape:
    """One level of a field's type. `fill` takes a value that is neither null, awaitable nor an error."""

    def __init__(self, field: Field, type_: Any, nullable: bool) -> None:
        self.field = field
        self.type = type_
        self.nullable = nullable

    def fill(self, execution: Execution, value: Any, place: Place) -> None:
        raise NotImplementedError

    def gaps(self, place: Place, path: Sequence[Field]) -> Iterator[Place]:
        """Finds the gaps of a `Finished` that lie at the end of this path."""
        value = place[1][place[2]]
        if path:
            shape = path[0].shape
            yield from shape.gaps((place, value, path[0].key, shape), path[1:])
        elif type(value) is str:
            yield place


class LeafShape(Shape):
    type: GraphQLLeafType

    def fill(self, execution: Execution, value: Any, place: Place) -> None:
        coerced = self.type.coerce_output_value(value)
        if coerced is None or coerced is Undefined:
            raise TypeError(
                f"Expected `{inspect(self.type)}.coerce_output_value({inspect(value)})`"
                f" to return non-nullable value, returned: {inspect(coerced)}"
            )
        if isinstance(coerced, (str, dict, list)):
            execution.spend_characters(len(str(coerced)))
        place[1][place[2]] = coerced


class ObjectShape(Shape):
    type: GraphQLObjectType
    compiled: Fill | None = None

    def fill(self, execution: Execution, value: Any, place: Place) -> None:
        (self.compiled or self.field.variant.compile(self, execution))(execution, value, place)

    def kept_fields(self, execution: Execution) -> list[Field] | None:
        """The fields that are selected of it. None if the plan is too large to keep them."""
        fields, is_kept = self.field.variant.select(self, execution)
        return fields if is_kept else None


class AbstractShape(Shape):
    type: GraphQLAbstractType

    @cached_property
    def members(self) -> dict[str, ObjectShape]:
        possible = self.field.variant.plan.schema.get_possible_types(self.type)
        return {member.name: ObjectShape(self.field, member, self.nullable) for member in possible}

    def fill(self, execution: Execution, value: Any, place: Place) -> None:
        name = (self.type.resolve_type or default_type_resolver)(value, self.field.info(execution, place), self.type)
        member = self.members.get(name) if isinstance(name, str) else None
        if member is None:
            raise TypeError(f"{self.field.coordinate} resolved to {inspect(name)}, which is no kind of {self.type}.")
        (member.compiled or member.fill)(execution, value, place)


class ListShape(Shape):
    def __init__(self, field: Field, type_: GraphQLList[Any], nullable: bool) -> None:
        super().__init__(field, type_, nullable)
        self.item = _shape_of(field, type_.of_type)

    def fill(self, execution: Execution, value: Any, place: Place) -> None:
        if type(value) is not list:
            if not is_iterable(value):
                raise GraphQLError(f"Expected Iterable, but did not find one for field '{self.field.coordinate}'.")
            value = list(value)
        execution.spend_items(len(value))
        place[1][place[2]] = items = [None] * len(value)
        shape = self.item
        compiled = shape.compiled if isinstance(shape, ObjectShape) else None
        for index, item in enumerate(value):
            if compiled is not None and type(item) in PLAIN_CLASSES:
                compiled(execution, item, (place, items, index, shape))
            else:
                execution.complete(item, (place, items, index, shape))

    def gaps(self, place: Place, path: Sequence[Field]) -> Iterator[Place]:
        items = place[1][place[2]]
        for index in range(len(items)):
            yield from self.item.gaps((place, items, index, self.item), path)


def _shape_of(field: Field, type_: GraphQLOutputType) -> Shape:
    inner = type_.of_type if isinstance(type_, GraphQLNonNull) else type_
    nullable = inner is type_
    if isinstance(inner, GraphQLList):
        return ListShape(field, inner, nullable)
    if isinstance(inner, GraphQLObjectType):
        return ObjectShape(field, inner, nullable)
    return (LeafShape if is_leaf_type(inner) else AbstractShape)(field, inner, nullable)
