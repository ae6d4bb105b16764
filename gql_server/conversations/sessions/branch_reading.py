"""Reads a branch of a session's messages without selecting it."""

from gql_server.base.scope import Scope
from gql_server.conversations.sessions.tree import NEXT_ON_BRANCH
from gql_server.storage.db.database import Reader

BRANCH_REACH = 50

_AROUND = f"""
WITH RECURSIVE earlier (id, parent_id, sequence, steps) AS (
    SELECT id, parent_id, sequence, 0 FROM messages WHERE tenant_id = $1 AND id = $3
    UNION ALL
    SELECT parent.*, steps + 1 FROM earlier, LATERAL (
        SELECT id, parent_id, sequence FROM messages WHERE tenant_id = $1 AND id = earlier.parent_id LIMIT 1
    ) parent WHERE steps < {BRANCH_REACH}
), way (id, sequence, steps) AS (
    SELECT $3::uuid, 0, 0
    UNION ALL
    SELECT child.*, steps + 1 FROM way, LATERAL ({NEXT_ON_BRANCH}) child WHERE steps < {BRANCH_REACH}
)
SELECT id FROM (SELECT id, sequence FROM earlier UNION ALL SELECT id, sequence FROM way WHERE steps > 0) branch
ORDER BY sequence
"""


async def branch_ids(db: Reader, scope: Scope, keys: list[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
    """For each session and message in it, the ids around that message, oldest first. Some may be hidden or deleted."""
    return {key: [id for (id,) in await db.fetch(_AROUND, scope.tenant, *key)] for key in keys}
