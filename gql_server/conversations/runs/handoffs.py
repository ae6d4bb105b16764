"""Work that a reply hands to other agents."""

from dataclasses import dataclass

from gql_server.base.config import Config
from gql_server.catalog.agents.rows import DEFAULT_MAX_HANDOFFS, TEAMS, Agent
from gql_server.catalog.agents.serving import served_agents
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import join_queue, new_run, put_run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.rows import Session
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.storage.db.database import Reader


@dataclass(frozen=True, slots=True)
class Teammates:
    by_handle: dict[str, Agent]
    max_handoffs: int


async def teammates_of(db: Reader, config: Config, session: Session, run: Run) -> Teammates:
    """The session's other agents, and those of the team that was addressed, or else of all the agent's teams."""
    condition = "tenant_id = $1 AND (id = $2 OR $3 = ANY(member_ids))"
    teams = await TEAMS.read(db, condition, run.tenant_id, run.team_id, run.agent_id)
    teams = [team for team in teams if team.id == run.team_id] or teams
    member_ids = [id for team in teams for id in team.member_ids]
    others = [id for id in dict.fromkeys([*member_ids, *session.agent_ids]) if id != run.agent_id]
    agents = await served_agents(db, run.tenant_id, session.recipient, others)
    if (only := config.auth.agents_open_to(session.owner)) is not None:
        # A guest could talk an agent into a hand-off, so their teams end where their own reach does.
        member_ids = [agent.id for agent in agents if agent.id in member_ids and agent.handle.lower() in only]
    return Teammates(
        {agent.handle.lower(): agent for agent in agents if agent.id in member_ids or session.admits(agent, only)},
        min((team.max_handoffs for team in teams), default=DEFAULT_MAX_HANDOFFS),
    )


async def queue_handoffs(
    change: SessionChange, run: Run, handoffs: list[tuple[str, str]], teammates: Teammates
) -> None:
    """Queues a run for each (handle, text). Call it before the run ends.

    Past the chain's cap, the next hand-off is stored as failed, and ends the chain.
    """
    if not handoffs:
        return
    if run.handoff_limit is None:
        run.handoff_limit = teammates.max_handoffs
    made = await change.tx.fetchval(
        "SELECT max(hop) FROM runs WHERE tenant_id = $1 AND session_id = $2 AND turn = $3", *change.key, run.turn
    )
    tools = await change.tx.fetchval(
        "SELECT visible_tools FROM agent_versions WHERE tenant_id = $1 AND id = $2 AND version = $3",
        *(run.tenant_id, run.agent_id, run.agent_version),
    )
    disclosure = Disclosure(tools=frozenset(tools), has_teammates=True)
    for hop, (handle, text) in zip(range(made + 1, max(run.handoff_limit, made) + 2), handoffs, strict=False):
        agent = teammates.by_handle[handle]
        handoff = new_run(change, "HANDOFF", agent.name, run.turn)
        handoff.hop, handoff.origin_id, handoff.team_id = hop, run.origin_id or run.id, run.team_id
        handoff.agent_id, handoff.provider = agent.id, agent.provider
        handoff.prompt_id, handoff.handoff_text, handoff.handoff_limit = run.reply_id, text, run.handoff_limit
        handoff.client_tools, handoff.task_shown = run.client_tools, not disclosure.hides_handoffs
        if hop <= run.handoff_limit:
            await join_queue(change, handoff)
        else:
            handoff.status, handoff.finished_at, handoff.error_code = "FAILED", change.now, "HANDOFF_LIMIT"
            handoff.error_message = f"The chain was stopped after {run.handoff_limit} hand-offs, its limit."
            put_run(change, handoff)
