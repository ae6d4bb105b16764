"""A prepared operation, and the bounded cache of them."""

import asyncio
from functools import cached_property
from hashlib import blake2b
from operator import itemgetter
from typing import Any, Literal

from cachetools import Cache, LRUCache
from graphql import (
    DocumentNode,
    FieldNode,
    GraphQLError,
    GraphQLSchema,
    OperationDefinitionNode,
    VariableNode,
    Visitor,
    get_operation_ast,
    get_variable_values,
    is_input_type,
    type_from_ast,
    visit,
)
from graphql.execution.collect_fields import collect_fields
from graphql.execution.values import VariableValues

from gql_plan import Bindings, Convert, Plan, Result, ResultTooLarge
from gql_server.base.config import MIB, Limits
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.scope import Scope
from gql_server.conversations.sessions.listing import messages_by_id, messages_without_call_data
from gql_server.conversations.sessions.messages import CALL_DATA
from gql_server.server.api.auditing import SessionReads
from gql_server.server.api.context import Context
from gql_server.server.api.execution.adapter import definition_of, is_built_in, is_plain_document
from gql_server.server.api.execution.cost import Cost
from gql_server.server.api.execution.documents import MAX_ERRORS, count_tokens, read_document
from gql_server.server.api.execution.errors import RequestErrors, log_bugs
from gql_server.server.api.execution.info import BuiltInInfo, Extras
from gql_server.server.api.execution.inputs import count_list_items

Key = tuple[str, str | None]

# Upper bounds, from tracemalloc, on what the text, the syntax tree and the compiled code keep alive.
_BYTES_PER_CHARACTER = 12
_BYTES_PER_TOKEN = 1_000
_BYTES_PER_FIELD = 3_000
# Variables with up to this many list items in all are converted on the event loop.
_SHORT_LISTS = 200
# A query may be costly if it can return more objects. It is if it reads more pages apart, or counts a search's matches.
_COSTLY_OBJECTS = 10_000
_COSTLY_PAGES = 25
_WITHOUT_CALL_DATA: dict[object, Any] = {messages_by_id: messages_without_call_data}


class Operation:
    def __init__(self, schema: GraphQLSchema, bindings: Bindings, limits: Limits, key: Key) -> None:
        query, name = self.key = key
        self.document = read_document(schema, query, limits)
        node = _choose(self.document, name)
        self.kind: Literal["query", "mutation", "subscription"] = node.operation.value
        self.plan = Plan(schema, self.document, node, bindings)
        self._limits = limits
        self.is_plain = is_plain_document(schema, self.document)
        self._may_read_calls = not self.is_plain or any(name in query for name in CALL_DATA)
        self.cost = Cost(self.plan)
        self.has_costly_reads = self.cost.pages > _COSTLY_PAGES or self.cost.counts_matches
        # Whether it has given anybody a large result.
        self.has_been_large = False
        self._variable_types = {
            variable.variable.name.value: type_
            for variable in node.variable_definitions or ()
            if is_input_type(type_ := type_from_ast(schema, variable.type))
        }
        self._document_bytes = _BYTES_PER_CHARACTER * len(query) + _BYTES_PER_TOKEN * count_tokens(self.document)

    @property
    def size_bytes(self) -> int:
        """Grows as executions reach selections that were not compiled yet."""
        return self._document_bytes + _BYTES_PER_FIELD * self.plan.size

    def has_long_lists(self, variables: dict[str, Any]) -> bool:
        room = _SHORT_LISTS
        for name, type_ in self._variable_types.items():
            if type(value := variables.get(name)) in (dict, list):
                room -= count_list_items(value, type_, room)
        return room < 0

    def may_be_costly(self, variables: VariableValues) -> bool:
        return self.has_costly_reads or self.cost.estimate(variables.coerced) > _COSTLY_OBJECTS

    def admit(self, variables: dict[str, Any]) -> VariableValues:
        """Coerces the variables, and checks what the operation costs with them."""
        limits = self._limits
        for name, type_ in self._variable_types.items():
            value = variables.get(name)
            if type(value) in (dict, list) and count_list_items(value, type_, limits.list_items) > limits.list_items:
                raise LimitExceeded(
                    f"${name} has more than {limits.list_items} list items (limits.list_items).", field=name
                )
        definitions = self.plan.operation.variable_definitions or ()
        values = get_variable_values(self.plan.schema, definitions, variables, MAX_ERRORS)
        if isinstance(values, list):
            raise RequestErrors.invalid(values)
        if (cost := self.cost.estimate(values.coerced)) > limits.query_cost:
            raise LimitExceeded(
                f"The query could return {cost} objects, more than {limits.query_cost} (limits.query_cost). "
                "Nested page sizes multiply: give a smaller `first` or `last`."
            )
        return values

    def info(self, context: Context, extras: Extras) -> BuiltInInfo:
        """Prepares a context for an execution."""
        if not (self._may_read_calls or extras.middleware):
            context.loaders.stand_ins = _WITHOUT_CALL_DATA
        return BuiltInInfo(context, extras)

    async def run(
        self,
        variables: VariableValues,
        context: Context,
        extras: Extras,
        event: Any = None,
        convert: Convert | None = None,
    ) -> Result:
        objects, characters = self._limits.query_cost, self._limits.response_characters
        if event is not None and (reads := context.loaders.session_reads):
            await reads.of_events([event])
        try:
            info = self.info(context, extras)
            result = await self.plan.execute(
                variables, info, event, max_items=objects, max_characters=characters, convert=convert
            )
        except asyncio.CancelledError:
            context.loaders.cancel()
            raise
        except ResultTooLarge as passed:
            context.loaders.cancel()
            limit = f"{characters} characters (limits.response_characters)"
            if passed.limit == "max_items":
                limit = f"{objects} list items (limits.query_cost)"
            error = LimitExceeded(f"The result holds more than {limit}. Select less, or ask for smaller pages.")
            result = Result(None, [GraphQLError(error.message, original_error=error)])
            result.items = objects
            return result
        if result.errors:
            log_bugs(result.errors)
        return result

    @cached_property
    def has_built_in_source(self) -> bool:
        """Whether a subscription's events come from the server's own stream, not from an app's."""
        plan = self.plan
        # A subscription's root takes no @skip or @include, so no variable bears on it.
        collected = collect_fields(plan.schema, plan.fragments, VariableValues({}, {}), plan.root_type, plan.operation)
        ((details, *_),) = collected.grouped_field_set.values()
        definition = definition_of(plan.root_type.fields[details.node.name.value])
        return definition is not None and is_built_in(definition)

    def audience(self, variables: VariableValues, scope: Scope, reads: SessionReads | None = None) -> str:
        """The same for all subscribers to whom an event must look the same, and who are on record as one."""
        used = [(name, variables.coerced[name]) for name in self._event_variables if name in variables.coerced]
        return blake2b(ascii((self.key, used, scope, reads and reads.reader)).encode(), digest_size=20).hexdigest()

    @cached_property
    def _event_variables(self) -> list[str]:
        """Those that shape an event. The root field's arguments, such as a cursor, only choose the events."""
        visitor = _VariablesBelowRoot()
        visit(self.document, visitor)
        return sorted(visitor.names)


