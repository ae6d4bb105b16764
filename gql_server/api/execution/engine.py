"""What the transports call."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import strawberry

from gql_plan import Result
from gql_server.api.context import Context
from gql_server.api.execution.adapter import bind_schema
from gql_server.api.execution.errors import RequestErrors, encode_result, response_of
from gql_server.api.execution.hooks import HookedSubscription, Hooks
from gql_server.api.execution.info import BuiltInInfo, Extras
from gql_server.api.execution.operation import Key, Operation, OperationCache
from gql_server.api.execution.subscription import Subscription
from gql_server.api.execution.support import check_support
from gql_server.config import Limits
from gql_server.errors import BadInput, LimitExceeded, Unavailable
from gql_server.large_json import LARGE, dump_large
from gql_server.scope import Scope

# An async iterator of JSON results, which must be closed.
Results = Subscription | HookedSubscription

_Locks = WeakValueDictionary[Scope | None, asyncio.Lock]

_NO_EXTRAS = Extras()
# A user's queries of a higher cost run one after another. An admin may stand for many users.
_DEAR_COST = 10_000
# Reading a document is pure Python, which shares the interpreter with the event loop. More threads would crowd it out.
_READER = ThreadPoolExecutor(1, "documents")


class Engine:
    """Each method raises `RequestErrors` and nothing else."""

    def __init__(self, schema: strawberry.Schema, limits: Limits) -> None:
        check_support(schema)
        self._schema = schema
        self._limits = limits
        self._bindings = bind_schema(schema, limits)
        self.cache = OperationCache()
        # Subscriptions keep their operations alive, whatever the cache drops.
        self._subscribed: defaultdict[Scope, Counter[Operation]] = defaultdict(Counter)
        self._reading: _Locks = WeakValueDictionary()
        self._running_dear: _Locks = WeakValueDictionary()

    async def prepare(self, query: str, operation_name: str | None = None, scope: Scope | None = None) -> Operation:
        """Reads a new document off the event loop. Callers take turns, so that one's many delay no other's long."""
        key = (query, operation_name)
        if not (operation := self.cache.get(key)):
            async with self._turn(self._reading, scope):
                loop = asyncio.get_running_loop()
                operation = self.cache.get(key) or await loop.run_in_executor(_READER, self._read, key)
                operation = self.cache.get(key) or operation  # another caller's, made meanwhile
                self.cache.keep(operation)
        return operation

    @asynccontextmanager
    async def _turn(self, locks: _Locks, scope: Scope | None) -> AsyncIterator[None]:
        """The wait is bounded, because a client that has given up and asks again would otherwise queue without end."""
        lock = locks.setdefault(scope, asyncio.Lock())
        try:
            async with asyncio.timeout(self._limits.statement_seconds):
                await lock.acquire()
        except TimeoutError:
            raise RequestErrors.of(Unavailable("Your earlier queries are still being answered. Try again.")) from None
        try:
            yield
        finally:
            lock.release()

    def _read(self, key: Key) -> Operation:
        try:
            return Operation(self._schema._schema, self._bindings, self._limits, key)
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
            if self._schema.extensions:
                return await Hooks(self._schema, operation, variables, context, request_extensions).execute()
            values = operation.admit(variables or {})
            scope, extras = context.scope, Extras(request_extensions)
            if scope.is_admin or operation.kind != "query" or operation.cost.estimate(values.coerced) <= _DEAR_COST:
                return await _encoded(await operation.run(values, context, extras))
            async with self._turn(self._running_dear, scope):
                return await _encoded(await operation.run(values, context, extras))
        except Exception as error:
            raise RequestErrors.of(error) from None
        finally:
            self.cache.keep(operation)

    async def subscribe(
        self,
        operation: Operation,
        variables: dict[str, Any] | None,
        make_context: Callable[[], Context],
        request_extensions: dict[str, Any] | None = None,
    ) -> Results:
        """`make_context` is called for each event that this subscriber executes, and must keep to one scope."""
        try:
            context = make_context()
            if not self._schema.extensions:
                extras = _NO_EXTRAS if operation.needs.is_plain else Extras(request_extensions)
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
        values = operation.admit(variables or {})
        self._check_room(context.scope, operation)
        events = await operation.plan.subscribe(values, BuiltInInfo(context, extras))
        audience = None
        if operation.needs.is_plain and not hooks:
            audience = operation.audience(values, context.scope)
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
    if result.characters > 4 * LARGE:
        return await dump_large(response_of(result), result.characters)
    return encode_result(result)


def _with_state(make_context: Callable[[], Context], state: dict[Any, Any]) -> Context:
    context = make_context()
    context.state = state
    return context
