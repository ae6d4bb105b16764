"""A schema that lasts for one command, in a database that may be in use."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gql_server.storage.db.database import connect_once


def in_schema(url: str, schema: str) -> str:
    """Where a URL repeats a parameter, the last one counts."""
    separator = " " if "://" not in url else "&" if "?" in url else "?"
    return f"{url}{separator}schema={schema}"


@asynccontextmanager
async def scratch_schema(url: str) -> AsyncIterator[str]:
    """Gives an unused name, and drops the schema that a migration has made under it."""
    name = f"gql_scratch_{secrets.token_hex(8)}"
    try:
        yield name
    finally:
        connection = await connect_once(url)
        try:
            await connection.execute(f"DROP SCHEMA IF EXISTS {name} CASCADE")
        finally:
            await connection.close()
