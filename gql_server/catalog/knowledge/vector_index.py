"""Builds pgvector's index of the passages' signs, in a database and through a pooler that an app may share."""

import logging
from contextlib import AsyncExitStack, suppress

import asyncpg

from gql_server.base.errors import StartupError
from gql_server.storage.db.database import Reader, connect_once, is_behind_pooler
from gql_server.storage.db.pool import Connection

logger = logging.getLogger(__name__)

# Up to this many passages a scan is quick, and unlike the index it misses nothing.
SCANNED_PASSAGES = 20_000

# The first release that searches on when a filter drops what the index found is 0.8.
_PGVECTOR_SCHEMA = """
SELECT extnamespace::regnamespace::text FROM pg_extension
WHERE extname = 'vector' AND string_to_array(extversion, '.')::integer[] >= '{0,8}'
"""
_INDEX_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)"
_SCHEMA_IF_INDEX_SERVES = f"""{_PGVECTOR_SCHEMA} AND ({_INDEX_IS_VALID})
AND (SELECT sum(passage_count) FROM knowledge_bases WHERE tenant_id = $2 AND id = ANY ($3)) > $4"""
_SIZE_TO_INDEX = """
SELECT length(signs) FROM passage_vectors WHERE model = $1 AND knowledge_base_id = ANY (ARRAY(
    SELECT unnest(array_agg(id)) FROM knowledge_bases GROUP BY tenant_id HAVING sum(passage_count) > $2
)) LIMIT 1
"""
_OUR_SCHEMA = """SELECT quote_ident(nspname) FROM pg_namespace
WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = 'passage_vectors'::regclass)"""
# A database has an extension only once, so it goes where an app looks for it. Supabase has a schema for them.
_SHARED_SCHEMA = "SELECT CASE WHEN 'extensions' = ANY (current_schemas(false)) THEN 'extensions' ELSE 'public' END"


async def pgvector_schema_if_indexed(db: Reader, tenant: str, base_ids: list[str], size: int) -> str | None:
    """The extension's schema, if a search of these bases should use the index."""
    schema: str | None = await db.fetchval(
        _SCHEMA_IF_INDEX_SERVES, _index_name(size), tenant, base_ids, SCANNED_PASSAGES
    )
    return schema


async def index_vectors(db: Reader, url: str, model: str) -> None:
    """Builds the index once a tenant has more passages than are scanned."""
    size = await db.fetchval(_SIZE_TO_INDEX, model, SCANNED_PASSAGES)
    if not size or await db.fetchval(_INDEX_IS_VALID, name := _index_name(size)):
        return
    if not await db.fetch("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        return
    # Connections of its own, because the build may take longer than a statement is allowed.
    async with AsyncExitStack() as stack:
        try:
            stack.callback((locker := await connect_once(url)).terminate)
            stack.callback((builder := await connect_once(url)).terminate)
        except StartupError:  # the database is away
            return
        # The lock lasts for a transaction, which is all that a pooler keeps together.
        async with locker.transaction(isolation="read_committed"):
            if not await locker.fetchval("SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))", name):
                return
            # As a simple statement, this also drops the snapshot of the last one, which the build would wait for.
            await locker.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            with suppress(asyncpg.InsufficientPrivilegeError, asyncpg.InvalidSchemaNameError):
                await builder.execute(
                    f"CREATE EXTENSION IF NOT EXISTS vector SCHEMA {await _ask(builder, _SHARED_SCHEMA)}"
                )
            if not (pgvector := await db.fetchval(_PGVECTOR_SCHEMA)):
                logger.warning("Search would be faster with pgvector 0.8 or newer. Run CREATE EXTENSION vector.")
            elif not await db.fetchval(_INDEX_IS_VALID, name):
                await _build(builder, url, await db.fetchval(_OUR_SCHEMA), pgvector, size)


async def _build(connection: Connection, url: str, schema: str, pgvector: str, size: int) -> None:
    """Leaves no setting behind in a pooler, which would hand it on to its other clients."""
    name = _index_name(size)
    index = f"""{name} ON {schema}.passage_vectors
    USING hnsw ((signs::bit({size})) {pgvector}.bit_hamming_ops) WHERE length(signs) = {size}"""
    async with connection.transaction():
        behind_pooler = await is_behind_pooler(connection, url)
    if not behind_pooler:
        await connection.execute("SET statement_timeout = 0; SET lock_timeout = 0")
    await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {schema}.{name}")
    if await _ask(connection, "SHOW statement_timeout") == "0":
        await connection.execute(f"CREATE INDEX CONCURRENTLY {index}")
    else:
        # Only a transaction can lift the limit here, and a build inside one makes writes of vectors wait.
        async with connection.transaction():
            await connection.execute(f"SET LOCAL statement_timeout = 0; CREATE INDEX {index}")


async def _ask(connection: Connection, sql: str) -> object:
    """In a transaction, so that a pooler prepares and runs the statement on one connection."""
    async with connection.transaction():
        return await connection.fetchval(sql)


def _index_name(size: int) -> str:
    return f"passage_vectors_nearest_{size}"
