"""Brings a database up to this program's schema, while other processes go on using it.

A new database is built in one transaction. One that is in use is upgraded one statement at a time, each committed
with a note of the progress, so that locks are short and a process that is killed can be followed by another.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import asyncpg

from gql_server.base.errors import StartupError
from gql_server.storage.db.database import connect_once, is_behind_pooler
from gql_server.storage.db.migration_files import MIGRATIONS, Migration, Statement, read_migrations
from gql_server.storage.db.pool import Connection
from gql_server.storage.db.schemas import close_tables, enter_schema, find_schema, make_schema, revocations
from gql_server.storage.db.urls import parse_url

log = logging.getLogger(__name__)
Result = TypeVar("Result")

OLDEST_POSTGRES = 14
# All who want a table queue behind a statement that waits to alter it, so that statement soon gives way.
_LOCK_TIMEOUT_MS = 200
_LONGEST_PAUSE_SECONDS = 2.0
_WARN_EVERY_SECONDS = 10

# `statements_done` is NULL once a migration is complete. Version 0.1.0 made the table without the last two columns.
_PREPARE_LEDGER = """
    CREATE TABLE IF NOT EXISTS gql_server_migrations (
        version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
    );
    ALTER TABLE gql_server_migrations
        ADD COLUMN IF NOT EXISTS statements_done integer,
        ADD COLUMN IF NOT EXISTS incompatible boolean NOT NULL DEFAULT false
"""
_RECORD = """
    INSERT INTO gql_server_migrations (version, name, incompatible, statements_done) VALUES ($1, $2, $3, $4)
    ON CONFLICT (version) DO UPDATE SET statements_done = $4, applied_at = now()
"""


async def migrate(url: str, directory: Path = MIGRATIONS) -> list[str]:
    """Applies what is missing, and returns the names of those files."""
    migrations = read_migrations(directory)
    try:
        async with _connection(url) as guard:
            named = parse_url(url).schema
            # Without the lock, so that an older program can restart while a newer one builds an index.
            async with guard.transaction(isolation="read_committed"):
                await _check_server(guard)
                await enter_schema(guard, await find_schema(guard, named))
                progress = await _progress(guard, migrations)
                if not _missing(migrations, progress) and not await revocations(guard, _tables(migrations, progress)):
                    return []
            async with _migration_lock(guard):
                schema = await find_schema(guard, named)
                await enter_schema(guard, schema)
                progress = await _progress(guard, migrations)
                missing = _missing(migrations, progress)
                if not progress:
                    await make_schema(guard, named)
                    await _build(guard, missing)
                else:
                    await _drop_snapshot(guard)
                    await _upgrade(url, schema, migrations, progress)
            return [migration.name for migration in missing]
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise StartupError(
            f"Cannot migrate the database: {cause}. "
            "gql-server needs a database of its own, or a schema named gql_server, where it may add tables."
        ) from None


@asynccontextmanager
async def _connection(url: str) -> AsyncIterator[Connection]:
    connection = await connect_once(url)
    try:
        yield connection
    finally:
        await connection.close()


async def _check_server(connection: Connection) -> None:
    major = connection.get_server_version().major
    if major < OLDEST_POSTGRES:
        raise StartupError(f"The database runs Postgres {major}; gql-server needs {OLDEST_POSTGRES} or newer.")
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding != "UTF8":
        raise StartupError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8' instead.")


async def _progress(connection: Connection, migrations: list[Migration]) -> dict[int, int | None]:
    """For each version that was begun, how many of its statements are done, or None if all are."""
    # In a savepoint that is rolled back, so as to keep no lock on the table.
    await connection.execute("SAVEPOINT reading")
    exists = await connection.fetchval("SELECT to_regclass('gql_server_migrations') IS NOT NULL")
    rows = await connection.fetch("SELECT * FROM gql_server_migrations ORDER BY version") if exists else []
    await connection.execute("ROLLBACK TO reading; RELEASE reading")

    known = {migration.version for migration in migrations}
    for row in rows:
        if row.get("incompatible") and row["version"] not in known:
            raise StartupError(
                f"The database is newer than this program: it has migration {row['version']} ({row['name']}), "
                "which older programs cannot work with. Upgrade gql-server."
            )
    return {row["version"]: row.get("statements_done") for row in rows}


def _missing(migrations: list[Migration], progress: dict[int, int | None]) -> list[Migration]:
    return [migration for migration in migrations if progress.get(migration.version, 0) is not None]


def _tables(migrations: list[Migration], progress: dict[int, int | None]) -> list[str]:
    """Those that we have made so far. One that a later statement names may be an app's."""
    done = (migration.statements[: progress.get(migration.version, 0)] for migration in migrations)
    return [statement.new_table for statements in done for statement in statements if statement.new_table]


