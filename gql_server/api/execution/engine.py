"""What the transports call."""

from collections.abc import Callable
from typing import Any

import strawberry

from gql_server.api.context import Context
from gql_server.api.execution.adapter import ResolverInfo, bind_schema
from gql_server.api.execution.errors import RequestErrors, encode_result
from gql_server.api.execution.operation import Operation, OperationCache
from gql_server.api.execution.subscription import Subscription
from gql_server.config import Limits
from gql_server.errors import BadInput


class Engine:
    """Each method raises `RequestErrors` and nothing else."""

    def __init__(self, schema: strawberry.Schema, limits: Limits) -> None:
        self._schema = schema._schema
        self._limits = limits
        self._bindings = bind_schema(schema, limits)
        self.cache = OperationCache()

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
            events = await operation.plan.subscribe(values, ResolverInfo(context))
            return Subscription(aiter(events), operation, values, audience, make_context, self.cache)
        except Exception as error:
            raise RequestErrors.of(error) from None
