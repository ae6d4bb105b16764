"""Jobs as rows, which are added and withdrawn in the transaction that calls for them."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gql_server.base.values import Json, new_id
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.tables import Table

JOBS_CHANNEL = "gql_jobs"

JobStatus = Literal["PENDING", "DONE", "FAILED"]


@dataclass(slots=True)
class Job:
    tenant_id: str
    id: str
    kind: str
    payload: Json
    session_id: str | None
    # Postgres reads "now" as the transaction's time, so that no process's own clock is involved.
    created_at: datetime | Literal["now"]
    due_at: datetime | Literal["now"] | None
    status: JobStatus = "PENDING"
    attempts: int = 0
    lease: str | None = None
    error: str | None = None


JOBS = Table("jobs", Job)


def enqueue_job(
    tx: Transaction,
    tenant: str,
    kind: str,
    payload: Json,
    *,
    key: str | None = None,
    session_id: str | None = None,
    due_at: datetime | None = None,
) -> None:
    """Adds a job, which exists only if `tx` commits. The payload holds ids, and never a user's text.

    A kind has at most one job for each `key`: a new one replaces the old, and an attempt at the old loses its lease.
    A job with a `session_id` is deleted with that session.
    """
    id = new_id() if key is None else _id_for(kind, key)
    tx.put(JOBS, Job(tenant, id, kind, payload, session_id, created_at="now", due_at=due_at or "now"))
    tx.signal(JOBS_CHANNEL)


async def cancel_jobs(tx: Transaction, tenant: str, kind: str, keys: Iterable[str]) -> None:
    """Deletes the jobs with these keys. An attempt that is under way loses its lease."""
    ids = [_id_for(kind, key) for key in keys]
    await tx.fetch("DELETE FROM jobs WHERE tenant_id = $1 AND id = ANY ($2)", tenant, ids)


def _id_for(kind: str, key: str) -> str:
    """The id follows from the key, so that the primary key is what prevents doubles."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind}\n{key}"))
