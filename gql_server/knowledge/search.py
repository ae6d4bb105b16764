"""Ranks passages by BM25. A passage needs only one of the query's terms, so a whole question works as a query."""

import math
from dataclasses import dataclass
from itertools import accumulate

from gql_server.db.database import Reader
from gql_server.knowledge.passages import term_key
from gql_server.search_terms import query_terms

QUERY_CHARACTERS = 10_000
_RAREST_TERMS = 32
_FIRST_CANDIDATES = 1_000
_K1, _B = 1.2, 0.75

_STATISTICS = """
SELECT term, sum(terms.passage_count), totals.passages, totals.terms
FROM knowledge_terms terms, (
    SELECT sum(passage_count)::float8 AS passages, sum(term_count)::float8 AS terms
    FROM knowledge_bases WHERE tenant_id = $1 AND id = ANY ($2)
) totals
WHERE tenant_id = $1 AND knowledge_base_id = ANY ($2) AND term = ANY ($3)
GROUP BY 1, 3, 4 ORDER BY 2, 1
"""

_BEST = f"""
SELECT substr(text, start + 1, length), id, title, source, score
FROM (
    SELECT document_id, start, length, (
        SELECT sum(
            weight * {_K1 + 1} / (
                1 + {_K1} * ({1 - _B} + {_B} * term_count::float8 / $6) / frequencies[array_position(terms, term)]
            )
        )
        FROM unnest($4::bigint[], $5::float8[]) AS query (term, weight)
    ) AS score
    FROM passages WHERE terms && $3 AND tenant_id = $1 AND knowledge_base_id = ANY ($2)
    ORDER BY score DESC, document_id, start LIMIT $7
) best JOIN documents ON tenant_id = $1 AND id = document_id
ORDER BY score DESC, id, start
"""


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    document_id: str
    title: str
    source: str | None
    score: float


async def search_passages(
    db: Reader, tenant: str, knowledge_base_ids: list[str], query: str, limit: int
) -> list[Passage]:
    """The best first. Bases that don't exist hold nothing."""
    asked = [term_key(tenant, term) for term in query_terms(query[:QUERY_CHARACTERS])]
    known = (await db.fetch(_STATISTICS, tenant, knowledge_base_ids, asked))[:_RAREST_TERMS]
    if not known or not limit:
        return []
    _, _, passage_count, term_count = known[0]
    terms = [record[0] for record in known]
    counts = [record[1] for record in known]
    weights = [math.log(1 + (passage_count - count + 0.5) / (count + 0.5)) for count in counts]

    async def best_holding(rarest: int) -> list[Passage]:
        """Scores, by all terms, the passages that hold one of that many rarest terms."""
        records = await db.fetch(
            _BEST, tenant, knowledge_base_ids, terms[:rarest], terms, weights, term_count / passage_count, limit
        )
        return [Passage(*record) for record in records]

    tried = max(1, sum(total <= _FIRST_CANDIDATES for total in accumulate(counts)))
    found = await best_holding(tried)
    # A commoner term brings in more candidates only if it and those after it could outscore what was found
    # (MaxScore), and unless most passages hold it.
    to_beat = found[-1].score if len(found) == limit else 0
    needed = sum(
        sum(weights[rank:]) * (_K1 + 1) > to_beat and count <= passage_count / 2 for rank, count in enumerate(counts)
    )
    return await best_holding(needed) if needed > tried else found
