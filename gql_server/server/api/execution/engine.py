"""What the transports call."""

import copy
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import strawberry
from graphql.execution.values import VariableValues

from gql_plan import Convert, Result
from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, LimitExceeded
from gql_server.base.large_json import LARGE, dump_large
from gql_server.base.scope import Scope
from gql_server.server.api.context import Context
from gql_server.server.api.execution.adapter import bind_schema
from gql_server.server.api.execution.errors import RequestErrors, encode_result, response_of
from gql_server.server.api.execution.hooks import HookedSubscription, Hooks
from gql_server.server.api.execution.info import BuiltInInfo, Extras
from gql_server.server.api.execution.limiter import Limiter
from gql_server.server.api.execution.operation import Key, Operation, OperationCache
from gql_server.server.api.execution.subscription import Subscription
from gql_server.server.api.execution.support import check_support

# An async iterator of JSON results, which must be closed.
Results = Subscription | HookedSubscription

Answer = TypeVar("Answer")

_NO_EXTRAS = Extras()
_AT_ONCE = nullcontext()
# A result with more of either is large.
_MANY_ITEMS, _MANY_CHARACTERS = 5_000, 4 * LARGE
# Their work is pure Python, which shares the interpreter with the event loop. More threads would crowd it out.
_READER, _CONVERTER = ThreadPoolExecutor(1, "documents"), ThreadPoolExecutor(1, "variables")


