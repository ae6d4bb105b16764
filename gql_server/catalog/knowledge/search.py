"""Finds passages by their words (BM25) and, where there is an embedding model, by their meaning."""

import math
import re
from dataclasses import dataclass
from heapq import nlargest
from itertools import accumulate, chain

from gql_server.base.search_terms import literal_terms, query_spellings
from gql_server.catalog.knowledge.audiences import ANYONE, Searcher, hidden_documents, is_outside_audience, may_be_found
from gql_server.catalog.knowledge.embedders import Embedder
from gql_server.catalog.knowledge.passages import term_key
from gql_server.catalog.knowledge.vectors import PassageKey, similarities
from gql_server.catalog.usage.embeddings import Payer
from gql_server.storage.db.database import Database, Reader

QUERY_CHARACTERS = 10_000
_EMBEDDED_CHARACTERS = 2_000
# How many of each ranking's best are combined.
_COMBINED = 50
# An order number, an error code, a version or a name from a program: a model takes one for any other like it.
_CODE = re.compile(r"\d|[a-z][A-Z]|_")
_RAREST_TERMS = 32
_FIRST_CANDIDATES = 1_000
_K1, _B = 1.2, 0.75

_STATISTICS = f"""
SELECT term, sum(terms.passage_count), totals.passages, totals.terms, EXISTS ({hidden_documents(4)})
FROM knowledge_terms terms, (
    SELECT sum(passage_count)::float8 AS passages, sum(term_count)::float8 AS terms
    FROM knowledge_bases WHERE tenant_id = $1 AND id = ANY ($2)
) totals
WHERE tenant_id = $1 AND knowledge_base_id = ANY ($2) AND term = ANY ($3)
GROUP BY 1, 3, 4 ORDER BY 2, 1
"""

_BEST = f"""
SELECT document_id, start, (
    SELECT sum(
        weight * {_K1 + 1} / (
            1 + {_K1} * ({1 - _B} + {_B} * term_count::float8 / $6) / frequencies[array_position(terms, term)]
        )
    )
    FROM unnest($4::bigint[], $5::float8[]) AS query (term, weight)
) AS score
FROM passages WHERE terms && $3 AND tenant_id = $1 AND knowledge_base_id = ANY ($2) AND {may_be_found(8)}
ORDER BY score DESC, document_id, start LIMIT $7
"""

# The audience is checked again, because a document may have changed since its passage was ranked.
_PASSAGES = f"""
SELECT concat_ws(E'\\n', table_header, substr(text, start + 1, length)), id, title, source, score, heading, page,
    owner IS NOT NULL OR groups <> '{{}}', added_by_owner
FROM unnest($2::uuid[], $3::integer[], $4::float8[]) AS best (document_id, start, score)
JOIN passages USING (document_id, start) JOIN documents ON documents.tenant_id = $1 AND id = document_id
WHERE passages.tenant_id = $1 AND NOT ({is_outside_audience("$5::text[]", "$6::text")}) ORDER BY score DESC, id, start
"""

_HOLDING = """
SELECT document_id, start FROM unnest($2::uuid[], $3::integer[]) AS found (document_id, start)
JOIN passages USING (document_id, start) WHERE tenant_id = $1 AND coalesce(terms @> $4 OR terms @> $5, false)
"""

Scores = dict[PassageKey, float]


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    document_id: str
    title: str
    source: str | None
    score: float
    heading: str | None
    page: int | None
    # Its document is not for everyone.
    restricted: bool
    added_by_owner: bool


