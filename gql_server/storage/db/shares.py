"""Keeps one caller, or one tenant, from holding all of the pool's connections."""

import asyncio
from collections import deque
from collections.abc import Hashable
from contextvars import ContextVar

from gql_server.base.scope import Scope

# Whom the running task works for. The server's own work has no borrower, and no share.
borrower: ContextVar[Scope | None] = ContextVar("borrower", default=None)


class Shares:
    """The same number of places for each key. Those who wait get one in their order. A free one costs no await."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._taken: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}

    def take_if_free(self, key: Hashable) -> bool:
        if (taken := self._taken.get(key, 0)) == self._size:
            return False
        self._taken[key] = taken + 1
        return True

    async def wait_for_place(self, key: Hashable, deadline: float) -> None:
        """Takes the next place that is given back. Raises TimeoutError at the deadline."""
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        self._waiting.setdefault(key, deque()).append(turn)
        timer = loop.call_at(deadline, _give_up, turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():  # the place came at the same moment
                self.give_back(key)
            raise
        finally:
            timer.cancel()

    def give_back(self, key: Hashable) -> None:
        waiting = self._waiting.get(key)
        while waiting:
            if not (turn := waiting.popleft()).done():
                turn.set_result(None)
                return
        self._waiting.pop(key, None)
        if taken := self._taken.pop(key) - 1:
            self._taken[key] = taken


def _give_up(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_exception(TimeoutError())
