"""Keeps the index of the terms in documents' passages."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gql_server.base.pacing import batches, paced
from gql_server.base.search_terms import inner_terms, literal_terms, word_terms
from gql_server.catalog.knowledge.cutting import Cut, cut_passages
from gql_server.catalog.knowledge.rows import Document, KnowledgeBase
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.tables import Table

# Raise it when passages or their terms are made in another way. Workers then index every document anew.
TERMS_VERSION = 3
_PASSAGES_PER_WRITE = 50
_TERMS_PER_WRITE = 20_000


@dataclass(slots=True)
class _IndexedPassage:
    tenant_id: str
    document_id: str
    start: int
    length: int
    knowledge_base_id: str
    term_count: int
    terms: list[int]
    frequencies: list[int]
    heading: str | None
    table_header: str | None
    page: int | None


_PASSAGES = Table("passages", _IndexedPassage, key=("tenant_id", "document_id", "start"), append_only=True)


def term_key(tenant: str, term: str) -> int:
    """Hashes a term with its tenant, so that a search never walks through another tenant's entries."""
    return int.from_bytes(hashlib.blake2b(f"{tenant}\n{term}".encode(), digest_size=8).digest(), signed=True)


async def _cuts_between_writes(tx: Transaction, text: str) -> AsyncIterator[Cut]:
    """Writes what was put after each few, because Postgres ends a transaction that is idle for long."""
    some = batches(cut_passages(text), _PASSAGES_PER_WRITE)
    while cuts := await asyncio.to_thread(next, some, None):
        async for cut in paced(cuts):
            yield cut
        if len(cuts) < _PASSAGES_PER_WRITE:
            return
        await tx.flush()


async def index_document(tx: Transaction, base: KnowledgeBase, document: Document) -> None:
    """Indexes each passage with its title, headings and header. Hold the base's lock, and put the base after."""
    passages_with: Counter[int] = Counter()
    async for cut in _cuts_between_writes(tx, document.text):
        text = "\n".join(filter(None, [document.title, cut.heading, cut.table_header, cut.text]))
        frequencies = Counter(word_terms(text))
        length = frequencies.total()
        frequencies.update([*inner_terms(text), *literal_terms(text)])
        terms = [term_key(base.tenant_id, term) for term in frequencies]
        tx.put(
            _PASSAGES,
            _IndexedPassage(
                tenant_id=base.tenant_id,
                document_id=document.id,
                start=cut.start,
                length=len(cut.text),
                knowledge_base_id=base.id,
                term_count=length,
                terms=terms,
                frequencies=list(frequencies.values()),
                heading=cut.heading,
                table_header=cut.table_header,
                page=cut.page,
            ),
        )
        passages_with.update(terms)
        base.passage_count += 1
        base.term_count += length
    await _count_terms(tx, base, passages_with)


async def unindex_document(tx: Transaction, base: KnowledgeBase, document_id: str) -> None:
    """Deletes a document's passages. Hold the base's lock, and put the base afterwards."""
    passages_with: Counter[int] = Counter()
    passages = await tx.fetch(
        "DELETE FROM passages WHERE tenant_id = $1 AND document_id = $2 RETURNING term_count, terms",
        base.tenant_id,
        document_id,
    )
    async for length, terms in paced(passages):
        passages_with.subtract(terms)
        base.passage_count -= 1
        base.term_count -= length
    await _count_terms(tx, base, passages_with)
    for terms in batches(passages_with, _TERMS_PER_WRITE):
        await tx.fetch(
            "DELETE FROM knowledge_terms "
            "WHERE tenant_id = $1 AND knowledge_base_id = $2 AND term = ANY ($3) AND passage_count = 0",
            base.tenant_id,
            base.id,
            terms,
        )


async def _count_terms(tx: Transaction, base: KnowledgeBase, changes: Counter[int]) -> None:
    for terms in batches(changes, _TERMS_PER_WRITE):
        await tx.fetch(
            """
            INSERT INTO knowledge_terms AS known SELECT $1, $2, * FROM unnest($3::bigint[], $4::integer[])
            ON CONFLICT (tenant_id, knowledge_base_id, term)
            DO UPDATE SET passage_count = known.passage_count + EXCLUDED.passage_count
            """,
            base.tenant_id,
            base.id,
            terms,
            [changes[term] for term in terms],
        )
