"""Makes the search terms of stored messages anew. The migration that changes how terms are made enqueues this job."""

import asyncio
from functools import partial

from gql_server.db.database import Database, Record
from gql_server.jobs.kinds import JobAttempt, JobKind
from gql_server.jobs.queue import enqueue_job
from gql_server.search_terms import indexed_terms
from gql_server.values import Json

_BATCH = 200
_BATCHES_PER_JOB = 50

_NEXT = f"""
SELECT id, tenant_id, content, search_terms FROM messages WHERE (id, tenant_id) > ($1, $2)
ORDER BY id, tenant_id LIMIT {_BATCH}
"""
# It waits for no lock, because it does not hold the session's. A message whose terms changed meanwhile has new ones.
_SAVE = """
UPDATE messages SET search_terms = fresh.terms FROM (
    SELECT messages.ctid, made.terms
    FROM jsonb_to_recordset($1) AS made (id uuid, tenant_id text, old text[], terms text[])
    JOIN messages USING (id, tenant_id) WHERE search_terms = made.old FOR NO KEY UPDATE OF messages SKIP LOCKED
) fresh WHERE messages.ctid = fresh.ctid
"""


def reindexing_jobs(db: Database) -> JobKind:
    return JobKind(name="reindex_messages", handle=partial(_reindex, db), concurrency=1, retry_seconds=[60] * 100)


async def _reindex(db: Database, attempt: JobAttempt) -> None:
    after = attempt.job.payload.get("after", ["0" * 32, ""])
    for _ in range(_BATCHES_PER_JOB):
        if not (messages := await db.fetch(_NEXT, *after)):
            return
        if changes := await asyncio.to_thread(_changes, messages):
            await db.fetch(_SAVE, changes)
        after = messages[-1][:2]
    async with attempt.finishing() as tx:
        enqueue_job(tx, attempt.job.tenant_id, attempt.kind.name, {"after": after})


def _changes(messages: list[Record]) -> list[Json]:
    return [
        {"id": id, "tenant_id": tenant, "old": old, "terms": list(terms)}
        for id, tenant, content, old in messages
        if old and (terms := set(indexed_terms(content))) != set(old)
    ]
