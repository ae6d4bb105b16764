"""A real Postgres for tests, with databases cloned from a migrated template."""

import asyncio
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import asyncpg

from gql_server.storage.db.cluster import Cluster, socket_url
from gql_server.storage.db.migrate import migrate

SETTINGS = {"fsync": "off", "full_page_writes": "off", "max_connections": "200"}
SHARED_MEMORY = Path("/dev/shm")


async def sql(url: str, statement: str, *args: object) -> list[asyncpg.Record]:
    """Runs one statement on a connection of its own, and returns its rows."""
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return await connection.fetch(statement, *args)
    finally:
        await connection.close()


@contextmanager
def temporary_postgres() -> Iterator["Postgres"]:
    """Its files are in memory where there is room, since each test copies and deletes hundreds of them."""
    in_memory = SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free > 8 * 2**30
    with (
        tempfile.TemporaryDirectory(prefix="gql-server-tests-", dir=SHARED_MEMORY if in_memory else None) as directory,
        Postgres(Path(directory)) as postgres,
    ):
        yield postgres


def _name_in(url: str) -> str:
    return url.partition("?")[0].rpartition("/")[2]


class Postgres:
    def __init__(self, directory: Path, **settings: str) -> None:
        self.cluster = Cluster(directory / "postgres", SETTINGS | settings)
        self.socket_dir = self.cluster.socket_dir
        self.bin_dir = self.cluster.bin_dir
        self.url = self.cluster.url
        self._numbers = itertools.count()
        self._discarded: list[str] = []

    def __enter__(self) -> Self:
        self.cluster.start()
        with ThreadPoolExecutor() as thread:
            thread.submit(asyncio.run, self._migrate()).result()
        return self

    def __exit__(self, *_: object) -> None:
        self.cluster.stop()

    async def _migrate(self) -> None:
        await migrate(self.url)
        await sql(socket_url(self.socket_dir, "template1"), "CREATE DATABASE migrated TEMPLATE postgres")
        # A first connection writes a cache of the catalog, which the copies then have too.
        await sql(socket_url(self.socket_dir, "migrated"), "SELECT")

    async def create_database(self, template: str = "migrated", options: str = "") -> str:
        name = f"test_{next(self._numbers)}"
        connection = await asyncpg.connect(self.url)
        try:
            while len(self._discarded) > 1:
                await connection.execute(f"DROP DATABASE {self._discarded.pop(0)} WITH (FORCE)")
            # From 15 on, the default is to copy through the write-ahead log, which takes three times the work.
            strategy = "STRATEGY FILE_COPY" if connection.get_server_version().major >= 15 else ""
            await connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy} {options}")
        finally:
            await connection.close()
        return socket_url(self.socket_dir, name)

    async def drop_database(self, url: str) -> None:
        await sql(self.url, f"DROP DATABASE {_name_in(url)} WITH (FORCE)")

    def discard_database(self, url: str) -> None:
        """Has it dropped one test later. While its connections are still closing, a drop would sleep for 0.1 s."""
        self._discarded.append(_name_in(url))

    async def start(self) -> None:
        await asyncio.to_thread(self.cluster.start)

    async def stop(self) -> None:
        await asyncio.to_thread(self.cluster.stop)

    async def restart(self) -> None:
        await self.stop()
        await self.start()
