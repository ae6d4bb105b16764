"""Reads all that a group of plain sends needs, in one statement. The others take `turns`' longer way."""

from typing import NamedTuple

import orjson

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.addressing import Addressee, first_in_reach_sql, leading_handle
from gql_server.conversations.sessions.change import SESSION_WIDTH, one_for_each_session, timed
from gql_server.conversations.sessions.ids import reserve_free_ids
from gql_server.conversations.sessions.inputs import Enqueue
from gql_server.conversations.sessions.rows import SESSIONS
from gql_server.storage.db.database import Record, Transaction
from gql_server.storage.db.group_commit import LARGEST_MEMBER

_ADDRESSEE = first_in_reach_sql(
    tenant="asked.tenant",
    granted="CASE WHEN asked.owner IS NOT NULL THEN sessions.granted_agent_ids END",
    agent_ids="CASE WHEN asked.agent IS NULL THEN sessions.agent_ids ELSE ARRAY[asked.agent] END",
)

_LOCK = timed(f"""
SELECT {SESSIONS.columns}, addressee.*, place FROM unnest($1::text[], $2::text[], $3::uuid[], $4::uuid[])
    WITH ORDINALITY asked (tenant, owner, session, agent, place), LATERAL (
    SELECT * FROM sessions WHERE tenant_id = asked.tenant AND id = asked.session
    AND (asked.owner IS NULL OR owner = asked.owner) FOR NO KEY UPDATE SKIP LOCKED
) sessions, LATERAL ({_ADDRESSEE}) addressee
WHERE exceeded_budget(sessions.tenant_id, sessions.owner) IS NULL""")


class Send(NamedTuple):
    scope: Scope
    new: Enqueue


def is_plain(new: Enqueue) -> bool:
    """Whether it only adds a short text to a session that exists."""
    does_more = new.replaces_id or new.file_ids or new.if_busy == "INTERRUPT" or leading_handle(new.content)
    if does_more or not new.session_id:
        return False
    return len(new.content) + len(orjson.dumps([new.metadata, new.context, new.client_tools])) <= LARGEST_MEMBER


async def lock_for_sends(tx: Transaction, sends: list[Send]) -> list[tuple[Record, Addressee] | None]:
    """Leaves out a send whose id is taken, whose agent is not found or whose budget is used up."""
    free_ids = await reserve_free_ids(tx, [(scope.tenant, new.id) for scope, new in sends if new.id])
    asked = [(scope.tenant, scope.owner, new.session_id, new.agent_id) for scope, new in sends]
    records = one_for_each_session(await tx.fetch(_LOCK, *zip(*asked, strict=True)), len(sends))
    found: list[tuple[Record, Addressee] | None] = []
    for (scope, new), record in zip(sends, records, strict=True):
        if record and (new.id is None or (scope.tenant, new.id) in free_ids):
            found.append((record, Addressee(*record[SESSION_WIDTH:-2])))
            free_ids.discard((scope.tenant, new.id))
        else:
            found.append(None)
    return found
