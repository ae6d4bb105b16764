"""Brings a database up to this program's schema."""

from pathlib import Path

import asyncpg

from gql_server.db.database import Record, connect_once
from gql_server.errors import StartupError

OLDEST_POSTGRES = 14
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"


async def migrate(url: str, directory: Path = MIGRATIONS) -> list[str]:
    """Applies what is missing, all or nothing, and returns the names of those files."""
    files = {int(path.name.partition("_")[0]): path for path in sorted(directory.glob("*.sql"))}
    connection = await connect_once(url)
    try:
        # One transaction and a lock that ends with it: all that a transaction-mode pooler keeps together.
        async with connection.transaction(isolation="read_committed"):
            await _check_server(connection)
            await connection.execute(
                "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;"
                "SELECT pg_advisory_xact_lock(hashtextextended('gql_server_migrations', 0))"
            )
            applied = await _applied_versions(connection)
            if unknown := applied - files.keys():
                raise StartupError(
                    f"The database is newer than this program: it has migration {max(unknown)}, "
                    f"and this gql-server knows up to {max(files)}. Upgrade gql-server."
                )
            missing = {version: path for version, path in files.items() if version not in applied}
            for version, path in missing.items():
                await connection.execute(path.read_text(encoding="utf-8"))
                await connection.execute("INSERT INTO gql_server_migrations VALUES ($1, $2)", version, path.name)
            return [path.name for path in missing.values()]
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise StartupError(
            f"Cannot migrate the database: {cause}. gql-server needs a database of its own, where it may add tables."
        ) from None
    finally:
        await connection.close()


async def _check_server(connection: "asyncpg.Connection[Record]") -> None:
    major = connection.get_server_version().major
    if major < OLDEST_POSTGRES:
        raise StartupError(f"The database runs Postgres {major}; gql-server needs {OLDEST_POSTGRES} or newer.")
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding != "UTF8":
        raise StartupError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8' instead.")


async def _applied_versions(connection: "asyncpg.Connection[Record]") -> set[int]:
    # Asked first, because IF NOT EXISTS needs the right to create tables even when there is nothing to do.
    if not await connection.fetchval("SELECT to_regclass('gql_server_migrations') IS NOT NULL"):
        await connection.execute(
            """CREATE TABLE gql_server_migrations (
                version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now()
            )"""
        )
    return {row["version"] for row in await connection.fetch("SELECT version FROM gql_server_migrations")}
