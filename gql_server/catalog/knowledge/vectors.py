"""Stores passages' vectors, and finds the nearest.

Postgres picks candidates by how many of their signs differ from the query's, which it can count without any extension.
The candidates are then ranked by their whole vectors. Where pgvector is installed, it indexes the signs.
"""

import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from operator import mul

from gql_server.catalog.knowledge.audiences import Searcher, may_be_found
from gql_server.catalog.knowledge.embedders import Vector
from gql_server.catalog.knowledge.vector_index import pgvector_schema_if_indexed
from gql_server.storage.db.database import Database, Transaction

# A passage's document and start.
PassageKey = tuple[str, int]

CANDIDATES = 300

_SEARCHED = f"tenant_id = $1 AND knowledge_base_id = ANY ($2) AND model = $3 AND {may_be_found(5)}"
_VECTORS_OF_DOCUMENT = """
SELECT start, length, heading, table_header, model, signs::text, vector
FROM passage_vectors JOIN passages USING (tenant_id, document_id, start) WHERE tenant_id = $1 AND document_id = $2
"""
_PUT_BACK = """
INSERT INTO passage_vectors (tenant_id, document_id, start, knowledge_base_id, model, signs, vector)
SELECT $1, $2, start, knowledge_base_id, model, signs::varbit, vector
FROM unnest($3::integer[], $4::integer[], $5::text[], $6::text[], $7::text[], $8::text[], $9::bytea[])
    AS kept (start, length, heading, table_header, model, signs, vector)
JOIN passages USING (start, length) WHERE tenant_id = $1 AND document_id = $2
AND (passages.heading, passages.table_header) IS NOT DISTINCT FROM (kept.heading, kept.table_header)
"""


def signs_of(vector: Vector) -> str:
    return "".join("1" if value > 0 else "0" for value in vector)


def packed(vector: Vector) -> bytes:
    return struct.pack(f"<{len(vector)}e", *vector)


@asynccontextmanager
async def keeping_vectors(tx: Transaction, tenant: str, document_id: str) -> AsyncIterator[None]:
    """While an unchanged text is cut anew: each passage that comes out the same gets its vector back."""
    vectors = await tx.fetch(_VECTORS_OF_DOCUMENT, tenant, document_id)
    yield
    if vectors:
        await tx.fetch(_PUT_BACK, tenant, document_id, *zip(*vectors, strict=True))


async def similarities(
    db: Database,
    tenant: str,
    base_ids: list[str],
    searcher: Searcher,
    model: str,
    query: Vector,
    also: list[PassageKey],
) -> dict[PassageKey, float]:
    """The cosines of the passages nearest to the query, and of those in `also` that have a vector."""
    size, arguments = len(query), (tenant, base_ids, model, signs_of(query), searcher.groups, searcher.owner)
    records = []
    select = f"SELECT document_id, start, vector FROM passage_vectors WHERE length(signs) = {size}"
    if schema := await pgvector_schema_if_indexed(db, tenant, base_ids, size):
        async with db.transaction() as tx:
            # Without sorts, the planner can only take the index.
            await tx.connection.execute(
                f"SET LOCAL hnsw.ef_search = {CANDIDATES}; SET LOCAL hnsw.iterative_scan = relaxed_order; "
                "SET LOCAL enable_sort = off"
            )
            distance = f"signs::bit({size}) OPERATOR({schema}.<~>) $4::text::bit({size})"
            records = await tx.fetch(f"{select} AND {_SEARCHED} ORDER BY {distance} LIMIT {CANDIDATES}", *arguments)
    # The index gives up after a while, so it comes back short if most of the nearest passages are for others.
    if len(records) < CANDIDATES:
        records = await db.fetch(
            f"""{select} AND ctid = ANY (ARRAY(
                SELECT ctid FROM passage_vectors WHERE {_SEARCHED} AND length(signs) = {size}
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
