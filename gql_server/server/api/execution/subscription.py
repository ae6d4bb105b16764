"""Turns a subscription's events into results, executing each once for all subscribers who must see the same."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from hashlib import blake2b
from typing import Any

from graphql import ExecutionResult
from graphql.execution.values import VariableValues

from gql_server.base.tasks import Retries
from gql_server.server.api.context import Context, SubjectGone
from gql_server.server.api.execution.batches import FIRST_BATCH, SKIPPED, execute_batch, largest_batch
from gql_server.server.api.execution.errors import RequestErrors, encode_result
from gql_server.server.api.execution.hooks import Hooks
from gql_server.server.api.execution.info import Extras
from gql_server.server.api.execution.operation import Operation, OperationCache
from gql_server.server.api.execution.sharing import SharedResultSender, finished_result, share_result, share_results
from gql_server.storage.feed.entries import Entry
from gql_server.storage.feed.follower import Follower

_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 2


class Subscription:
    """An async iterator of JSON results.

    The result of a feed's entry is shared by its audience, if there is one. Any other event of a built-in stream is a
    snapshot, which is sent only when its result differs from the last. Each event of an app's own stream is sent.
    """

    __slots__ = (
        "_audience",
        "_batch_size",
        "_batched_through",
        "_cache",
        "_events",
        "_extras",
        "_hooks",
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
        audience: str | None,
        make_context: Callable[[], Context],
        cache: OperationCache,
        on_close: Callable[[], None],
        extras: Extras,
        hooks: Hooks | None,
    ) -> None:
        self._events = events
        self._operation = operation
        self._variables = variables
        self._audience = audience and sys.intern(audience)
        self._extras = extras
        self._hooks = hooks
        self._make_context = make_context
        self._cache = cache
        self._on_close: Callable[[], None] | None = on_close
        self._last_digest = b""
        self._batch_size, self._batched_through = FIRST_BATCH, 0

    def __aiter__(self) -> "Subscription":
        return self

    async def __anext__(self) -> bytes:
        try:
            while True:
                event = await self._events.__anext__()
                if self._audience and isinstance(event, Entry):
                    if (body := finished_result(event, self._audience)) is None:
                        await self._work_ahead(event, self._audience)
                        body = await share_result(event, self._audience, self._result_of)
                elif self._operation.has_built_in_source and not isinstance(event, Entry):
                    body = await self._if_changed(event)
                else:
                    body = await self._result_of(event)
                if body:
                    return body
                del event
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

    def send_directly(self, send: Callable[[bytes], bool]) -> None:
        """Lets `send` take a shared result while the iterator waits. It says False to get it the usual way."""
        if isinstance(self._events, Follower) and self._audience:
            self._events.send_through(SharedResultSender(self._audience, send))

    async def _work_ahead(self, entry: Entry, audience: str) -> None:
        """Executes the next entries as a batch. None is in two, so a failed batch costs at most as much again."""
        events = self._events
        if not isinstance(events, Follower) or entry.is_delta or entry.place.number <= self._batched_through:
            return
        size = min(self._batch_size, largest_batch(self._operation, self._variables))
        if upcoming := [each for each in events.upcoming(max(size - 1, 0)) if not each.is_delta]:
            await share_results([entry, *upcoming], audience, self._execute_batch)

    async def _execute_batch(self, entries: list[Entry]) -> list[bytes]:
        bodies = await execute_batch(self._operation, self._variables, self._make_context, entries)
        self._cache.keep(self._operation)
        self._batched_through = entries[-1].place.number
        self._batch_size = max(self._batch_size, 4 * len(entries)) if len(bodies) == len(entries) else 2
        return bodies

    async def _result_of(self, event: Any) -> bytes:
        result = await self._execute(event)
        return SKIPPED if result is None else await self._encode(result)

    async def _if_changed(self, snapshot: Any) -> bytes:
        if (result := await self._execute(snapshot)) is None:
            return SKIPPED
        body = encode_result(result)
        if (digest := blake2b(body, digest_size=16).digest()) == self._last_digest:
            return SKIPPED
        self._last_digest = digest
        return await self._encode(result) if self._hooks else body

    async def _encode(self, result: ExecutionResult) -> bytes:
        return await self._hooks.encode_event(result) if self._hooks else encode_result(result)

    async def _execute(self, event: Any) -> ExecutionResult | None:
        """Executes the operation for an event, and retries passing faults. None if its subject is gone."""
        pause, retries = _FIRST_RETRY_SECONDS, Retries()
        while True:
            result = await self._operation.run(self._variables, self._make_context(), self._extras, event)
            self._cache.keep(self._operation)
            causes = {type(error.original_error) for error in result.errors or ()}
            if SubjectGone in causes:
                return None
            if not any(map(retries.allow, causes)):
                return result
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
