"""Decides which version of an agent answers: its draft in a test chat, a rollout's for its share, or the live one.

The choice is SQL, so that a statement which reads the agent anyway makes it, and every replica makes the same.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gql_server.catalog.agents.rows import AGENT_VERSIONS, Agent
from gql_server.storage.db.database import Reader

TestKind = Literal["DRAFT", "EXPERIMENT"]


class Recipient(NamedTuple):
    """Whom an agent answers."""

    # The name by which rollouts place them: an owner's, or what stands for it in a session that has no owner.
    name: str
    test_kind: TestKind | None = None


# The two fields of a `Recipient`, from a row of `sessions`. `Session.recipient` is the same in Python.
RECIPIENT_OF_SESSION = (
    "coalesce(nullif(sessions.owner, ''), sessions.sender_key, sessions.id::text)",
    "sessions.test_kind",
)

_OF_AGENT = "tenant_id = agents.tenant_id AND agent_id = agents.id"
RUNNING_ROLLOUT = f"FROM rollouts WHERE {_OF_AGENT} AND rollouts.status = 'RUNNING'"


def served_version_sql(name: str, test_kind: str) -> str:
    """An expression for the version of a row of `agents`, from the SQL of a `Recipient`."""
    # The rollout's version is in the hash, so that it is not the same customers who try every change.
    place = f"('x' || left(md5(concat_ws(' ', agent_id, rollouts.version, {name})), 7))::bit(28)::integer % 100"
    return f"""coalesce(CASE
        WHEN {test_kind} IS NULL THEN (SELECT rollouts.version {RUNNING_ROLLOUT} AND {place} < percent)
        WHEN {test_kind} = 'DRAFT' THEN (SELECT agent_drafts.version FROM agent_drafts WHERE {_OF_AGENT})
    END, agents.version)"""


def join_served_sql(name: str, test_kind: str) -> str:
    """Joins `served`, that version's row, to `agents`."""
    return f"""CROSS JOIN LATERAL (
        SELECT * FROM agent_versions WHERE tenant_id = agents.tenant_id AND id = agents.id
        AND version = {served_version_sql(name, test_kind)} LIMIT 1
    ) served"""


_SERVED = f"""SELECT {AGENT_VERSIONS.columns} FROM (
    SELECT served.* FROM agents {join_served_sql("$3::text", "$4::text")}
    WHERE agents.tenant_id = $1 AND agents.id = ANY ($2) AND NOT agents.deleted
) agent_versions ORDER BY array_position($2, id)"""


async def served_agents(db: Reader, tenant: str, recipient: Recipient, ids: Sequence[str]) -> list[Agent]:
    """Reads the agents that are not deleted, in the order of `ids`, each in the version that this recipient gets."""
    return AGENT_VERSIONS.load(await db.fetch(_SERVED, tenant, list(ids), *recipient)) if ids else []
