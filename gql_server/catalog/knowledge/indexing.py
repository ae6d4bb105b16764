"""A worker's upkeep of the indexes: it cuts documents anew when the rules have changed, and has them embedded."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import product

from gql_server.base.clock import database_time
from gql_server.base.upkeep import UpkeepService, running_upkeep
from gql_server.catalog.knowledge.embedders import Embedder
from gql_server.catalog.knowledge.passages import TERMS_VERSION
from gql_server.catalog.knowledge.store import DOCUMENTS_CHANNEL, reindex_document
from gql_server.catalog.knowledge.vector_index import index_vectors
from gql_server.catalog.knowledge.vectors import packed, signs_of
from gql_server.catalog.usage.embeddings import Payer
from gql_server.storage.db.database import Database, Transaction
from gql_server.storage.db.listener import Listener
from gql_server.storage.jobs.kinds import JobAttempt, JobFailure, JobKind
from gql_server.storage.jobs.queue import Job, cancel_jobs, enqueue_job

logger = logging.getLogger(__name__)

_POLL_SECONDS = 60
# A model is out of use when no worker has named it for this long.
_UNSEEN_SECONDS = 180
_PASSAGES_PER_REQUEST = 32
# About three hours in all.
_RETRY_SECONDS = (1, 5, 15, 30, *[60] * 30, *[300] * 30)
# Times the square of the attempt's number: a raised budget is soon noticed, and the attempts outlast a month.
_BUDGET_SECONDS = 60

_NOTE_MODEL = """
INSERT INTO embedding_models AS known VALUES ($1, now(), now()) ON CONFLICT (name) DO UPDATE SET seen_at = now(),
started_at = CASE WHEN known.seen_at > now() - make_interval(secs => $2) THEN known.started_at ELSE now() END
"""
# First the one that documents are embedded with: of those in use, the one that came last.
_MODELS = "SELECT name FROM embedding_models ORDER BY seen_at > now() - make_interval(secs => $1) DESC, started_at DESC"
_CLAIM_UNEMBEDDED = """
UPDATE documents SET embedding_model = $2, status = 'INDEXING', error = NULL WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM documents WHERE terms_version = $1 AND (embedding_model < $2 OR embedding_model > $2)
    LIMIT 200 FOR NO KEY UPDATE SKIP LOCKED
)) RETURNING tenant_id, id, version
"""
_WITHOUT_VECTOR = f"""
SELECT start, length, heading, table_header FROM passages WHERE tenant_id = $1 AND document_id = $2 AND start > $4
AND NOT EXISTS (
    SELECT FROM passage_vectors made
    WHERE made.tenant_id = $1 AND made.document_id = $2 AND made.start = passages.start AND model = $3
) ORDER BY start LIMIT {_PASSAGES_PER_REQUEST}
"""
_SAVE_VECTORS = """
INSERT INTO passage_vectors (tenant_id, document_id, start, knowledge_base_id, model, signs, vector)
SELECT $1, $2, start, $3, $4, signs::varbit, vector
FROM unnest($5::integer[], $6::text[], $7::bytea[]) AS made (start, signs, vector)
ON CONFLICT (document_id, tenant_id, start)
DO UPDATE SET model = EXCLUDED.model, signs = EXCLUDED.signs, vector = EXCLUDED.vector
"""
# A job is for one version and one model. A change of either leads to a job of its own.
_THIS_VERSION = "tenant_id = $1 AND id = $2 AND version = $3 AND embedding_model = $4"


@asynccontextmanager
async def indexing_jobs(
    db: Database, listener: Listener, embedder: Embedder | None, direct_url: str
) -> AsyncIterator[list[JobKind]]:
    services = [UpkeepService("recut_documents", partial(_recut_outdated, db), _POLL_SECONDS, longest_pause=60)]
    kinds = []
    if embedder:
        services.append(_embedding_service(db, listener, embedder))
        build = partial(index_vectors, db, direct_url, embedder.name)
        services.append(UpkeepService("index_vectors", build, _POLL_SECONDS, longest_pause=60))
        kinds.append(
            JobKind(
                name=_job_kind(embedder.name),
                handle=partial(_embed_document, db, embedder),
                concurrency=2,
                retry_seconds=_RETRY_SECONDS,
                on_failure=partial(_mark_failed, embedder.name),
            )
        )
    async with running_upkeep(*services):
        yield kinds


def _job_kind(model: str) -> str:
    """Names a model's embedding jobs, so that only a worker that has the model takes them."""
    return f"embed_document:{model}"


