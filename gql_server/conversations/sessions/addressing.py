"""Finds the agent that a message is for."""

import re
from dataclasses import replace
from typing import NamedTuple

from gql_server.base.errors import BadInput, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import fingerprint
from gql_server.catalog.agents.handles import HANDLE
from gql_server.catalog.agents.rows import DEFAULT_AGENT_HANDLE
from gql_server.catalog.agents.serving import RUNNING_ROLLOUT, Recipient, join_served_sql
from gql_server.conversations.sessions.rows import Session
from gql_server.storage.db.database import Reader

_LEADING_HANDLE = re.compile(rf"\s*@({HANDLE.pattern})(?![\w@-]|\.\w)")


class Addressee(NamedTuple):
    agent_id: str
    name: str
    provider: str
    version: int
    guards: list[str]
    in_a_team: bool
    has_rollout: bool
    team_id: str | None = None


_AGENT = f"""SELECT agents.id, served.name, split_part(served.model, ':', 1), served.version, served.guards,
EXISTS (SELECT FROM teams WHERE teams.tenant_id = agents.tenant_id AND agents.id = ANY (member_ids)),
EXISTS (SELECT {RUNNING_ROLLOUT})"""


def _in_reach(granted: str, only: str | None) -> str:
    """Gives SQL for whether the caller may address an agent.

    `granted` lists private ones, or is NULL for all. `only` is the caller's `Scope.only_agents`.
    """
    is_named = f" AND ({only} IS NULL OR lower(agents.handle) = ANY({only}))" if only else ""
    return f"(served.visibility = 'PUBLIC'{is_named} OR {granted} IS NULL OR agents.id = ANY({granted}))"


def first_in_reach_sql(
    *, tenant: str, granted: str, recipient: tuple[str, str], agent_ids: str, only: str | None = None
) -> str:
    """A query for the columns of an `Addressee`, from the SQL of its arguments."""
    return f"""{_AGENT} FROM agents {join_served_sql(*recipient)}
    WHERE agents.tenant_id = {tenant} AND agents.id = ANY({agent_ids}) AND NOT agents.deleted
    AND {_in_reach(granted, only)} ORDER BY array_position({agent_ids}, agents.id) LIMIT 1"""


_RECIPIENT = "$3::text", "$4::text"
_SERVED = join_served_sql(*_RECIPIENT)
_IN_REACH = _in_reach("$2::uuid[]", "$5::text[]")
_EXISTING = f"FROM agents {_SERVED} WHERE agents.tenant_id = $1 AND NOT agents.deleted"
_FIRST_OF = first_in_reach_sql(
    tenant="$1", granted="$2::uuid[]", recipient=_RECIPIENT, agent_ids="$6", only="$5::text[]"
)

_BY_HANDLE = f"""{_AGENT}, teams.id FROM handles
LEFT JOIN teams ON teams.tenant_id = $1 AND teams.id = holder_id
JOIN agents ON agents.tenant_id = $1 AND agents.id = coalesce(teams.leader_id, holder_id) AND NOT agents.deleted
{_SERVED} WHERE handles.tenant_id = $1 AND handles.handle = $6 AND {_IN_REACH}"""

_OLDEST = f"{_AGENT} {_EXISTING} AND {_IN_REACH} ORDER BY agents.created_at, agents.id LIMIT 1"


def _reach(
    scope: Scope, session: Session | None
) -> tuple[str, list[str] | None, str, str | None, tuple[str, ...] | None]:
    """The first five arguments of each statement here."""
    recipient = session.recipient if session else Recipient(scope.subject)
    if scope.is_admin:
        return scope.tenant, None, *recipient, None
    return scope.tenant, session.granted_agent_ids if session else [], *recipient, scope.only_agents


async def is_out_of_reach(db: Reader, scope: Scope, session: Session, agent_id: str) -> bool:
    """Whether the agent is private, and the caller may not address it in this session."""
    sql = f"SELECT {_EXISTING} AND agents.id = $6 AND NOT {_IN_REACH}"
    return not scope.is_admin and bool(await db.fetch(sql, *_reach(scope, session), agent_id))


async def default_agent(db: Reader, scope: Scope, session: Session | None = None) -> Addressee | None:
    """The agent `default`; if that is renamed, deleted or hidden from the caller, the oldest that they can see."""
    reach = _reach(scope, session and replace(session, granted_agent_ids=[]))
    records = await db.fetch(_BY_HANDLE, *reach, DEFAULT_AGENT_HANDLE) or await db.fetch(_OLDEST, *reach)
    return Addressee(*records[0]) if records else None


async def first_in_reach(db: Reader, scope: Scope, session: Session | None, agent_ids: list[str]) -> Addressee | None:
    """The first of these that still exists and that the caller may address."""
    records = await db.fetch(_FIRST_OF, *_reach(scope, session), agent_ids) if agent_ids else []
    return Addressee(*records[0]) if records else None


async def first_agent(db: Reader, scope: Scope, session: Session | None, agent_ids: list[str]) -> Addressee:
    """Finds the first of these that the caller may address, or else the default agent."""
    if found := await first_in_reach(db, scope, session, agent_ids):
        return found
    if default := await default_agent(db, scope, session):
        return default
    raise BadInput(
        "There is no agent to answer. An admin can create one with createAgent, or make one PUBLIC.", field="agentId"
    )


async def agent_by_handle(db: Reader, scope: Scope, session: Session | None, handle: str) -> Addressee:
    """An agent that the caller may address, or the leader of a team."""
    if records := await db.fetch(_BY_HANDLE, *_reach(scope, session), handle.lower()):
        return Addressee(*records[0])
    raise NotFound("agent")


def leading_handle(content: str) -> str | None:
    match = _LEADING_HANDLE.match(content)
    return match[1].lower() if match else None


async def addressee_of(
    db: Reader, scope: Scope, session: Session | None, agent_id: str | None, content: str = ""
) -> Addressee:
    """Finds the agent by id, `@handle` or session. A private one out of the caller's reach counts as missing."""
    reach = _reach(scope, session)
    if agent_id:
        if found := await first_in_reach(db, scope, session, [agent_id]):
            return found
        raise NotFound("agent", field="agentId")
    if (handle := leading_handle(content)) and (records := await db.fetch(_BY_HANDLE, *reach, handle)):
        return Addressee(*records[0])
    return await first_agent(db, scope, session, session.agent_ids if session else [])


def sender_key_of(agent_id: str, channel: str, sender: str) -> str:
    return fingerprint([agent_id, channel, sender])
