"""Keeps one caller's costly work from crowding out the others: it takes turns, and a user's is rationed."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

from gql_server.base.config import Limits
from gql_server.base.errors import Unavailable
from gql_server.base.rates import RateLimit
from gql_server.base.scope import Scope
from gql_server.server.api.execution.errors import RequestErrors

Value = TypeVar("Value")

# This much of each piece of work is not counted, so that ordinary work never has to wait.
_FREE_SECONDS = 0.005


class Limiter:
    """Limits one kind of costly work. Each caller does one piece of it at a time."""

    def __init__(self, limits: Limits) -> None:
        self._longest_wait = limits.statement_seconds
        self._allowance = RateLimit(limits.user_costly_seconds_per_minute)
        self._locks: WeakValueDictionary[Scope | None, asyncio.Lock] = WeakValueDictionary()
        self._closed = asyncio.Event()

    async def in_thread(self, thread: Executor, scope: Scope | None, work: Callable[[], Value]) -> Value:
        """Runs the work in that thread, and charges its CPU time, but not the wait for other callers' work."""
        loop = asyncio.get_running_loop()

        def counted() -> Value:
            started = time.thread_time()
            try:
                return work()
            finally:
                loop.call_soon_threadsafe(self.charge, scope, time.thread_time() - started)

        async with self.slot(scope):
            return await loop.run_in_executor(thread, copy_context().run, counted)

    def is_overspent(self, scope: Scope) -> bool:
        return self._allowance.seconds_in_debt(scope) > 0

    def close(self) -> None:
        """Sends away those who wait for their allowance, so that they don't hold up a shutdown."""
        self._closed.set()

    @asynccontextmanager
    async def slot(self, scope: Scope | None) -> AsyncIterator[None]:
        """Waits for the caller's slot, for a bounded time: a client that gives up and retries would queue for ever."""
        lock = self._locks.setdefault(scope, asyncio.Lock())
        try:
            async with asyncio.timeout(self._longest_wait):
                await lock.acquire()
        except TimeoutError:
            cause = "Your earlier queries are still being answered, or wait for limits.user_costly_seconds_per_minute."
            raise RequestErrors.of(Unavailable(f"{cause} Try again.")) from None
        try:
            if rest := self._allowance.seconds_in_debt(scope):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), rest)
                    raise RequestErrors.of(Unavailable("The server is shutting down. Try again."))
            yield
        finally:
            lock.release()

    def charge(self, scope: Scope | None, seconds: float) -> None:
        # An admin may stand for many users.
        if scope and not scope.is_admin and seconds > _FREE_SECONDS:
            self._allowance.spend(scope, seconds - _FREE_SECONDS, self._longest_wait)
