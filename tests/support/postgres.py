"""A real Postgres for tests, with databases cloned from a migrated template."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import asyncpg

from gql_server.db.cluster import Cluster, socket_url
from gql_server.db.migrate import migrate

SETTINGS = {"fsync": "off", "full_page_writes": "off", "max_connections": "200"}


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


class Postgres:
    def __init__(self, directory, **settings):
        self.cluster = Cluster(directory / "postgres", SETTINGS | settings)
        self.socket_dir = self.cluster.socket_dir
        self.bin_dir = self.cluster.bin_dir
        self.url = self.cluster.url
        self._numbers = itertools.count()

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

    async def create_database(self, template="migrated", options=""):
        name = f"test_{next(self._numbers)}"
        await sql(self.url, f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        return socket_url(self.socket_dir, name)

    async def drop_database(self, url):
        name = url.partition("?")[0].rpartition("/")[2]
        await sql(self.url, f"DROP DATABASE {name} WITH (FORCE)")

    async def start(self):
        await asyncio.to_thread(self.cluster.start)

    async def stop(self):
        await asyncio.to_thread(self.cluster.stop)

    async def restart(self):
        await self.stop()
        await self.start()
