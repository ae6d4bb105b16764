"""A real Postgres for tests, with databases cloned from a migrated template."""

import asyncio
import itertools
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import asyncpg

from gql_server.storage.db.cluster import Cluster, socket_url
from gql_server.storage.db.migrate import migrate

SETTINGS = {"fsync": "off", "full_page_writes": "off", "max_connections": "200"}
SHARED_MEMORY = Path("/dev/shm")


async def sql(url, statement, *args):
    """Runs one statement on a connection of its own, and returns its rows."""
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return await connection.fetch(statement, *args)
    finally:
        await connection.close()


async def places_with(db, text):
    """Every `table.column` in the database that holds the text, as text, inside JSON or as bytes."""
    columns = await db.fetch(
        """SELECT table_name, column_name FROM information_schema.columns
        JOIN information_schema.tables USING (table_schema, table_name)
        WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'"""
    )
    searches = (
        f"""SELECT '{table}.{column}' FROM "{table}" WHERE "{column}"::text ~* $1""" for table, column in columns
    )
    return {place for (place,) in await db.fetch(" UNION ".join(searches), f"{text}|{text.encode().hex()}")}


@contextmanager
def temporary_postgres():
    """Its files are in memory where there is room, since each test copies and deletes hundreds of them."""
    in_memory = SHARED_MEMORY.is_dir() and shutil.disk_usage(SHARED_MEMORY).free > 8 * 2**30
    with (
        tempfile.TemporaryDirectory(prefix="gql-server-tests-", dir=SHARED_MEMORY if in_memory else None) as directory,
        Postgres(Path(directory)) as postgres,
    ):
        yield postgres


def _name_in(url):
    return url.partition("?")[0].rpartition("/")[2]


class Postgres:
    def __init__(self, directory, **settings):
        self.cluster = Cluster(directory / "postgres", SETTINGS | settings)
        self.socket_dir = self.cluster.socket_dir
        self.bin_dir = self.cluster.bin_dir
        self.url = self.cluster.url
        self._numbers = itertools.count()
        self._discarded = []

    def __enter__(self):
        self.cluster.start()
        with ThreadPoolExecutor() as thread:
            thread.submit(asyncio.run, self._migrate()).result()
        return self

    def __exit__(self, *_):
        self.cluster.stop()

    async def _migrate(self):
        await migrate(self.url)
        await sql(socket_url(self.socket_dir, "template1"), "CREATE DATABASE migrated TEMPLATE postgres")
        # A first connection writes a cache of the catalog, which the copies then have too.
        await sql(socket_url(self.socket_dir, "migrated"), "SELECT")

    async def create_database(self, template="migrated", options=""):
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

    async def drop_database(self, url):
        await sql(self.url, f"DROP DATABASE {_name_in(url)} WITH (FORCE)")

    def discard_database(self, url):
        """Has it dropped one test later. While its connections are still closing, a drop would sleep for 0.1 s."""
        self._discarded.append(_name_in(url))

    async def start(self):
        await asyncio.to_thread(self.cluster.start)

    async def stop(self):
        await asyncio.to_thread(self.cluster.stop)

    async def restart(self):
        await self.stop()
        await self.start()