class _VariablesBelowRoot(Visitor):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def enter_variable_definition(self, *_: Any) -> Any:
        return self.SKIP

    def enter_argument(self, _node: Any, _key: Any, _parent: Any, _path: Any, ancestors: list[Any]) -> Any:
        owner, definition = ancestors[-1], ancestors[2]
        is_outermost = isinstance(owner, FieldNode) and not any(isinstance(node, FieldNode) for node in ancestors[:-1])
        is_on_root = (
            isinstance(definition, OperationDefinitionNode) or definition.type_condition.name.value == "Subscription"
        )
        return self.SKIP if is_outermost and is_on_root else None

    def enter_variable(self, node: VariableNode, *_: Any) -> None:
        self.names.add(node.name.value)


def _choose(document: DocumentNode, name: str | None) -> OperationDefinitionNode:
    if node := get_operation_ast(document, name):
        return node
    if name is None:
        raise BadInput("The document holds several operations. Name one in operationName.", field="operationName")
    raise BadInput(f"The document holds no operation named {name!r}.", field="operationName")


class OperationCache:
    """Drops the least recently used, to stay within both bounds."""

    def __init__(self, max_count: int = 1_000, max_bytes: int = 64 * MIB) -> None:
        # Each counts as at least this much, which bounds their number.
        self._least_bytes = max_bytes // max_count
        self._operations = LRUCache[Key, tuple[Operation, int]](max_bytes, itemgetter(1))

    def __len__(self) -> int:
        return len(self._operations)

    def get(self, key: Key) -> Operation | None:
        return self._operations.get(key, (None, 0))[0]

    def peek(self, key: Key) -> Operation | None:
        """Looks an operation up without changing the order of use, so another thread may call it."""
        try:
            return Cache.__getitem__(self._operations, key)[0]
        except KeyError:
            return None

    def keep(self, operation: Operation) -> None:
        """Adds an operation, or takes note that it has grown."""
        size = max(operation.size_bytes, self._least_bytes)
        if size > self._operations.maxsize:
            self._operations.pop(operation.key, None)
        elif self._operations.get(operation.key, (None, 0))[1] != size:
            self._operations[operation.key] = operation, size
