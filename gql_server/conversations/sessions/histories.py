"""Finds the session that a sent history came from, for a protocol that has no id for a conversation.

The first half of a user message's id is a hash of the history up to it, and the second half is the time. The primary
key thus finds the messages that ended one history, and two conversations that begin alike still stay apart.
"""

import time
import uuid
from contextlib import suppress

import orjson

from gql_server.base.scope import Scope
from gql_server.base.values import Json, fingerprint, storable_json
from gql_server.catalog.agents.tags import without_handoff_texts, without_handoff_texts_in
from gql_server.storage.db.database import Reader

_CANDIDATES = 200
# Clients trim replies, and paragraphs are added between their parts.
_SPACE = " \t\r\n"
# A UUID's variant takes the two bits above these.
_TIME_BITS = 62


def _digest(scope: Scope, history: Json) -> str:
    return fingerprint([scope.tenant, scope.subject, history])


def _id(digest: str, moment: int) -> str:
    return str(uuid.UUID(f"{digest[:12]}8{digest[12:15]}{2 << _TIME_BITS | moment:016x}"))


def id_for_history(scope: Scope, history: Json) -> str:
    """A new id for the user message that ends this history."""
    return _id(_digest(scope, history), time.time_ns() // 10)


async def reply_that_followed(db: Reader, scope: Scope, history: Json, text: str) -> tuple[str, str] | None:
    """The session and the last reply of the caller's latest finished turn that answered this history with this text."""
    digest, output = _digest(scope, history), None
    with suppress(orjson.JSONDecodeError):  # Of an agent with an output schema, clients hold only the output.
        output = storable_json(orjson.loads(text))
    records = await db.fetch(
        f"""SELECT asked.session_id, turn.last_id, is_same, CASE WHEN is_same IS NOT TRUE THEN turn.replies END,
            CASE WHEN is_same IS NOT TRUE THEN first.output END
        FROM (
            SELECT id, session_id, run_id FROM messages
            WHERE tenant_id = $1 AND id BETWEEN $3 AND $4 AND owner = $2 AND NOT deleted
            ORDER BY id DESC LIMIT {_CANDIDATES}
        ) asked
        JOIN runs own ON own.tenant_id = $1 AND own.id = asked.run_id
        JOIN runs first ON first.tenant_id = $1 AND first.id = coalesce(own.joined_run_id, own.id),
        LATERAL (
            SELECT string_agg(content, '' ORDER BY hop) AS text, (array_agg(reply_id ORDER BY hop DESC))[1] AS last_id,
                jsonb_agg(jsonb_build_array(content, messages.hides_handoffs) ORDER BY hop) AS replies
            FROM runs JOIN messages ON messages.tenant_id = $1 AND messages.id = reply_id AND NOT deleted
            WHERE runs.tenant_id = $1 AND runs.session_id = asked.session_id AND turn = first.turn
                AND runs.parent_id IS NULL AND finished_at IS NOT NULL
        ) turn, LATERAL (
            SELECT translate(turn.text, $6, '') = translate($5, $6, '') OR first.output = $7 AS is_same
        ) compared
        WHERE is_same OR $8 AND strpos(turn.text, '[@') > 0
        ORDER BY asked.id DESC""",
        scope.tenant,
        scope.subject,
        _id(digest, 0),
        _id(digest, 2**_TIME_BITS - 1),
        text,
        _SPACE,
        output,
        not scope.sees_workings and "[@" in text,
    )
    for session_id, last_id, is_same, replies, answer in records:
        if is_same or _without_space(text) == _without_space(_as_shown(replies)):
            return session_id, last_id
        if output is not None and output == without_handoff_texts_in(answer):
            return session_id, last_id
    return None


def _as_shown(replies: list[tuple[str, bool]]) -> str:
    """Joins the replies as a user holds them, without the texts of their hand-offs."""
    return "".join(without_handoff_texts(content) if hides else content for content, hides in replies)


def _without_space(text: str) -> str:
    return text.translate(str.maketrans("", "", _SPACE))
