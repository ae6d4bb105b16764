"""Tells a dead worker from a slow one.

Each worker holds an advisory lock on a connection of its own. When its process dies, the kernel closes that connection
and Postgres frees the lock. A worker that is only busy or frozen keeps it.
"""

import secrets
import time
from contextlib import suppress

import asyncpg

from gql_server.storage.db.database import CONNECTION_FAULTS, Database, is_behind_pooler
from gql_server.storage.db.pool import Connection
from gql_server.storage.db.urls import connect

_CONNECT_SECONDS = 3


class Presence:
    """This worker's lock, and what it has seen of the others' locks."""

    def __init__(self, db: Database, url: str) -> None:
        self.key = secrets.randbits(63)
        self._db = db
        self._url = url
        self._connection: Connection | None = None
        self._behind_pooler = False
        self._absent_since: dict[int, float] = {}

    async def absent_for(self, seconds: float) -> list[int]:
        """Gives the keys of the workers whose lock was free at each look for that long. Renews this worker's own."""
        known, self._absent_since = self._absent_since, {}  # a look that fails starts every wait anew
        records = await self._db.fetch("SELECT key, pg_try_advisory_xact_lock_shared(key) FROM workers")
        is_absent, now = {record[0]: record[1] for record in records}, time.monotonic()
        if is_absent.pop(self.key, True):
            await self.announce()
        self._absent_since = {key: known.get(key, now) for key in is_absent if is_absent[key]}
        return [key for key, since in self._absent_since.items() if now - since >= seconds]

    async def announce(self) -> None:
        """Takes the lock. A worker that can't is not listed, so only its leases say whether it lives."""
        if self._behind_pooler:
            return
        await self.forget([self.key])
        self.close()
        with suppress(*CONNECTION_FAULTS, asyncpg.PostgresError):
            self._connection = connection = await connect(
                self._url,
                timeout=_CONNECT_SECONDS,
                command_timeout=_CONNECT_SECONDS,
                statement_cache_size=0,
                server_settings={"application_name": "gql-server worker"},
            )
            # A pooler's connection to Postgres, and so the lock, would outlive this process.
            self._behind_pooler = await is_behind_pooler(connection, self._url)
            if self._behind_pooler:
                self.close()
                return
            await connection.execute(f"SELECT pg_advisory_lock({self.key})")
            await self._db.fetch("INSERT INTO workers VALUES ($1) ON CONFLICT DO NOTHING", self.key)

    async def forget(self, keys: list[int]) -> None:
        await self._db.fetch("DELETE FROM workers WHERE key = ANY ($1)", keys)

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