@asynccontextmanager
async def _migration_lock(connection: Connection) -> AsyncIterator[None]:
    """Held by an open transaction, which is all that a transaction-mode pooler keeps together.

    Others poll for it. A statement that waited would hold a snapshot, and CREATE INDEX CONCURRENTLY waits for those.
    """
    warn_at = time.monotonic() + _WARN_EVERY_SECONDS
    while True:
        async with connection.transaction(isolation="read_committed"):
            if await connection.fetchval("SELECT pg_try_advisory_xact_lock(hashtextextended('gql_server_schema', 0))"):
                await connection.execute(
                    "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
                )
                yield
                return
        if time.monotonic() > warn_at:
            log.warning("Waiting for another process to finish migrating the database.")
            warn_at += _WARN_EVERY_SECONDS
        await asyncio.sleep(0.1)


async def _drop_snapshot(connection: Connection) -> None:
    """The last prepared statement keeps its snapshot until a simple one follows, and would hold up an index build."""
    await connection.execute("SELECT")


async def _build(connection: Connection, migrations: list[Migration]) -> None:
    """Sets up a new database, within the caller's transaction."""
    await connection.execute(_PREPARE_LEDGER)
    for migration in migrations:
        for statement in migration.statements:
            if statement.in_batches:
                await _in_batches(partial(connection.fetchval, statement.sql))
            else:
                await connection.execute(statement.transactional_sql)
        await _record(connection, migration, None)
    await close_tables(connection, _tables(migrations, await _progress(connection, migrations)))


async def _upgrade(url: str, schema: str | None, migrations: list[Migration], progress: dict[int, int | None]) -> None:
    async with _connection(url) as connection:
        async with connection.transaction():
            behind_pooler = await is_behind_pooler(connection, url)
        if not behind_pooler:  # A pooler would hand the settings on to its other clients.
            await connection.execute("SET statement_timeout = 0; SET lock_timeout = 0")
        await _transact(connection, schema, "REVOKE", partial(close_tables, connection, _tables(migrations, progress)))
        await _transact(connection, schema, _PREPARE_LEDGER, partial(connection.execute, _PREPARE_LEDGER))
        for migration in _missing(migrations, progress):
            log.info("Applying migration %s.", migration.name)
            done = progress.get(migration.version) or 0
            for number, statement in enumerate(migration.statements[done:], done + 1):
                try:
                    await _apply(connection, schema, statement, partial(_record, connection, migration, number))
                except asyncpg.PostgresError as error:
                    cause = str(error).partition("\n")[0]
                    raise StartupError(
                        f"Cannot migrate the database: {cause} (statement {number} of {migration.name}). "
                        "The next start goes on from that statement."
                    ) from None
            await _transact(connection, schema, _RECORD, partial(_record, connection, migration, None))


async def _apply(
    connection: Connection, schema: str | None, statement: Statement, record: Callable[[], Awaitable[None]]
) -> None:
    """Runs one statement of an upgrade, and `record` to note it. What cannot commit with its note can be repeated."""
    sql = statement.sql

    async def run_and_record() -> None:
        await connection.execute(sql)
        if statement.new_table:
            await close_tables(connection, [statement.new_table])
        await record()

    if statement.concurrent_index:
        await _retrying(sql, partial(_change_index, connection, schema, statement))
    elif statement.in_batches:
        await _in_batches(lambda after: _transact(connection, schema, sql, partial(connection.fetchval, sql, after)))
    else:
        await _transact(connection, schema, sql, run_and_record)
        return
    await _transact(connection, schema, _RECORD, record)


async def _record(connection: Connection, migration: Migration, statements_done: int | None) -> None:
    await connection.execute(_RECORD, migration.version, migration.name, migration.incompatible, statements_done)


async def _in_batches(run_batch: Callable[[object], Awaitable[object]]) -> None:
    after = await run_batch(None)
    while after is not None:
        after = await run_batch(after)


async def _change_index(connection: Connection, schema: str | None, statement: Statement) -> None:
    """Outside a transaction a pooler keeps no search path, so the statements name the schema."""
    index = f"{schema}.{statement.concurrent_index}" if schema else statement.concurrent_index
    # A build that was cut off leaves an invalid index, or a whole one that was not recorded.
    await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {index}")
    if statement.sql.upper().startswith("CREATE"):
        await connection.execute(statement.index_sql_in(schema) if schema else statement.sql)


async def _transact(
    connection: Connection, schema: str | None, sql: str, work: Callable[[], Awaitable[Result]]
) -> Result:
    """Does the work in a transaction of its own, which gives way and tries again whenever it must wait for a lock."""

    async def attempt() -> Result:
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(f"SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {_LOCK_TIMEOUT_MS}")
            await enter_schema(connection, schema)
            return await work()

    return await _retrying(sql, attempt)


async def _retrying(sql: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
    pause, warn_at = 0.1, time.monotonic() + _WARN_EVERY_SECONDS
    while True:
        try:
            return await attempt()
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            if time.monotonic() > warn_at:
                log.warning(
                    "The migration waits for a long transaction to end. It has to run: %s", " ".join(sql.split())
                )
                warn_at += _WARN_EVERY_SECONDS
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
