"""What the transports call."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import strawberry

from gql_server.api.context import Context
from gql_server.api.execution.adapter import ResolverInfo, bind_schema
from gql_server.api.execution.errors import RequestErrors, encode_result
from gql_server.api.execution.operation import Operation, OperationCache
from gql_server.api.execution.subscription import Subscription
from gql_server.config import Limits
from gql_server.errors import BadInput, LimitExceeded
from gql_server.scope import Scope


class Engine:
    """Each method raises `RequestErrors` and nothing else."""

    def __init__(self, schema: strawberry.Schema, limits: Limits) -> None:
        self._schema = schema._schema
        self._limits = limits
        self._bindings = bind_schema(schema, limits)
        self.cache = OperationCache()
        # Subscriptions keep their operations alive, whatever the cache drops.
        self._subscribed: defaultdict[Scope, Counter[Operation]] = defaultdict(Counter)

    def prepare(self, query: str, operation_name: str | None = None) -> Operation:
        key = (query, operation_name)
        operation = self.cache.get(key)
        if operation is None:
            try:
                operation = Operation(self._schema, self._bindings, self._limits, key)
            except Exception as error:
                raise RequestErrors.of(error) from None
            self.cache.keep(operation)
        return operation

    async def execute(self, operation: Operation, variables: dict[str, Any] | None, context: Context) -> bytes:
        """The whole JSON response to a query or a mutation."""
        try:
            if operation.kind == "subscription":
                raise BadInput("A subscription needs a WebSocket, or an Accept header of text/event-stream.")
            return encode_result(await operation.run(operation.admit(variables or {}), context))
        except Exception as error:
            raise RequestErrors.of(error) from None
        finally:
            self.cache.keep(operation)

    async def subscribe(
        self, operation: Operation, variables: dict[str, Any] | None, make_context: Callable[[], Context]
    ) -> Subscription:
        """`make_context` is called for each event that this subscriber executes, and must keep to one scope."""
        try:
            values, context = operation.admit(variables or {}), make_context()
            audience = operation.audience(values, context.scope)
            self._check_room(context.scope, operation)
            events = await operation.plan.subscribe(values, ResolverInfo(context))
            self._subscribed[context.scope][operation] += 1
            on_close = partial(self._let_go, context.scope, operation)
            return Subscription(aiter(events), operation, values, audience, make_context, self.cache, on_close)
        except Exception as error:
            raise RequestErrors.of(error) from None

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
