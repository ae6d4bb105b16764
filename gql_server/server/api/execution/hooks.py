"""Runs the hooks of Strawberry's schema extensions around a compiled operation."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import graphql
import strawberry
from graphql import GraphQLError, parse, specified_rules, validate
from strawberry.types import ExecutionContext, ExecutionResult
from strawberry.types.graphql import OperationType

from gql_server.server.api.context import Context
from gql_server.server.api.execution.adapter import extensions_of
from gql_server.server.api.execution.documents import MAX_ERRORS
from gql_server.server.api.execution.errors import RequestErrors, encode_result
from gql_server.server.api.execution.info import Extras
from gql_server.server.api.execution.operation import Operation

if TYPE_CHECKING:
    from gql_server.server.api.execution.subscription import Subscription


class Hooks:
    """The schema extensions of one request. Its document has passed the server's own checks already."""

    def __init__(
        self,
        schema: strawberry.Schema,
        operation: Operation,
        variables: dict[str, Any] | None,
        context: Context,
        request_extensions: dict[str, Any] | None,
    ) -> None:
        self._operation = operation
        query, name = operation.key
        self._request = ExecutionContext(
            query,
            schema,
            tuple(OperationType),
            context,
            variables,
            provided_operation_name=name,
            operation_extensions=request_extensions,
        )
        extensions = extensions_of(schema)
        for extension in extensions:
            extension.execution_context = self._request
        self._runner = schema.create_extensions_runner(self._request, extensions)
        middleware = [each for each in extensions if each._implements_resolve()]
        self.extras = Extras(request_extensions, middleware, takes_json=False)

    async def execute(self, run: Callable[[dict[str, Any] | None], Awaitable[graphql.ExecutionResult]]) -> bytes:
        request = self._request
        async with self._runner.operation():
            if not (refusal := await self._check()):
                async with self._runner.executing():
                    # An extension may have given the result, from a cache for example.
                    if not request.result:
                        request.result = await run(request.variables)
                    request.pre_execution_errors = request.result.errors
        if refusal:
            raise refusal
        assert isinstance(request.result, graphql.ExecutionResult | ExecutionResult)
        return encode_result(request.result, await self._runner.get_extensions_results(request))

    async def stream(
        self, subscribe: Callable[[dict[str, Any] | None], Awaitable["Subscription"]]
    ) -> AsyncGenerator[bytes, None]:
        """Yields b"" once the subscription is open, and then its results."""
        async with self._runner.operation():
            if not (refusal := await self._check()):
                subscription = None
                try:
                    async with self._runner.executing():
                        subscription = await subscribe(self._request.variables)
                    yield b""
                    async for body in subscription:
                        yield body
                finally:
                    if subscription:
                        await subscription.aclose()
        if refusal:
            raise refusal

    async def encode_event(self, executed: graphql.ExecutionResult) -> bytes:
        request = self._request
        result = request.result = ExecutionResult(executed.data, executed.errors)
        result.extensions = await self._runner.get_extensions_results(request)
        async with self._runner.on_stream_result(result):
            return encode_result(result, result.extensions)

    async def _check(self) -> RequestErrors | None:
        """Parses and validates with only the options and rules that the extensions have added."""
        request, operation = self._request, self._operation
        query = operation.key[0]
        async with self._runner.parsing():
            if request.query != query or request.graphql_document is not None:
                raise TypeError("A schema extension may not replace the query or its document.")
            request.graphql_document = operation.document
            if request.parse_options:
                try:
                    parse(query, **request.parse_options)
                except GraphQLError as error:
                    request.pre_execution_errors = [error]
        if not request.pre_execution_errors:
            async with self._runner.validation():
                rules = [rule for rule in request.validation_rules if rule not in specified_rules]
                if rules and not request.pre_execution_errors:
                    errors = validate(request.schema._schema, operation.document, rules, MAX_ERRORS)
                    request.pre_execution_errors = errors
        return RequestErrors.invalid(request.pre_execution_errors) if request.pre_execution_errors else None


class HookedSubscription:
    """A subscription inside the hooks of schema extensions.

    A transport opens it in one task and reads it in another. Each step runs in the same `contextvars.Context`, so
    that what a hook sets at the start is seen by resolvers, and can be reset at the end.
    """

    def __init__(self, results: AsyncGenerator[bytes, None]) -> None:
        self._results = results
        self._variables = contextvars.copy_context()

    def __aiter__(self) -> "HookedSubscription":
        return self

    async def __anext__(self) -> bytes:
        try:
            body = await asyncio.create_task(self._next(), context=self._variables)
        except Exception as error:
            raise RequestErrors.of(error) from None
        if body is None:
            raise StopAsyncIteration
        return body

    async def aclose(self) -> None:
        await asyncio.shield(asyncio.create_task(self._results.aclose(), context=self._variables))

    async def _next(self) -> bytes | None:
        return await anext(self._results, None)
