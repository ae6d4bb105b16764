"""Stores passages' vectors, and finds the nearest.

Postgres picks candidates by how many of their signs differ from the query's, which it can count without any extension.
The candidates are then ranked by their whole vectors. Where pgvector is installed, it indexes the signs.
"""

import logging
import struct
from contextlib import suppress
from operator import mul

import asyncpg

from gql_server.base.errors import StartupError
from gql_server.catalog.knowledge.embedders import Vector
from gql_server.storage.db.database import Database, Reader, connect_once

logger = logging.getLogger(__name__)

# A passage's document and start.
PassageKey = tuple[str, int]

CANDIDATES = 300
# Up to this many passages a scan is quick, and unlike the index it misses nothing.
SCANNED_PASSAGES = 20_000

_OF_BASES = "tenant_id = $1 AND knowledge_base_id = ANY ($2) AND model = $3"
# The first release that searches on when a filter drops what the index found is 0.8.
_PGVECTOR_SCHEMA = """
SELECT extnamespace::regnamespace::text FROM pg_extension
WHERE extname = 'vector' AND string_to_array(extversion, '.')::integer[] >= '{0,8}'
"""
_INDEX_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)"
_SCHEMA_IF_INDEX_SERVES = f"""{_PGVECTOR_SCHEMA} AND ({_INDEX_IS_VALID})
AND (SELECT sum(passage_count) FROM knowledge_bases WHERE tenant_id = $2 AND id = ANY ($3)) > $4"""


def signs_of(vector: Vector) -> str:
    return "".join("1" if value > 0 else "0" for value in vector)


def packed(vector: Vector) -> bytes:
    return struct.pack(f"<{len(vector)}e", *vector)


async def similarities(
    db: Database, tenant: str, base_ids: list[str], model: str, query: Vector, also: list[PassageKey]
) -> dict[PassageKey, float]:
    """The cosines of the passages nearest to the query, and of those in `also` that have a vector."""
    size, arguments = len(query), (tenant, base_ids, model, signs_of(query))
    select = f"SELECT document_id, start, vector FROM passage_vectors WHERE length(signs) = {size}"
    if schema := await db.fetchval(_SCHEMA_IF_INDEX_SERVES, _index_name(size), tenant, base_ids, SCANNED_PASSAGES):
        async with db.transaction() as tx:
            # Without sorts, the planner can only take the index.
            await tx.connection.execute(
                f"SET LOCAL hnsw.ef_search = {CANDIDATES}; SET LOCAL hnsw.iterative_scan = relaxed_order; "
                "SET LOCAL enable_sort = off"
            )
            distance = f"signs::bit({size}) OPERATOR({schema}.<~>) $4::text::bit({size})"
            records = await tx.fetch(f"{select} AND {_OF_BASES} ORDER BY {distance} LIMIT {CANDIDATES}", *arguments)
    else:
        records = await db.fetch(
            f"""{select} AND ctid = ANY (ARRAY(
                SELECT ctid FROM passage_vectors WHERE {_OF_BASES} AND length(signs) = {size}
                ORDER BY bit_count(signs # (SELECT $4::text::bit({size}))) LIMIT {CANDIDATES}
            ))""",
            *arguments,
        )
    records += await db.fetch(
        f"""{select} AND tenant_id = $1 AND model = $2
        AND (document_id, start) IN (SELECT * FROM unnest($3::uuid[], $4::integer[]))""",
        tenant,
        model,
        [document_id for document_id, _ in also],
        [start for _, start in also],
    )
    unpack = struct.Struct(f"<{size}e").unpack
    return {(document_id, start): sum(map(mul, query, unpack(vector))) for document_id, start, vector in records}


async def index_vectors(db: Reader, url: str, model: str) -> None:
    """Builds pgvector's index once a tenant has more passages than are scanned. `url` must bypass any pooler."""
    size = await db.fetchval(
        """SELECT length(signs) FROM passage_vectors WHERE model = $1 AND knowledge_base_id = ANY (ARRAY(
            SELECT unnest(array_agg(id)) FROM knowledge_bases GROUP BY tenant_id HAVING sum(passage_count) > $2
        )) LIMIT 1""",
        model,
        SCANNED_PASSAGES,
    )
    if not size or await db.fetchval(_INDEX_IS_VALID, name := _index_name(size)):
        return
    if not await db.fetch("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        return
    with suppress(StartupError):  # the database is away
        # A connection of its own, because the build may take longer than a statement is allowed.
        connection = await connect_once(url)
        try:
            if not await connection.fetchval("SELECT pg_try_advisory_lock(hashtextextended($1, 0))", name):
                return
            search_path = await db.fetchval("SHOW search_path")  # our tables may have a schema of their own
            await connection.execute("SELECT set_config('search_path', $1, false)", search_path)
            with suppress(asyncpg.InsufficientPrivilegeError):
                await connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
            if not (schema := await connection.fetchval(_PGVECTOR_SCHEMA)):
                logger.warning("Search would be faster with pgvector 0.8 or newer. Run CREATE EXTENSION vector.")
            elif not await connection.fetchval(_INDEX_IS_VALID, name):
                await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
                await connection.execute(
                    f"""CREATE INDEX CONCURRENTLY {name} ON passage_vectors
                    USING hnsw ((signs::bit({size})) {schema}.bit_hamming_ops) WHERE length(signs) = {size}"""
                )
        finally:
            connection.terminate()


def _index_name(size: int) -> str:
    return f"passage_vectors_nearest_{size}"
