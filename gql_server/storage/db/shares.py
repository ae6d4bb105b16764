"""Keeps one caller, or one tenant, from holding all of the pool's connections."""

import asyncio
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass

from gql_server.base.scope import Scope

# Whom the running task works for. The server's own work has no borrower, and no share.
borrower: ContextVar[Scope | None] = ContextVar("borrower", default=None)

# An export with files holds two connections at once.
_SMALLEST_SHARE = 2


@dataclass(slots=True)
class _Share:
    places: asyncio.Semaphore
    # Those who hold a place or wait for one. At none, the share is forgotten.
    users: int = 0


class Shares:
    """The same number of places for each key."""

    def __init__(self, size: int) -> None:
        self._size = max(size, _SMALLEST_SHARE)
        self._shares: dict[Hashable, _Share] = {}

    async def take(self, key: Hashable, deadline: float) -> None:
        share = self._shares.get(key) or self._shares.setdefault(key, _Share(asyncio.Semaphore(self._size)))
        share.users += 1
        try:
            await take_place(share.places, deadline)
        except BaseException:
            self._leave(key, share)
            raise

    def give_back(self, key: Hashable) -> None:
        share = self._shares[key]
        share.places.release()
        self._leave(key, share)

    def _leave(self, key: Hashable, share: _Share) -> None:
        share.users -= 1
        if not share.users:
            del self._shares[key]


async def take_place(places: asyncio.Semaphore, deadline: float) -> None:
    """Sets a timer only if it has to wait."""
    if places.locked():
        async with asyncio.timeout_at(deadline):
            await places.acquire()
    else:
        await places.acquire()