async def _recut_outdated(db: Database) -> None:
    while outdated := await db.fetch(
        "SELECT tenant_id, id FROM documents WHERE terms_version < $1 LIMIT 100", TERMS_VERSION
    ):
        for tenant, id in outdated:
            await reindex_document(db, tenant, id)


def _embedding_service(db: Database, listener: Listener, embedder: Embedder) -> UpkeepService:
    has_retried, last_chosen = False, embedder.name

    async def enqueue_all() -> None:
        nonlocal has_retried, last_chosen
        if not has_retried:
            # A restart is how a wrong key or address is mended, so what failed gets another try.
            await db.fetch("UPDATE documents SET embedding_model = '' WHERE error IS NOT NULL")
            has_retried = True
        while True:
            await db.fetch(_NOTE_MODEL, embedder.name, _UNSEEN_SECONDS)
            chosen, *others = (name for (name,) in await db.fetch(_MODELS, _UNSEEN_SECONDS))
            if chosen not in (embedder.name, last_chosen):
                logger.warning("This worker embeds no documents, because a newer one has the model %s.", chosen)
            last_chosen = chosen
            if chosen != embedder.name or not await _enqueue_some(db, chosen, others):
                return

    changed = asyncio.Event()
    listener.on(DOCUMENTS_CHANNEL, lambda _: changed.set())
    return UpkeepService("enqueue_embedding", enqueue_all, _POLL_SECONDS, changed, longest_pause=60)


async def _enqueue_some(db: Database, model: str, other_models: list[str]) -> bool:
    """Queues some documents that the model has not embedded, in place of other models' jobs. False if none is left."""
    async with db.transaction() as tx:
        documents = await tx.fetch(_CLAIM_UNEMBEDDED, TERMS_VERSION, model)
        for tenant, other in product({tenant for tenant, _, _ in documents}, other_models):
            await cancel_jobs(tx, tenant, _job_kind(other), [id for _, id, _ in documents])
        for tenant, id, version in documents:
            enqueue_job(tx, tenant, _job_kind(model), {"id": id, "version": version}, key=id)
    return bool(documents)


async def _embed_document(db: Database, embedder: Embedder, attempt: JobAttempt) -> None:
    """Embeds a document's passages. Each batch commits by itself, so another attempt goes on from there."""
    tenant, id, _, _ = key = _key_of(attempt.job, embedder.name)
    records = await db.fetch(
        f"""SELECT knowledge_base_id, title, text, CASE WHEN added_by_owner THEN owner ELSE '' END
        FROM documents WHERE {_THIS_VERSION}""",
        *key,
    )
    if not records:
        return
    [(base_id, title, text, owner)], after = records, -1
    payer = Payer(tenant, owner)
    while passages := await db.fetch(_WITHOUT_VECTOR, tenant, id, embedder.name, after):
        if refusal := await embedder.refusal(payer):
            until_reset = (refusal.budget.resets_at - database_time()).total_seconds()
            wait = min(until_reset, _BUDGET_SECONDS * attempt.job.attempts**2)
            raise JobFailure(refusal.message, retry_after=wait)
        vectors = await embedder.embed_passages(
            [
                "\n".join(filter(None, [title, heading, table_header, text[start : start + length]]))
                for start, length, heading, table_header in passages
            ],
            payer,
        )
        starts = [passage[0] for passage in passages]
        columns = starts, list(map(signs_of, vectors)), list(map(packed, vectors))
        async with attempt.transaction() as tx:
            if not await tx.fetch(f"SELECT FROM documents WHERE {_THIS_VERSION} FOR SHARE", *key):
                return
            await tx.fetch(_SAVE_VECTORS, tenant, id, base_id, embedder.name, *columns)
        after = starts[-1]
    async with attempt.finishing() as tx:
        await tx.fetch(f"UPDATE documents SET status = 'READY' WHERE {_THIS_VERSION}", *key)


async def _mark_failed(model: str, tx: Transaction, job: Job, error: str) -> None:
    sql = f"UPDATE documents SET status = 'FAILED', error = $5 WHERE {_THIS_VERSION}"
    await tx.fetch(sql, *_key_of(job, model), error)


def _key_of(job: Job, model: str) -> tuple[str, str, int, str]:
    return job.tenant_id, job.payload["id"], job.payload["version"], model
