"""The state of one execution: its errors, and the awaitables that still have to fill their places."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import CoroutineType, GeneratorType, MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from graphql import GraphQLError, Undefined, located_error
from graphql.execution.values import VariableValues
from graphql.pyutils import is_awaitable

if TYPE_CHECKING:
    from gql_plan.shapes import Field, Shape

# Where a value goes: (the place of the container, the container, the key in it, the value's shape). A container joins
# the result before it is filled, so that a late value or a late null needs nothing but its place.
Place = tuple[Any, Any, str | int, "Shape"]
Fill = Callable[["Execution", Any, Place], None]

# Classes seen to be neither null, awaitable nor an error. Generated code tests this set instead of all three.
PLAIN_CLASSES: set[type] = set()
# After completing this many list items, an execution lets the event loop's other tasks run. The first slice of a
# level is longer, because a pause splits the batches of loads.
_ITEMS_IN_FIRST_SLICE, _ITEMS_PER_SLICE = 1_000, 400
# A short request takes several turns of the loop. A pause of only one would make it wait for a slice in each.
_PAUSE_SECONDS = 0.001
# Compiling this many takes about ten milliseconds.
_FIELDS_TO_COMPILE = 100


class InvalidArguments(GraphQLError):
    """The request is at fault, not a resolver: a variable gave an argument or a directive a value it cannot take."""


class ResultTooLarge(BaseException):
    """Ends an execution. Not an Exception, so that it passes the handlers that turn those into field errors."""

    def __init__(self, limit: str) -> None:
        self.limit = limit


class Deferred:
    """A resolver's value whose work depends on what is selected of it."""

    __slots__ = ()

    def start(self, execution: "Execution", place: Place) -> Awaitable[Any]:
        """Gives the awaitable of an ordinary value, or of a `Finished`."""
        raise NotImplementedError


class Finished(NamedTuple):
    """A value that is complete already, such as JSON that a database wrote. It may have gaps, in place of objects."""

    data: Any
    # What it counts towards the limits.
    characters: int
    items: int
    # The fields that lead from the value to where its gaps may be.
    paths: Sequence[Sequence["Field"]] = ()
    # A gap is a string. This has the source of the object that each stands for.
    sources: Mapping[str, Any] = MappingProxyType({})


def path_of(place: Place) -> list[str | int]:
    path = []
    while place[0] is not None:
        path.append(place[2])
        place = place[0]
    return path[::-1]


class Execution:
    __slots__ = (
        "_nulled",
        "_pending",
        "arguments",
        "characters_left",
        "context",
        "errors",
        "fields_to_compile",
        "items_left",
        "root_value",
        "variables",
    )

    def __init__(
        self, variables: VariableValues, context: Any, root_value: Any, max_items: int, max_characters: int
    ) -> None:
        self.variables = variables
        self.context = context
        self.root_value = root_value
        self.items_left = max_items
        self.characters_left = max_characters
        self.fields_to_compile = _FIELDS_TO_COMPILE
        self.errors: list[GraphQLError] = []
        self.arguments: dict[Field, dict[str, Any]] = {}
        self._pending: list[tuple[Awaitable[Any], Place]] = []
        # Holds each place, so that its container's id is not given to another.
        self._nulled: dict[tuple[int, str | int], Place] = {}

    def complete(self, value: Any, place: Place) -> None:
        """Puts any resolved value in its place. Generated code does the common cases itself."""
        shape = place[3]
        try:
            if type(value) in PLAIN_CLASSES:
                shape.fill(self, value, place)
            elif type(value) is asyncio.Future:
                self._pending.append((value, place))
            elif value is None or value is Undefined:
                if not shape.nullable:
                    raise TypeError(f"Cannot return null for non-nullable field {shape.field.coordinate}.")
            elif type(value) is Finished:
                self._put(value, place)
            elif isinstance(value, Deferred):
                self._pending.append((value.start(self, place), place))
            elif is_awaitable(value):
                self._pending.append((value, place))
            elif isinstance(value, Exception):
                self.fail(value, place)
            else:
                if type(value) is not GeneratorType:  # some generators are awaitable
                    PLAIN_CLASSES.add(type(value))
                shape.fill(self, value, place)
        except Exception as error:
            self.fail(error, place)

    def _put(self, finished: Finished, place: Place) -> None:
        self.spend_characters(finished.characters)
        self.spend_items(finished.items)
        place[1][place[2]] = finished.data
        for gap in [gap for path in finished.paths for gap in place[3].gaps(place, path)]:
            source, gap[1][gap[2]] = finished.sources[gap[1][gap[2]]], None
            self.complete(source, gap)

    def fail(self, error: Exception, place: Place) -> None:
        """Records a field error, and nulls the nearest place that may be null."""
        if self._is_nulled(place):
            return
        self.errors.append(located_error(error, place[3].field.nodes, path_of(place)))
        while place[0] is not None and not place[3].nullable:
            place = place[0]
        place[1][place[2]] = None
        self._nulled[id(place[1]), place[2]] = place

    def spend_characters(self, count: int) -> None:
        self.characters_left -= count
        if self.characters_left < 0:
            raise ResultTooLarge("max_characters")

    def spend_items(self, count: int) -> None:
        self.items_left -= count
        if self.items_left < 0:
            raise ResultTooLarge("max_items")

    async def settle(self) -> None:
        """Awaits a whole level before it completes any of it, so that the next level's loads fall into one batch."""
        while self._pending:
            if len(self._pending) > 1:
                self._pending = [(asyncio.ensure_future(awaitable), place) for awaitable, place in self._pending]
            settled = []
            for awaitable, place in self._pending:
                try:
                    settled.append((await awaitable, place))
                except Exception as error:
                    settled.append((error, place))
            self._pending = []
            pause_at = self.items_left - _ITEMS_IN_FIRST_SLICE
            for value, place in settled:
                if self.items_left < pause_at:
                    await asyncio.sleep(_PAUSE_SECONDS)
                    pause_at = self.items_left - _ITEMS_PER_SLICE
                if not (self._nulled and self._is_nulled(place)):
                    self.complete(value, place)

    def abandon(self) -> None:
        """Stops whatever is still awaited."""
        for awaitable, _ in self._pending:
            if isinstance(awaitable, CoroutineType):
                awaitable.close()
            elif asyncio.isfuture(awaitable) and not awaitable.cancel() and not awaitable.cancelled():
                awaitable.exception()  # or asyncio logs it as never retrieved

    def _is_nulled(self, place: Place | None) -> bool:
        while place is not None:
            if (id(place[1]), place[2]) in self._nulled:
                return True
            place = place[0]
        return False
