"""Cuts documents into passages, and keeps the index of their terms."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from gql_server.db.database import Transaction
from gql_server.db.tables import Table
from gql_server.knowledge.rows import Document, KnowledgeBase
from gql_server.search_terms import indexed_terms

PASSAGE_CHARACTERS = 1200
# Where to cut, best first: after a paragraph, a sentence, a line, a word. Each finds its last match.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE)
    for pattern in (r"\n[ \t\r]*\n", r"\p{Sentence_Terminal}\s|[\u3002\uff01\uff1f]", r"\n", r"\s")
]
_VISIBLE = regex.compile(r"[^\s\ufeff]")
_PASSAGES_PER_WRITE = 50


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


_PASSAGES = Table("passages", _IndexedPassage, key=("tenant_id", "document_id", "start"), append_only=True)


def term_key(tenant: str, term: str) -> int:
    """Salted, so that a search never walks through another tenant's entries in the index."""
    return int.from_bytes(hashlib.blake2b(f"{tenant}\n{term}".encode(), digest_size=8).digest(), signed=True)


def cut_passages(text: str) -> Iterator[tuple[int, str]]:
    """Each passage with its offset. Together they hold all of the text but the space between them."""
    end = 0
    while visible := _VISIBLE.search(text, end):
        start = visible.start()
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            cuts = (pattern.search(text, start + PASSAGE_CHARACTERS // 3, end) for pattern in _BREAKS)
            end = next((cut.end() for cut in cuts if cut), end)
        yield start, text[start:end].rstrip()


async def index_document(tx: Transaction, base: KnowledgeBase, document: Document) -> None:
    """Hold the base's lock, and put the base afterwards. The title counts as part of each passage."""
    title_terms = list(indexed_terms(document.title))
    passages_with: Counter[int] = Counter()
    for count, (start, text) in enumerate(cut_passages(document.text), 1):
        frequencies = Counter([*title_terms, *indexed_terms(text)])
        terms = [term_key(base.tenant_id, term) for term in frequencies]
        length = frequencies.total()
        tx.put(
            _PASSAGES,
            _IndexedPassage(
                base.tenant_id, document.id, start, len(text), base.id, length, terms, list(frequencies.values())
            ),
        )
        passages_with.update(terms)
        base.passage_count += 1
        base.term_count += length
        if count % _PASSAGES_PER_WRITE == 0:
            await tx.flush()
    await _count_terms(tx, base, passages_with)


async def unindex_document(tx: Transaction, base: KnowledgeBase, document_id: str) -> None:
    """Hold the base's lock, and put the base afterwards."""
    passages_with: Counter[int] = Counter()
    for length, terms in await tx.fetch(
        "DELETE FROM passages WHERE tenant_id = $1 AND document_id = $2 RETURNING term_count, terms",
        base.tenant_id,
        document_id,
    ):
        passages_with.subtract(terms)
        base.passage_count -= 1
        base.term_count -= length
    await _count_terms(tx, base, passages_with)
    await tx.fetch(
        "DELETE FROM knowledge_terms "
        "WHERE tenant_id = $1 AND knowledge_base_id = $2 AND term = ANY ($3) AND passage_count = 0",
        base.tenant_id,
        base.id,
        list(passages_with),
    )


async def _count_terms(tx: Transaction, base: KnowledgeBase, changes: Counter[int]) -> None:
    await tx.fetch(
        """
        INSERT INTO knowledge_terms AS known SELECT $1, $2, * FROM unnest($3::bigint[], $4::integer[])
        ON CONFLICT (tenant_id, knowledge_base_id, term)
        DO UPDATE SET passage_count = known.passage_count + EXCLUDED.passage_count
        """,
        base.tenant_id,
        base.id,
        list(changes),
        list(changes.values()),
    )
