"""Keeps imports and exports, whose transactions are long, from taking the pool or each other's turn."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial

from gql_server.base.config import Config
from gql_server.base.errors import LimitExceeded

# Entered around each conversation's transaction.
TakeSlot = Callable[[], AbstractAsyncContextManager[object]]


@dataclass(slots=True)
class _Share:
    transfers: int = 0
    working: asyncio.Lock = field(default_factory=asyncio.Lock)


class TransferLimiter:
    """All transfers share a quarter of the pool, and one caller's use one connection."""

    def __init__(self, config: Config) -> None:
        self._limit = config.limits.transfers_per_caller
        self._connections = asyncio.Semaphore(max(1, config.database.size // 4))
        self._shares: dict[Hashable, _Share] = {}

    @contextmanager
    def admit(self, identity: Hashable) -> Iterator[TakeSlot]:
        share = self._shares.setdefault(identity, _Share())
        if share.transfers >= self._limit:
            raise LimitExceeded(
                f"You have {self._limit} imports and exports running (limits.transfers_per_caller). Wait for one."
            )
        share.transfers += 1
        try:
            yield partial(self._slot, share)
        finally:
            share.transfers -= 1
            if not share.transfers:
                del self._shares[identity]

    @asynccontextmanager
    async def _slot(self, share: _Share) -> AsyncIterator[None]:
        async with share.working, self._connections:
            yield
