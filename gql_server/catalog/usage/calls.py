"""The record of requests to models: written before each is sent, and completed when it ends."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple, cast

import asyncpg
import orjson

from gql_server.base.scope import Scope
from gql_server.base.values import Json, storable_json
from gql_server.catalog.usage.budgets import Budget, BudgetExceeded
from gql_server.storage.db.database import Database, Reader
from gql_server.storage.db.group_commit import LARGEST_MEMBER
from gql_server.storage.db.tables import Table

Purpose = Literal["STEP", "SUMMARY", "TITLE", "EMBEDDING", "LABEL", "JUDGE"]

# Calls for these are made by a job, after their run has ended.
AFTER_THE_RUN = ("TITLE", "LABEL", "JUDGE")

# In the place of the session or the run of a call that has none.
NO_ID = "00000000-0000-0000-0000-000000000000"

_PURGE_BATCH = 1_000


@dataclass(slots=True)
class ModelCall:
    """Until it is finished, its usage is the estimate that will stand if its worker dies."""

    tenant_id: str
    id: str
    session_id: str
    run_id: str
    # None for a call that is made after its run has ended.
    lease_number: int | None
    owner: str
    agent_id: str | None
    model: str
    purpose: Purpose
    started_at: datetime
    first_output_at: datetime | None = None
    finished_at: datetime | None = None
    finish_reason: Literal["STOP", "LENGTH"] | None = None
    error_code: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    usage_estimated: bool = True


MODEL_CALLS = Table("model_calls", ModelCall)


class RequestPiece(NamedTuple):
    """Instructions or tools that are stored once, for all the requests that name their digest."""

    digest: str
    content: Json
    # It holds only the tenant's text. Any other piece is one session's, and is deleted with it.
    is_shared: bool


class StoredRequest(NamedTuple):
    content: Json
    # It quotes messages, and so must go when one of the session's messages is edited or deleted.
    copies_messages: bool
    pieces: Sequence[RequestPiece] = ()


class CallText(NamedTuple):
    request: Json
    error_message: str | None


async def start_call(
    db: Database, call: ModelCall, request: StoredRequest, most_in_flight: int
) -> Literal["STARTED", "LEASE_LOST", "WAIT"] | BudgetExceeded:
    """Checks the budgets and records the call, in one statement. WAIT means that other calls must end first."""
    columns, result = MODEL_CALLS.dump(call), None
    pieces = [{"digest": piece.digest, "is_shared": piece.is_shared} for piece in request.pieces]
    arguments = columns, request.content, request.copies_messages, pieces
    if not request.copies_messages and len(orjson.dumps(request.content)) <= LARGEST_MEMBER:
        # If a lock or another call fails the batch, this one goes alone.
        with suppress(asyncpg.PostgresError):
            result = await db.batches.ask(_start_calls, partial(_start_calls, db, most_in_flight), arguments)
    admit_alone = partial(db.fetchval, "SELECT admit_model_call($1, $2, $3, $4, $5)", *arguments[:3])
    result = result or await admit_alone(pieces, most_in_flight)
    if result == "PIECE_MISSING":
        result = await admit_alone([storable_json(piece._asdict()) for piece in request.pieces], most_in_flight)
    if isinstance(result, dict):
        return BudgetExceeded(call.tenant_id, Budget.from_state(result), result["cause"])
    return cast(Literal["STARTED", "LEASE_LOST", "WAIT"], result)


async def _start_calls(db: Database, most_in_flight: int, calls: list[tuple[Json, Json, bool, Json]]) -> list[Json]:
    # Each takes its owner's lock, so all processes go through the owners in one order.
    order = sorted(range(len(calls)), key=lambda place: (calls[place][0]["tenant_id"], calls[place][0]["owner"]))
    results = await db.fetchval("SELECT admit_model_calls($1, $2)", [calls[place] for place in order], most_in_flight)
    return [result for _, result in sorted(zip(order, results, strict=True))]


_OUTCOME = """first_output_at, finished_at, finish_reason, error_code,
input_tokens, output_tokens, cached_input_tokens, cache_write_tokens, cost, usage_estimated"""

_FINISH = f"""
WITH explained AS (
    UPDATE model_requests SET error_message = $5
    WHERE tenant_id = $1 AND call_id = $2 AND run_id = $3 AND $5::text IS NOT NULL
)
UPDATE model_calls SET ({_OUTCOME}) = (SELECT {_OUTCOME} FROM jsonb_populate_record(NULL::model_calls, $4))
WHERE tenant_id = $1 AND id = $2 AND NOT counted"""


async def finish_call(db: Reader, call: ModelCall, error_message: str | None = None) -> None:
    """Stores a call's end over its estimate, unless that is counted. It needs no lease, and is safe to repeat."""
    await db.fetch(_FINISH, call.tenant_id, call.id, call.run_id, MODEL_CALLS.dump(call), error_message)


