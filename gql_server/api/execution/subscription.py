"""Turns a subscription's events into results, executing each once for all subscribers who must see the same."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from hashlib import blake2b
from typing import Any

from graphql.execution.values import VariableValues

from gql_server.api.context import Context, SubjectGone
from gql_server.api.execution.errors import RequestErrors, encode_result
from gql_server.api.execution.operation import Operation, OperationCache
from gql_server.errors import StatementTimeout, Unavailable

_SKIPPED = b""
_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 2
# A selection that is too slow every time is no passing fault, and would load the database for ever.
_TIMEOUT_RETRIES = 3


class Subscription:
    """An async iterator of JSON results.

    An event with a `shared` dict keeps its results there, by audience. Any other event is a snapshot, which is sent
    only when its result differs from the last.
    """

    __slots__ = (
        "_audience",
        "_cache",
        "_events",
        "_last_digest",
        "_make_context",
        "_on_close",
        "_operation",
        "_variables",
    )

    def __init__(
        self,
        events: AsyncIterator[Any],
        operation: Operation,
        variables: VariableValues,
        audience: str,
        make_context: Callable[[], Context],
        cache: OperationCache,
        on_close: Callable[[], None],
    ) -> None:
        self._events = events
        self._operation = operation
        self._variables = variables
        self._audience = sys.intern(audience)
        self._make_context = make_context
        self._cache = cache
        self._on_close: Callable[[], None] | None = on_close
        self._last_digest = b""

    def __aiter__(self) -> "Subscription":
        return self

    async def __anext__(self) -> bytes:
        try:
            while True:
                event = await self._events.__anext__()
                shared = getattr(event, "shared", None)
                if shared is None:
                    body = await self._if_changed(event)
                elif type(body := shared.get(self._audience)) is not bytes:
                    body = await self._share(event, shared)
                if body:
                    return body
                del event, shared
        except StopAsyncIteration:
            raise
        except Exception as error:
            raise RequestErrors.of(error) from None

    async def aclose(self) -> None:
        if on_close := self._on_close:
            self._on_close = None
            on_close()
        if close := getattr(self._events, "aclose", None):
            await close()

    async def _share(self, event: Any, shared: dict[str, bytes | asyncio.Event]) -> bytes:
        """The first to arrive executes. If it is cancelled, the next in line takes over."""
        while isinstance(found := shared.get(self._audience), asyncio.Event):
            await found.wait()
        if found is not None:
            return found
        done = shared[self._audience] = asyncio.Event()
        try:
            body = shared[self._audience] = await self._execute(event)
        except BaseException:
            del shared[self._audience]
            raise
        finally:
            done.set()
        return body

    async def _if_changed(self, event: Any) -> bytes:
        body = await self._execute(event)
        if not body or (digest := blake2b(body, digest_size=16).digest()) == self._last_digest:
            return _SKIPPED
        self._last_digest = digest
        return body

    async def _execute(self, event: Any) -> bytes:
        pause, timeouts = _FIRST_RETRY_SECONDS, 0
        while True:
            result = await self._operation.run(self._variables, self._make_context(), event)
            self._cache.keep(self._operation)
            causes = {type(error.original_error) for error in result.errors or ()}
            if SubjectGone in causes:
                return _SKIPPED
            timeouts += StatementTimeout in causes
            if Unavailable not in causes and (StatementTimeout not in causes or timeouts > _TIMEOUT_RETRIES):
                return encode_result(result)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