class Engine:
    """Prepares and executes GraphQL operations. Each method raises `RequestErrors` and nothing else."""

    def __init__(self, schema: strawberry.Schema, limits: Limits) -> None:
        check_support(schema)
        self._schema = schema
        self._limits = limits
        self._bindings = bind_schema(schema, limits)
        self.cache = OperationCache()
        # Subscriptions keep their operations alive, whatever the cache drops.
        self._subscribed: defaultdict[Scope, Counter[Operation]] = defaultdict(Counter)
        self._reading, self._converting, self._running = Limiter(limits), Limiter(limits), Limiter(limits)

    def for_schema(self, schema: strawberry.Schema) -> "Engine":
        """An engine for a subgraph of this one's schema. A caller's allowances cover both."""
        engine = copy.copy(self)
        engine._schema, engine._bindings, engine.cache = schema, bind_schema(schema, self._limits), OperationCache()
        return engine

    def end_waits(self) -> None:
        for limiter in (self._reading, self._converting, self._running):
            limiter.close()

    async def prepare(self, query: str, operation_name: str | None = None, scope: Scope | None = None) -> Operation:
        """Reads a new document off the event loop. Callers take turns, so that one's many delay no other's long."""
        key = (query, operation_name)
        if not (operation := self.cache.get(key)):
            operation = await self._reading.in_thread(_READER, scope, partial(self._read, key))
            operation = self.cache.get(key) or operation  # another request's, made meanwhile
            self.cache.keep(operation)
        return operation

    def _read(self, key: Key) -> Operation:
        try:
            return self.cache.peek(key) or Operation(self._schema._schema, self._bindings, self._limits, key)
        except Exception as error:
            raise RequestErrors.of(error) from None

    async def execute(
        self,
        operation: Operation,
        variables: dict[str, Any] | None,
        context: Context,
        request_extensions: dict[str, Any] | None = None,
    ) -> bytes:
        """The whole JSON response to a query or a mutation."""
        try:
            if operation.kind == "subscription":
                raise BadInput("A subscription needs a WebSocket, or an Accept header of text/event-stream.")
            if not self._schema.extensions:
                return await self._run(operation, context, Extras(request_extensions), _encoded, variables)
            hooks = Hooks(self._schema, operation, variables, context, request_extensions)
            return await hooks.execute(partial(self._run, operation, context, hooks.extras, _as_it_is))
        except Exception as error:
            raise RequestErrors.of(error) from None
        finally:
            self.cache.keep(operation)

    async def _run(
        self,
        operation: Operation,
        context: Context,
        extras: Extras,
        finish: Callable[[Result], Awaitable[Answer]],
        variables: dict[str, Any] | None,
    ) -> Answer:
        """Executes within the caller's limit. Only large work is timed, so a slow database delays no other user."""
        scope, running = context.scope, self._running
        values, convert = await self._admit(operation, variables, scope)
        # An admin's queries are not limited, because an app's backend works for many users.
        is_limited = (operation.kind == "query" and not scope.is_admin) and (
            operation.may_be_costly(values) or (operation.has_been_large and running.is_overspent(scope))
        )
        async with running.slot(scope) if is_limited else _AT_ONCE:
            started, is_counted = time.monotonic(), is_limited  # also if it is cancelled
            try:
                result = await operation.run(values, context, extras, convert=convert)
                is_large = result.items > _MANY_ITEMS or result.characters > _MANY_CHARACTERS
                operation.has_been_large |= is_large
                is_counted = is_large or operation.has_costly_reads
                return await finish(result)
            finally:
                if is_counted:
                    running.charge(scope, time.monotonic() - started)

    async def _admit(
        self, operation: Operation, variables: dict[str, Any] | None, scope: Scope
    ) -> tuple[VariableValues, Convert | None]:
        """The coerced variables and, if they hold long lists, the way to convert them off the event loop."""
        if variables and operation.has_long_lists(variables):
            convert: Convert = partial(self._converting.in_thread, _CONVERTER, scope)
            return await convert(partial(operation.admit, variables)), convert
        return operation.admit(variables or {}), None

    async def subscribe(
        self,
        operation: Operation,
        variables: dict[str, Any] | None,
        make_context: Callable[[], Context],
        request_extensions: dict[str, Any] | None = None,
    ) -> Results:
        """Opens a subscription. `make_context` is called for each event, and must keep to one scope."""
        try:
            context = make_context()
            if not self._schema.extensions:
                extras = _NO_EXTRAS if operation.is_plain else Extras(request_extensions)
                return await self._open(operation, context, make_context, extras, None, variables)
            hooks = Hooks(self._schema, operation, variables, context, request_extensions)
            subscribe = partial(self._open, operation, context, make_context, hooks.extras, hooks)
            subscription = HookedSubscription(hooks.stream(subscribe))
            await anext(subscription)
            return subscription
        except Exception as error:
            raise RequestErrors.of(error) from None

    async def _open(
        self,
        operation: Operation,
        context: Context,
        make_context: Callable[[], Context],
        extras: Extras,
        hooks: Hooks | None,
        variables: dict[str, Any] | None,
    ) -> Subscription:
        values, _ = await self._admit(operation, variables, context.scope)
        self._check_room(context.scope, operation)
        events = await operation.plan.subscribe(values, BuiltInInfo(context, extras))
        audience = None
        if operation.is_plain and not hooks:
            audience = operation.audience(values, context.scope, context.loaders.session_reads)
        else:
            make_context = partial(_with_state, make_context, context.state)
        self._subscribed[context.scope][operation] += 1
        on_close = partial(self._let_go, context.scope, operation)
        return Subscription(
            aiter(events), operation, values, audience, make_context, self.cache, on_close, extras, hooks
        )

    def _check_room(self, scope: Scope, operation: Operation) -> None:
        held, limit = self._subscribed.get(scope, Counter()), self._limits.subscription_bytes_per_user
        if not scope.is_admin and operation not in held and sum(each.size_bytes for each in (operation, *held)) > limit:
            raise LimitExceeded(
                "You hold too many different subscriptions (limits.subscription_bytes_per_user). "
                "Pass what differs between them as variables."
            )

    def _let_go(self, scope: Scope, operation: Operation) -> None:
        held = self._subscribed[scope]
        held[operation] -= 1
        if not held[operation]:
            del held[operation]
        if not held:
            del self._subscribed[scope]


async def _encoded(result: Result) -> bytes:
    if result.characters > _MANY_CHARACTERS:
        return await dump_large(response_of(result), result.characters)
    return encode_result(result)


async def _as_it_is(result: Result) -> Result:
    return result


def _with_state(make_context: Callable[[], Context], state: dict[Any, Any]) -> Context:
    context = make_context()
    context.state = state
    return context
