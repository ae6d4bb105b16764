"""Finds the agent that a message is for."""

import re
from typing import NamedTuple

from gql_server.agents.handles import HANDLE
from gql_server.agents.rows import DEFAULT_AGENT_HANDLE
from gql_server.db.database import Reader
from gql_server.errors import BadInput, NotFound
from gql_server.values import fingerprint

_LEADING_HANDLE = re.compile(rf"\s*@({HANDLE.pattern})(?![\w@-]|\.\w)")


class Addressee(NamedTuple):
    agent_id: str
    name: str
    provider: str
    team_id: str | None = None


_AGENT = "SELECT agents.id, agents.name, split_part(agents.model, ':', 1)"

_FIRST_OF = f"""{_AGENT} FROM agents WHERE tenant_id = $1 AND id = ANY($2) AND NOT deleted
ORDER BY array_position($2, id) LIMIT 1"""

_BY_HANDLE = f"""{_AGENT}, teams.id FROM handles
LEFT JOIN teams ON teams.tenant_id = $1 AND teams.id = holder_id
JOIN agents ON agents.tenant_id = $1 AND agents.id = coalesce(teams.leader_id, holder_id) AND NOT agents.deleted
WHERE handles.tenant_id = $1 AND handles.handle = $2"""

_OLDEST = f"{_AGENT} FROM agents WHERE tenant_id = $1 AND NOT deleted ORDER BY created_at, id LIMIT 1"


async def default_agent(db: Reader, tenant: str) -> Addressee | None:
    """The agent `default`; once that is renamed or deleted, the tenant's oldest."""
    records = await db.fetch(_BY_HANDLE, tenant, DEFAULT_AGENT_HANDLE) or await db.fetch(_OLDEST, tenant)
    return Addressee(*records[0]) if records else None


async def first_agent(db: Reader, tenant: str, agent_ids: list[str]) -> Addressee:
    """The first of these that still exists, else the default agent."""
    if agent_ids and (records := await db.fetch(_FIRST_OF, tenant, agent_ids)):
        return Addressee(*records[0])
    if default := await default_agent(db, tenant):
        return default
    raise BadInput("There is no agent to answer. Create one with createAgent.", field="agentId")


async def addressee_of(
    db: Reader, tenant: str, agent_id: str | None, content: str, session_agent_ids: list[str]
) -> Addressee:
    if agent_id:
        if records := await db.fetch(_FIRST_OF, tenant, [agent_id]):
            return Addressee(*records[0])
        raise NotFound("agent", field="agentId")
    if (match := _LEADING_HANDLE.match(content)) and (records := await db.fetch(_BY_HANDLE, tenant, match[1].lower())):
        return Addressee(*records[0])
    return await first_agent(db, tenant, session_agent_ids)


def sender_key_of(agent_id: str, channel: str, sender: str) -> str:
    return fingerprint([agent_id, channel, sender])
