"""The one LISTEN connection of a process. A notification is a notifier: the data is always in a table."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from functools import partial

import asyncpg

from gql_server.base.clock import set_clock
from gql_server.base.tasks import wait_for_event
from gql_server.storage.db.database import Database, Record
from gql_server.storage.db.pool import Connection
from gql_server.storage.db.urls import connect

logger = logging.getLogger(__name__)

# Called with a payload, or with None after a time in which notifications may have been missed.
Callback = Callable[[str | None], None]

_POOLER_PROBES = 5


class TransactionPooler(Exception):
    """The URL leads to a pooler that shares its connections."""


class Listener:
    def __init__(self, db: Database, url: str, ping_seconds: float) -> None:
        self.healthy = False
        self._db = db
        self._url = url
        self._ping_seconds = ping_seconds
        self._ping_channel = f"gql_ping_{secrets.token_hex(8)}"
        self._callbacks: dict[str, list[Callback]] = {self._ping_channel: []}
        self._heard = asyncio.Event()
        self._look_again = asyncio.Event()

    def on(self, channel: str, callback: Callback) -> None:
        self._callbacks.setdefault(channel, []).append(callback)
        self._look_again.set()

    def deliver(self, channel: str, payload: str | None) -> None:
        """Calls this process's callbacks, as a notification does."""
        for callback in self._callbacks.get(channel, ()):
            callback(payload)

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._listen()
            except Exception as error:
                failures = 1 if self.healthy else failures + 1
                self.healthy = False
                if failures == 1:
                    logger.warning(
                        "LISTEN is down (%s); polling until it is back. Behind a transaction-mode pooler, "
                        "give --listen-url a direct connection.",
                        type(error).__name__,
                    )
                self._report_gap(list(self._callbacks))
                await asyncio.sleep(min(0.05 * 2 ** min(failures, 5), 1))

    async def _listen(self) -> None:
        connection = await connect(
            self._url,
            timeout=self._ping_seconds,
            command_timeout=self._ping_seconds,
            statement_cache_size=0,
            server_settings={"application_name": "gql-server listener"},
        )
        try:
            await self._refuse_shared(connection)
            connection.add_termination_listener(lambda _: self._look_again.set())
            listening: set[str] = set()
            while not connection.is_closed():
                added = self._callbacks.keys() - listening
                for channel in added:
                    await connection.add_listener(channel, self._notified)
                listening |= added
                self._report_gap(list(added))
                if not self._heard.is_set() or not self.healthy:
                    await self._ping(connection)
                self.healthy = True
                self._heard.clear()
                await wait_for_event(self._look_again, self._ping_seconds)
            raise ConnectionResetError
        finally:
            connection.terminate()

    async def _refuse_shared(self, connection: Connection) -> None:
        """Raises behind a transaction-mode pooler, which would lend a connection with our LISTEN to other programs.

        Unlike one in session mode, it moves us between server connections, or gives ours to the pool.
        """
        sql = "SELECT pg_backend_pid()"
        if (pid := await connection.fetchval(sql)) == connection.get_server_pid():
            return
        for _ in range(_POOLER_PROBES):
            # Twice in a row, because a pooler that goes round two connections would give each side always the same.
            if await self._db.probe(sql) == pid or {await connection.fetchval(sql) for _ in range(2)} != {pid}:
                raise TransactionPooler

    async def _ping(self, connection: Connection) -> None:
        """Sent over another connection, so that it also finds a pooler that accepts LISTEN and delivers nothing."""
        self._heard.clear()
        try:
            await set_clock(partial(connection.fetchval, "SELECT clock_timestamp()"))
        except TimeoutError:
            # As after a failover. The pool's connections may be as silent, and all be waiting for an answer.
            self._db.pool.drop_silent()
            raise
        await self._db.probe("SELECT pg_notify($1, '')", self._ping_channel)
        async with asyncio.timeout(self._ping_seconds):
            await self._heard.wait()

    def _notified(
        self,
        connection: "asyncpg.Connection[Record] | asyncpg.pool.PoolConnectionProxy[Record]",
        pid: int,
        channel: str,
        payload: object,
    ) -> None:
        self._heard.set()
        self.deliver(channel, str(payload))

    def _report_gap(self, channels: list[str]) -> None:
        for channel in channels:
            self.deliver(channel, None)
