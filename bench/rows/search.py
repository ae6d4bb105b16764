"""Knowledge search: how well it ranks a test collection, and how long it takes in a large base."""

import asyncio
import math
import random
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import orjson

from bench.data import TENANT, text
from bench.lab import Lab
from bench.report import Report, expect
from gql_server.base.config import Config, Settings
from gql_server.base.scope import Scope
from gql_server.catalog.knowledge import store
from gql_server.catalog.knowledge.embedders import Embedder, Vector
from gql_server.catalog.knowledge.search import search_passages
from gql_server.catalog.knowledge.vector_index import index_vectors
from gql_server.catalog.knowledge.vectors import packed, signs_of
from gql_server.conversations.backend import Backend, open_backend
from gql_server.engine.wrappers import open_models, open_toolbox
from gql_server.server.ops.jobs import running_jobs
from gql_server.storage.db.migrate import migrate

MODEL = "onnx:Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
TOP = 10
SCOPE = Scope.admin(TENANT)


async def _open_base(lab: Lab) -> tuple[Backend, str]:
    await migrate(url := await lab.create_database())
    config = Config.model_validate({"knowledge": {"embedding_model": MODEL, "query_seconds": 600}})
    backend = await lab.stack.enter_async_context(open_backend(Settings(database_url=url, config=config)))
    return backend, (await store.create_knowledge_base(backend.db, SCOPE, "bench")).id


def _records(path: Path) -> list[dict[str, Any]]:
    return [orjson.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


async def search_quality(lab: Lab) -> Report:
    assert lab.collection
    report = Report(f"Ranking of the collection {lab.collection.name}, with {MODEL}")
    grades: dict[str, dict[str, int]] = defaultdict(dict)
    judgements = lab.collection / ("qrels/test.tsv" if (lab.collection / "qrels").is_dir() else "qrels.tsv")
    for query_id, document_id, grade in map(str.split, judgements.read_text().splitlines()[1:]):
        if int(grade) > 0:
            grades[query_id][document_id] = int(grade)
    queries = [query for query in _records(lab.collection / "queries.jsonl") if query["_id"] in grades]

    backend, base = await _open_base(lab)
    db, limits = backend.db, backend.config.limits
    for document in _records(lab.collection / "corpus.jsonl"):
        if document["text"].strip():
            title = document.get("title", "").strip()[: store.LABEL_CHARACTERS] or "-"
            await store.create_document(db, SCOPE, limits, base, title, document["text"], document["_id"])
    async with open_models(backend) as models, open_toolbox(backend) as tools, running_jobs(backend, models, tools):
        while await db.fetchval("SELECT count(*) FROM documents WHERE status = 'INDEXING'"):
            await asyncio.sleep(1)
    expect(await db.fetchval("SELECT max(error) FROM documents"), None, "an error of embedding")

    scores = []
    for name, embedder in (("words", None), ("words and meaning", backend.embedder)):
        gains, recalls = [], []
        for query in queries:
            relevant = grades[query["_id"]]
            passages = await search_passages(db, TENANT, [base], query["text"], 3 * TOP, embedder)
            found = [relevant.get(id or "", 0) for id in dict.fromkeys(passage.source for passage in passages)][:TOP]
            gains.append(_discounted(found) / _discounted(sorted(relevant.values(), reverse=True)[:TOP]))
            recalls.append(sum(map(bool, found)) / len(relevant))
        scores.append(statistics.mean(gains))
        report.results.append({"": name, f"nDCG@{TOP}": scores[-1], f"recall@{TOP}": statistics.mean(recalls)})
    report.target("nDCG with meaning ÷ without", scores[1] / scores[0], "at least", 1)
    return report


def _discounted(grades: list[int]) -> float:
    return sum(grade / math.log2(rank + 2) for rank, grade in enumerate(grades))


class _KnownVectors(Embedder):
    """Gives a query the vector of the passage that it names, so that the time measured is the search's alone."""

    async def embed_query(self, text: str, payer: object) -> Vector:
        return _vector(int(text.split()[1].removesuffix("z"), 16))


def _vector(number: int) -> Vector:
    """Each lies near one of a thousand topics, as real ones cluster."""
    import numpy

    topic, own = (numpy.random.default_rng(seed).normal(size=DIMENSIONS) for seed in ([0, number % 1000], [1, number]))
    return list(((topic + own) / numpy.linalg.norm(topic + own)).tolist())


async def search_latency(lab: Lab) -> Report:
    report = Report("Knowledge search over made-up passages and vectors, without the time to embed the query")
    backend, base = await _open_base(lab)
    db, embedder, made = backend.db, _KnownVectors(backend.db, backend.config, backend.credentials), 0
    for size in lab.size((10_000, 100_000), (1_000,)):
        for first in range(made, size, 100):
            await _add_passages(backend, base, embedder.name, range(first, first + 100))
        made = size
        await (await lab.connect(backend.settings.database_url)).execute("VACUUM ANALYZE")
        words = await _time(report, backend, base, size, "words", None)
        scan = await _time(report, backend, base, size, "words and meaning, scanned", embedder)
        report.figure(f"{size:,}: scanned ÷ words", scan / words)
        await index_vectors(db, backend.settings.database_url, embedder.name)
        if await db.fetch("SELECT FROM pg_indexes WHERE indexdef LIKE '%hnsw%'"):
            indexed = await _time(report, backend, base, size, "words and meaning, pgvector", embedder)
            report.figure(f"{size:,}: pgvector ÷ words", indexed / words)
    return report


async def _add_passages(backend: Backend, base: str, model: str, numbers: range) -> None:
    db, sections = backend.db, "".join(f"# p{number}\n{text(number)}\n" for number in numbers)
    document = await store.create_document(db, SCOPE, backend.config.limits, base, "-", sections)
    vectors = list(map(_vector, numbers))
    await db.fetch(
        """INSERT INTO passage_vectors (tenant_id, document_id, start, knowledge_base_id, model, signs, vector)
        SELECT $1, $2, start, $3, $4, signs::varbit, vector FROM unnest(
            ARRAY(SELECT start FROM passages WHERE document_id = $2 ORDER BY start), $5::text[], $6::bytea[]
        ) AS made (start, signs, vector)""",
        *(TENANT, document.id, base, model, list(map(signs_of, vectors)), list(map(packed, vectors))),
    )


async def _time(report: Report, backend: Backend, base: str, size: int, name: str, embedder: Embedder | None) -> float:
    """The query's words are those of another passage, so that only its vector can find the wanted one."""
    seconds, hits = [], []
    for number in random.Random(1).sample(range(size), 60):
        query, started = f"near {number:x}z {text(number + 1)[:35]}", time.perf_counter()
        passages = await search_passages(backend.db, TENANT, [base], query, TOP, embedder)
        seconds.append(time.perf_counter() - started)
        hits.append(f"p{number}" in [passage.heading for passage in passages])
    median = statistics.median(seconds) * 1e3
    report.results.append({"": f"{size:,} passages, {name}", "p50 ms": median, "nearest found": statistics.mean(hits)})
    return median
