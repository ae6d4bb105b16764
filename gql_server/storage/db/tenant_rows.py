"""Copies, compares and deletes all rows of one tenant, in whatever tables the migrations have made."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Literal

from gql_server.base.errors import StartupError
from gql_server.base.sandboxes import real_tenant_sql
from gql_server.storage.db.database import connect_once
from gql_server.storage.db.migration_files import read_migrations
from gql_server.storage.db.pool import Connection
from gql_server.storage.db.schemas import enter_schema, find_schema
from gql_server.storage.db.urls import parse_url

_CHUNKS_IN_FLIGHT = 16
# Without limits, and so that both databases spell a row alike.
_SETTINGS = """SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
SET LOCAL TimeZone = UTC; SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL bytea_output = hex"""
_TABLES = """
SELECT relname, ARRAY(
    SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
    ORDER BY attname COLLATE "C"
), ARRAY(
    SELECT parent.relname::text FROM pg_constraint JOIN pg_class parent ON parent.oid = confrelid
    WHERE conrelid = class.oid AND confrelid <> conrelid
) FROM pg_class class WHERE relkind = 'r' AND oid IN (SELECT to_regclass(name) FROM unnest($1::text[]) name)
ORDER BY relname"""


@dataclass(frozen=True)
class TenantTable:
    name: str
    columns: list[str]

    @property
    def rows(self) -> str:
        """SQL for the rows of the tenant in $1, with those of its sandboxes."""
        column = "id" if self.name == "tenants" else "tenant_id"
        return f"FROM {self.name} WHERE {real_tenant_sql(column)} = $1"


@dataclass(frozen=True)
class LongConnection:
    """A connection for statements that take as long as they need."""

    connection: Connection
    schema: str | None

    @asynccontextmanager
    async def transaction(
        self, isolation: Literal["read_committed", "repeatable_read"] = "read_committed"
    ) -> AsyncIterator[Connection]:
        async with self.connection.transaction(isolation=isolation):
            await self.connection.execute(_SETTINGS)
            await enter_schema(self.connection, self.schema)
            yield self.connection


@asynccontextmanager
async def long_connection(url: str) -> AsyncIterator[LongConnection]:
    connection = await connect_once(url)
    try:
        async with connection.transaction():
            schema = await find_schema(connection, parse_url(url).schema)
        yield LongConnection(connection, schema)
    finally:
        connection.terminate()


async def tenant_tables(connection: Connection) -> list[TenantTable]:
    """Gives the tables that hold tenants' rows, each after those that it refers to."""
    migrations = read_migrations()
    if await connection.fetchval("SELECT max(version) FROM gql_server_migrations") > migrations[-1].version:
        raise StartupError("A database is newer than this program, which may not know all of its tables. Upgrade it.")
    names = [statement.new_table for migration in migrations for statement in migration.statements]
    records = await connection.fetch(_TABLES, list(filter(None, names)))
    tables = {name: TenantTable(name, columns) for name, columns, _ in records}
    order = TopologicalSorter({name: parents for name, _, parents in records}).static_order()
    return [tables[name] for name in order if name == "tenants" or "tenant_id" in tables[name].columns]


async def tables_with_rows(connection: Connection, tables: list[TenantTable], tenant: str) -> list[TenantTable]:
    return [table for table in tables if await connection.fetch(f"SELECT {table.rows} LIMIT 1", tenant)]


async def copy_rows(source: Connection, destination: Connection, table: TenantTable, tenant: str) -> int:
    """Streams the rows from one COPY into another. Returns their number."""
    chunks = asyncio.Queue[bytes | None](_CHUNKS_IN_FLIGHT)

    async def read() -> None:
        query = f"SELECT {', '.join(table.columns)} {table.rows}"
        await source.copy_from_query(query, tenant, output=chunks.put, format="binary")
        await chunks.put(None)

    async def received() -> AsyncIterator[bytes]:
        while (chunk := await chunks.get()) is not None:
            yield chunk

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(read())
        columns = [column.strip('"') for column in table.columns]
        status = await destination.copy_to_table(table.name, source=received(), columns=columns, format="binary")
    return int(status.split()[-1])


async def checksum(connection: Connection, table: TenantTable, tenant: str) -> tuple[object, ...]:
    """Gives the number of the rows, and a sum of their hashes, which their order does not change."""
    digest = f"sha256(convert_to(ROW({', '.join(table.columns)})::text, 'UTF8'))"
    number = f"('x' || left(encode({digest}, 'hex'), 16))::bit(64)::bigint"
    (record,) = await connection.fetch(f"SELECT count(*), sum({number}) {table.rows}", tenant)
    return tuple(record)


async def delete_rows(connection: Connection, tables: list[TenantTable], tenant: str) -> None:
    """Goes on until none is left, because triggers note some deletions in other tables."""
    while tables_left := await tables_with_rows(connection, tables, tenant):
        for table in reversed(tables_left):
            await connection.execute(f"DELETE {table.rows}", tenant)
