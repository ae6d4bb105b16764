"""Takes deleted text out of the places that quoted it: results of `search_sessions`, and providers' errors."""

from datetime import datetime

from gql_server.base.errors import NotFound
from gql_server.base.scope import Scope
from gql_server.conversations.sessions.change import SessionChange, lock_session
from gql_server.conversations.sessions.messages import read_message
from gql_server.conversations.sessions.summaries import forget_summaries

_DELETED = "The details were deleted with a message."

# A subagent's error is also the result of the call that started it.
_FORGET_ERRORS = """
WITH forgotten AS (
    UPDATE runs SET error_message = CASE WHEN error_message IS NOT NULL THEN $4::text END,
        last_error = CASE WHEN last_error IS NOT NULL THEN last_error || jsonb_build_object('message', $4::text) END
    WHERE tenant_id = $1 AND session_id = $2 AND coalesce(finished_at >= $3, true)
        AND coalesce(error_message, last_error ->> 'message') <> $4 AND error_code IS DISTINCT FROM 'HANDOFF_LIMIT'
    RETURNING id, parent_id
), calls AS (
    UPDATE parts SET result = to_jsonb('The subagent failed. ' || $4::text)
    FROM forgotten JOIN runs parent ON parent.tenant_id = $1 AND parent.id = forgotten.parent_id
    WHERE parts.tenant_id = $1 AND message_id = ANY (parent.earlier_message_ids || parent.reply_id)
        AND subrun_id = forgotten.id AND parts.status = 'FAILED' AND result IS NOT NULL
    RETURNING message_id
)
SELECT id, NULL::uuid FROM forgotten UNION ALL SELECT NULL, message_id FROM calls"""

# $2 is a list of one hit, with the keys that the wanted ones have.
_QUOTING = """SELECT DISTINCT session_id, message_id FROM parts
JOIN messages ON messages.tenant_id = $1 AND messages.id = message_id
WHERE name = 'search_sessions' AND result @> $2 AND parts.tenant_id = $1 AND session_id <> $3 ORDER BY 1, 2"""

_DROP_HITS = """UPDATE parts SET result = (
    SELECT coalesce(jsonb_agg(hit), '[]') FROM jsonb_array_elements(result) hit WHERE NOT hit @> ($3::jsonb -> 0)
) WHERE tenant_id = $1 AND message_id = $2 AND name = 'search_sessions' AND result @> $3"""


async def forget_errors(change: SessionChange, since: datetime) -> None:
    """Deletes the error texts of the runs that had not ended by then, because a provider may quote what it is sent."""
    for run_id, message_id in await change.tx.fetch(_FORGET_ERRORS, *change.key, since, _DELETED):
        if run_id:
            change.emit("RUN_CHANGED", run_id)
        else:
            await _announce_parts(change, message_id)


async def forget_search_hits(source: SessionChange, message_id: str | None = None) -> None:
    """Takes one message of this session, or all, out of the stored results of searches in other sessions."""
    tx, (tenant, source_id) = source.tx, source.key
    hits = [{"messageId": message_id} if message_id else {"sessionId": source_id}]
    changes: dict[str, SessionChange] = {}
    for session_id, quoting_id in await tx.fetch(_QUOTING, tenant, hits, source_id):
        if session_id not in changes:
            try:
                changes[session_id] = await lock_session(source.backend, tx, Scope.admin(tenant), session_id)
            except NotFound:
                continue
        await tx.fetch(_DROP_HITS, tenant, quoting_id, hits)
        await _announce_parts(change := changes[session_id], quoting_id)
        if quoting := await read_message(tx, tenant, quoting_id):
            await forget_summaries(change, quoting.sequence or 0)
            await forget_errors(change, quoting.created_at)


async def _announce_parts(change: SessionChange, message_id: str) -> None:
    """Tells subscribers that a message's parts changed. A reply that streams is its worker's to announce."""
    message = await read_message(change.tx, change.session.tenant_id, message_id)
    if message and not message.deleted and message.state != "STREAMING":
        change.put_message(message)
