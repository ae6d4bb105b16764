"""Lends out connections. The pool of asyncpg spends a task and three timers on a loan, as much as a short read."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeAlias

import asyncpg

from gql_server.storage.db.away import TenantAway
from gql_server.storage.db.faults import Faults
from gql_server.storage.db.shares import Shares, borrower

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

_Held: TypeAlias = list[tuple[Shares, Hashable]]

_IDLE_SECONDS = 300
_ANSWER_SECONDS = 2
# An export with files holds two connections at once.
_SMALLEST_SHARE = 2


def _give_back(held: _Held) -> None:
    for shares, key in held:
        shares.give_back(key)


class ConnectionPool:
    """Opens connections as they are needed, and serves those who wait in their order."""

    def __init__(self, connect: Callable[[], Awaitable[Connection]], size: int, wait_seconds: float) -> None:
        self.size = size
        self.faults = Faults()
        # Their callers get no connection, which also stops a request that began before the move did.
        self.away_tenants: frozenset[str] = frozenset()
        self._connect = connect
        self._wait_seconds = wait_seconds
        self._places = Shares(size)
        self._user_shares = Shares(max(size // 2, _SMALLEST_SHARE))
        self._tenant_shares = Shares(max(size - size // 4, _SMALLEST_SHARE))
        # Each with the shares in which its borrower holds a place.
        self._lent: dict[Connection, _Held] = {}
        # Each with the time of its return. The newest is lent first, so that a surplus grows old and is closed.
        self._idle: deque[tuple[Connection, float]] = deque()
        self._recoveries: set[asyncio.Task[None]] = set()
        self._closed = False

    @property
    def busy(self) -> int:
        return len(self._lent)

    @property
    def idle(self) -> int:
        return sum(not connection.is_closed() for connection, _ in self._idle)

    async def acquire(self) -> Connection:
        """Lends a connection. Raises TimeoutError after `wait_seconds`."""
        deadline = asyncio.get_running_loop().time() + self._wait_seconds
        held: _Held = []
        try:
            for shares, key in (*self._shares_of_borrower(), (self._places, None)):
                if not shares.take_if_free(key):
                    await shares.wait_for_place(key, deadline)
                held.append((shares, key))
            connection = self._take_idle() or await self._open(deadline)
        except BaseException:
            _give_back(held)
            raise
        self._lent[connection] = held
        return connection

    def release(self, connection: Connection) -> None:
        _give_back(self._lent.pop(connection))
        now = time.monotonic()
        if connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
        else:
            self._idle.append((connection, now))
        while self._idle and now - self._idle[0][1] > _IDLE_SECONDS:
            self._idle.popleft()[0].terminate()

    def release_interrupted(self, connection: Connection) -> None:
        """Takes back a connection whose statement may still run. It is lent again once Postgres has ended that."""
        recovery = asyncio.create_task(self._recover(connection))
        self._recoveries.add(recovery)
        recovery.add_done_callback(self._recoveries.discard)

    def disconnect(self) -> None:
        """Fails every statement under way. Later ones get new connections."""
        for connection in (*self._lent, *(connection for connection, _ in self._idle)):
            connection.terminate()

    def drop_silent(self) -> None:
        """Closes the idle connections and, after a moment, those whose present loan has still not ended."""
        while self._idle:
            self._idle.pop()[0].terminate()

        def end_loans(loans: dict[Connection, _Held]) -> None:
            for connection, held in loans.items():
                if self._lent.get(connection) is held:
                    connection.terminate()

        asyncio.get_running_loop().call_later(_ANSWER_SECONDS, end_loans, dict(self._lent))

    async def close(self) -> None:
        self._closed = True
        try:
            await asyncio.gather(*self._recoveries)
        finally:
            self.disconnect()

    def _shares_of_borrower(self) -> _Held:
        """An admin has all of the tenant's share, since an app's backend works for all of its users."""
        if (scope := borrower.get()) is None:
            return []
        if scope.tenant in self.away_tenants:
            raise TenantAway
        own: _Held = [] if scope.is_admin else [(self._user_shares, (scope.tenant, scope.subject))]
        return [*own, (self._tenant_shares, scope.tenant)]

    def _take_idle(self) -> "Connection | None":
        while self._idle:
            connection, _ = self._idle.pop()
            if not connection.is_closed():
                return connection
            self.faults.last_outage = time.monotonic()
            connection.terminate()
        return None

    async def _open(self, deadline: float) -> Connection:
        if not self._closed:
            try:
                async with asyncio.timeout_at(deadline):
                    connection = await self._connect()
            except Exception:
                # With other connections open, Postgres is there, and may only have no room for one more.
                if not self._lent:
                    self.faults.last_outage = time.monotonic()
                raise
            if not self._closed:
                return connection
            connection.terminate()
        raise asyncpg.InterfaceError("The pool is closed.")

    async def _recover(self, connection: Connection) -> None:
        try:
            await connection.execute("SELECT", timeout=self._wait_seconds)
        except Exception:
            connection.terminate()
        finally:
            self.release(connection)