async def search_passages(
    db: Database,
    tenant: str,
    knowledge_base_ids: list[str],
    query: str,
    limit: int,
    embedder: Embedder | None = None,
    searcher: Searcher = ANYONE,
    payer: Payer | None = None,
) -> list[Passage]:
    """The best that the searcher may find, the best first. Bases that don't exist hold nothing."""
    query = query[:QUERY_CHARACTERS].strip()
    if (
        embedder
        and query
        and (vector := await embedder.embed_query(query[:_EMBEDDED_CHARACTERS], payer or Payer(tenant)))
    ):
        depth = max(limit, _COMBINED)
        by_words = await _best_by_words(db, tenant, knowledge_base_ids, searcher, query, depth)
        by_meaning = await similarities(db, tenant, knowledge_base_ids, searcher, embedder.name, vector, list(by_words))
        scores = _combined(by_words, by_meaning, depth)
        for key in await _holding_codes(db, tenant, query, by_words):
            scores[key] = 1 + by_words[key]
    else:
        scores = await _best_by_words(db, tenant, knowledge_base_ids, searcher, query, limit)
    if not (best := nlargest(limit, scores, key=scores.__getitem__)):
        return []
    records = await db.fetch(
        _PASSAGES, tenant, *zip(*best, strict=True), [scores[key] for key in best], searcher.groups, searcher.owner
    )
    return [Passage(*record) for record in records]


def _combined(by_words: Scores, by_meaning: Scores, depth: int) -> Scores:
    """The mean of both scores, each scaled to run from 0 to 1 over its best. Unlike ranks, it keeps a clear lead.

    A passage that has no vector yet counts by its words alone.
    """
    words, meaning = _scaled(by_words, depth), _scaled(by_meaning, depth)
    return {key: (words.get(key, 0) + meaning.get(key, words.get(key, 0))) / 2 for key in words | meaning}


def _scaled(scores: Scores, depth: int) -> Scores:
    best = nlargest(depth, scores.values())
    # Where there are only a few, the last of them is a match too, and must not count as nothing.
    low, high = best[-1] if len(best) == depth else 0, max(best, default=0)
    return {key: max(0, score - low) / (high - low) if high > low else 1 for key, score in scores.items()}


async def _holding_codes(db: Reader, tenant: str, query: str, found: Scores) -> list[PassageKey]:
    """Those of the passages that hold all of the query's codes, if it has any. They come first, ranked by words."""
    codes = " ".join(word for word in re.findall(r"\w+(?:[.-]\w+)*", query, re.ASCII) if _is_code(word))
    if not codes or not found:
        return []
    spellings = [[term_key(tenant, term) for term in terms] for terms in query_spellings(codes)]
    holding = await db.fetch(_HOLDING, tenant, *zip(*found, strict=True), spellings[0], spellings[-1])
    return [(id, start) for id, start in holding]


def _is_code(word: str) -> bool:
    return len(word) > 3 and _CODE.search(word) is not None


async def _best_by_words(
    db: Reader, tenant: str, knowledge_base_ids: list[str], searcher: Searcher, query: str, limit: int
) -> Scores:
    """A passage needs only one of the query's terms, so a whole question works as a query."""
    words = set(chain(*query_spellings(query), literal_terms(query)))
    asked = [term_key(tenant, term) for term in words]
    audience = searcher.groups, searcher.owner
    known = (await db.fetch(_STATISTICS, tenant, knowledge_base_ids, asked, *audience))[:_RAREST_TERMS]
    if not known or not limit:
        return {}
    _, _, passage_count, term_count, some_are_hidden = known[0]
    terms = [record[0] for record in known]
    counts = [record[1] for record in known]
    weights = [math.log(1 + (passage_count - count + 0.5) / (count + 0.5)) for count in counts]

    async def best_holding(rarest: int) -> Scores:
        """Scores, by all terms, the passages that hold one of that many rarest terms."""
        records = await db.fetch(
            _BEST,
            tenant,
            knowledge_base_ids,
            terms[:rarest],
            terms,
            weights,
            term_count / passage_count,
            limit,
            *audience,
        )
        return {(document_id, start): score for document_id, start, score in records}

    tried = max(1, sum(total <= _FIRST_CANDIDATES for total in accumulate(counts)))
    found = await best_holding(tried)
    # A commoner term brings in more candidates only if it and those after it could outscore what was found
    # (MaxScore), and unless most passages hold it. Where some are hidden, it may still be rare among the searcher's.
    most = passage_count if some_are_hidden and len(found) < limit else passage_count / 2
    to_beat = min(found.values()) if len(found) == limit else 0
    needed = sum(sum(weights[rank:]) * (_K1 + 1) > to_beat and count <= most for rank, count in enumerate(counts))
    return await best_holding(needed) if needed > tried else found