async def close_abandoned_calls(db: Reader) -> None:
    """Ends the calls whose worker has lost its lease. They count with the estimate of their input."""
    await db.fetch("""
        UPDATE model_calls SET finished_at = now(), error_code = 'WORKER_LOST' WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM model_calls WHERE id = ANY (ARRAY(SELECT id FROM open_calls WHERE NOT is_held))
            FOR NO KEY UPDATE SKIP LOCKED
        )) AND finished_at IS NULL""")


async def purge_requests(db: Reader, before: datetime) -> None:
    """Deletes older requests, and the pieces that no later one names."""
    for table, age in (("model_requests", "created_at"), ("request_pieces", "used_until")):
        sql = f"""DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table} WHERE {age} < $1 LIMIT {_PURGE_BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING true"""
        while len(await db.fetch(sql, before)) == _PURGE_BATCH:
            pass


async def forget_copied_messages(db: Reader, tenant: str, session_id: str) -> None:
    """Deletes the session's requests that quote messages, and the providers' error messages, which may."""
    of_session = "tenant_id = $1 AND run_id = ANY (ARRAY(SELECT id FROM runs WHERE tenant_id = $1 AND session_id = $2))"
    await db.fetch(
        f"""WITH deleted AS (DELETE FROM model_requests WHERE {of_session} AND copies_messages)
        UPDATE model_requests SET error_message = NULL
        WHERE {of_session} AND NOT copies_messages AND error_message IS NOT NULL""",
        tenant,
        session_id,
    )


async def calls_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, ModelCall]:
    if not scope.is_admin:
        return {}
    condition = """tenant_id = $1 AND id = ANY ($2::uuid[])
    AND (SELECT true FROM runs WHERE tenant_id = $1 AND id = run_id)"""
    return {call.id: call for call in await MODEL_CALLS.read(db, condition, scope.tenant, ids)}


async def calls_by_run(db: Reader, scope: Scope, keys: list[tuple[str, str]]) -> dict[tuple[str, str], list[ModelCall]]:
    """A key is the ids of a session and a run. Only an admin is given any calls."""
    found: dict[tuple[str, str], list[ModelCall]] = defaultdict(list)
    if scope.is_admin:
        sql = f"""SELECT {MODEL_CALLS.columns} FROM unnest($2::uuid[], $3::uuid[]) wanted (session, run), LATERAL (
            SELECT * FROM model_calls WHERE tenant_id = $1 AND session_id = wanted.session AND run_id = wanted.run
            AND model <> '' ORDER BY started_at
        ) model_calls"""
        for call in MODEL_CALLS.load(await db.fetch(sql, scope.tenant, *zip(*keys, strict=True))):
            found[call.session_id, call.run_id].append(call)
    return {key: found[key] for key in keys}


async def texts_by_call(db: Reader, scope: Scope, keys: list[tuple[str, str]]) -> dict[tuple[str, str], CallText]:
    """Reads the requests and errors of calls that the caller was given. A key is the ids of a run and a call."""
    sql = """SELECT run_id, call_id, request, error_message FROM unnest($2::uuid[], $3::uuid[]) wanted (run, call),
    LATERAL (
        SELECT * FROM model_requests WHERE tenant_id = $1 AND run_id = wanted.run AND call_id = wanted.call LIMIT 1
    ) found"""
    records = await db.fetch(sql, scope.tenant, *zip(*keys, strict=True))
    return {(run_id, call_id): CallText(request, error) for run_id, call_id, request, error in records}


async def read_pieces(db: Reader, tenant: str, digests: list[str]) -> dict[str, Json]:
    """Gives the content of those that are still stored, by their digests."""
    sql = """SELECT wanted, content FROM unnest($2::text[]) wanted, LATERAL (
        SELECT content FROM request_pieces WHERE tenant_id = $1 AND digest = wanted::uuid LIMIT 1
    ) found"""
    return {record["wanted"]: record["content"] for record in await db.fetch(sql, tenant, digests)}
