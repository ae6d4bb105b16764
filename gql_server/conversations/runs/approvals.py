"""Which approvals and guards bind a run, and whether a call that has waited for one may still be made."""

from typing import NamedTuple

from gql_server.base.scope import Scope
from gql_server.catalog.agents.rows import AGENT_VERSIONS, Agent
from gql_server.catalog.agents.serving import served_agents
from gql_server.catalog.agents.tool_listings import SEARCH_KNOWLEDGE, listings_by_server, sources_of
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.sessions.rows import Session
from gql_server.storage.db.database import Reader

# The run that a regeneration replaces is passed through: it only leads to whoever handed the work on.
# A turn that reports pending calls goes on with the work of the turns that made them.
_BINDINGS = """
WITH RECURSIVE line AS (
    SELECT id AS run, kind, parent_id, prompt_id, regenerates_id, agent_id, agent_version, true AS binds
    FROM runs WHERE tenant_id = $1 AND id = $2
    UNION
    SELECT above.*, line.regenerates_id IS NULL FROM line, LATERAL (
        SELECT id, kind, parent_id, prompt_id, regenerates_id, agent_id, agent_version FROM runs
        WHERE tenant_id = $1 AND id = ANY (ARRAY(
            SELECT (SELECT root_id FROM runs WHERE tenant_id = $1 AND id = run_id) FROM pending_calls
            WHERE tenant_id = $1 AND report_run_id = line.run
        ) || coalesce(line.parent_id, (
            SELECT run_id FROM messages WHERE tenant_id = $1
            AND id = CASE WHEN line.kind = 'HANDOFF' THEN line.prompt_id ELSE line.regenerates_id END
        ))) OFFSET 0
    ) above
)
SELECT staff_approval_tools, guards FROM line
JOIN agent_versions ON tenant_id = $1 AND id = line.agent_id AND version = line.agent_version WHERE binds"""


class Bindings(NamedTuple):
    staff_tools: set[str]
    guards: list[str]


async def bindings_of(db: Reader, run: Run) -> Bindings:
    """Reads the staff approvals and guards of the run's agent, and of all that passed the work down to it."""
    records = await db.fetch(_BINDINGS, run.tenant_id, run.id)
    guards = dict.fromkeys(name for _, names in records for name in names)
    return Bindings({name for names, _ in records for name in names}, list(guards))


async def approval_obstacle(db: Reader, session: Session, run: Run, interrupt: Interrupt) -> str | None:
    """Says why an edit of the agent forbids this call, which its run asked for with an earlier version."""
    agents = await served_agents(db, run.tenant_id, session.recipient, [run.agent_id] if run.agent_id else [])
    if interrupt.outside_key or not agents or agents[0].version == run.agent_version:
        return None
    condition = "tenant_id = $1 AND id = $2 AND version = $3"
    (before,) = await AGENT_VERSIONS.read(db, condition, run.tenant_id, run.agent_id, run.agent_version)
    present, tool = agents[0], interrupt.request["tool"]
    listings = await listings_by_server(db, Scope.admin(run.tenant_id), sources_of(before))
    names = {tool}
    for server, listed in listings.items():
        if tool in listed.names:
            names |= {server, f"{server}/{tool}", f"{server}/{tool.removeprefix(f'{server}_')}"}
    if names & _tool_sources(before) and not names & _tool_sources(present):
        return f"The agent lost the tool {tool!r} while this call waited, so it was not made."
    if not interrupt.for_staff and not names.isdisjoint(present.staff_approval_tools):
        return f"The tool {tool!r} came to need the staff's approval while this call waited, so it was not made."
    return None


def _tool_sources(agent: Agent) -> set[str]:
    return {*agent.tools, *([SEARCH_KNOWLEDGE] if agent.knowledge_base_ids else [])}
