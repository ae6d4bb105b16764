"""Makes search terms in the background: of a long message, and of all when a migration changes their form."""

import asyncio
from functools import partial

from gql_server.base.pacing import distinct, paced
from gql_server.base.search_terms import indexed_terms
from gql_server.base.values import Json
from gql_server.catalog.agents.tags import without_handoff_texts
from gql_server.conversations.sessions.rows import INDEXED_AT_ONCE, Message, searched_text
from gql_server.storage.db.database import Database, Record, Transaction
from gql_server.storage.jobs.kinds import JobAttempt, JobKind
from gql_server.storage.jobs.queue import enqueue_job

_INDEX_ONE = "index_message"
# A migration that changes the terms queues a job under a new name, which no worker of the release before takes.
_INDEX_ALL = "reindex_messages_3"
_BATCH = 200
_BATCHES_PER_JOB = 50
# Nobody waits for this work, so each pause is long enough for a whole request to pass.
_PAUSE_SECONDS = 0.003
_LOCKED_PAUSE_SECONDS = 0.2

_NEXT = f"""
SELECT id, tenant_id, content, hides_handoffs, search_terms FROM messages WHERE (id, tenant_id) > ($1, $2)
ORDER BY id, tenant_id LIMIT {_BATCH}
"""
# It waits for no lock, because it does not hold the session's. It also skips a message whose terms changed meanwhile.
_SAVE = """
UPDATE messages SET search_terms = fresh.terms FROM (
    SELECT messages.ctid, made.terms
    FROM jsonb_to_recordset($1) AS made (id uuid, tenant_id text, old text[], terms text[])
    JOIN messages USING (id, tenant_id) WHERE search_terms = made.old FOR NO KEY UPDATE OF messages SKIP LOCKED
) fresh WHERE messages.ctid = fresh.ctid RETURNING 1
"""


def index_rest_later(tx: Transaction, message: Message) -> None:
    """Queues the indexing of a long message. Call it whenever a message's row is written."""
    if len(searched_text(message)) > INDEXED_AT_ONCE:
        enqueue_job(tx, message.tenant_id, _INDEX_ONE, {"id": message.id}, key=message.id)


async def _terms(content: str, hides_handoffs: bool) -> list[str]:
    return await distinct(indexed_terms(without_handoff_texts(content) if hides_handoffs else content), _PAUSE_SECONDS)


def long_message_jobs(db: Database) -> JobKind:
    return JobKind(name=_INDEX_ONE, handle=partial(_index_one, db), concurrency=1, retry_seconds=[5] * 100)


async def _index_one(db: Database, attempt: JobAttempt) -> None:
    key = attempt.job.tenant_id, attempt.job.payload["id"]
    for content, hides_handoffs, revision in await db.fetch(
        "SELECT content, hides_handoffs, revision FROM messages WHERE tenant_id = $1 AND id = $2", *key
    ):
        terms = await _terms(content, hides_handoffs)
        async with attempt.finishing() as tx:
            sql = """UPDATE messages SET search_terms = string_to_array($4, ' ')
            WHERE tenant_id = $1 AND id = $2 AND revision = $3 AND NOT deleted"""
            await tx.fetch(sql, *key, revision, " ".join(terms) or None)


def reindexing_jobs(db: Database) -> JobKind:
    return JobKind(name=_INDEX_ALL, handle=partial(_reindex, db), concurrency=1, retry_seconds=[60] * 100)


async def _reindex(db: Database, attempt: JobAttempt) -> None:
    after = attempt.job.payload.get("after", ["0" * 32, ""])
    for _ in range(_BATCHES_PER_JOB):
        if not (messages := await db.fetch(_NEXT, *after)):
            return
        changes = await _changes(messages)
        if changes and len(await db.fetch(_SAVE, changes)) < len(changes):
            await asyncio.sleep(_LOCKED_PAUSE_SECONDS)  # some were skipped, so the batch is read again
        else:
            after = messages[-1][:2]
    async with attempt.finishing() as tx:
        enqueue_job(tx, attempt.job.tenant_id, attempt.kind.name, {"after": after})


async def _changes(messages: list[Record]) -> list[Json]:
    return [
        {"id": id, "tenant_id": tenant, "old": old, "terms": terms}
        async for id, tenant, content, hides_handoffs, old in paced(messages, _PAUSE_SECONDS)
        if old and set(terms := await _terms(content, hides_handoffs)) != set(old)
    ]
