"""Gathers what a claimed run works with: its version of the agent, its tools and its teammates."""

from dataclasses import dataclass, replace

from cachetools import LRUCache

from gql_server.base.errors import misconfigured
from gql_server.catalog.agents.rows import AGENT_VERSIONS, Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.approvals import bindings_of
from gql_server.conversations.runs.callers import RunCaller, caller_of
from gql_server.conversations.runs.handoffs import Teammates, teammates_of
from gql_server.conversations.runs.queue import Claim
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.schedules.store import SET_REMINDER
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.offers import Offer, offers_for
from gql_server.engine.worker.tool_search import ToolList, with_search
from gql_server.storage.db.database import Reader

_KEPT_AGENTS = 1000


@dataclass(frozen=True, slots=True)
class Assignment:
    # These two are as they were at the claim.
    run: Run
    session: Session
    # With the guards of the agents that passed the work down to it among its own.
    agent: Agent
    # By the name that the model calls them.
    offers: dict[str, Offer]
    tool_list: ToolList
    teammates: Teammates
    caller: RunCaller
    # The `staffApprovalTools` of its agent, and of the agents that passed the work down to it.
    staff_tools: set[str]


class AgentVersions:
    """Versions of agents never change, so a worker keeps those that it used last."""

    def __init__(self, db: Reader) -> None:
        self._db = db
        self._kept = LRUCache[object, Agent](_KEPT_AGENTS)

    async def of(self, run: Run) -> Agent:
        """The version that the run started with."""
        key = run.tenant_id, run.agent_id, run.agent_version
        if (agent := self._kept.get(key)) is None:
            agent = await AGENT_VERSIONS.read_one(self._db, "tenant_id = $1 AND id = $2 AND version = $3", *key)
            if agent is None:  # as when an experiment ended, and took its sandbox along, just after the claim
                raise misconfigured("The run's version of its agent no longer exists.")
            self._kept[key] = agent
        return agent


async def as_bound(backend: Backend, agent: Agent, run: Run) -> tuple[Agent, set[str]]:
    """Gives the agent with the guards that were passed down to this run, and the tools that need staff approval."""
    is_passed_down = run.kind != "TURN" or run.handoff_text or run.trigger == "TOOL_RESULT"
    if not is_passed_down:
        return agent, set(agent.staff_approval_tools)
    staff_tools, guards = await bindings_of(backend.db, run)
    if inherited := [name for name in guards if name not in agent.guards]:
        # A reminder would start this agent by itself, free of those guards.
        barred = {SET_REMINDER} & set(backend.config.built_in_tools)
        tools = [name for name in agent.tools if name not in barred]
        agent = replace(agent, guards=[*agent.guards, *inherited], tools=tools)
    return agent, staff_tools


async def assignment_for(backend: Backend, toolbox: Toolbox, claim: Claim, agent: Agent) -> Assignment:
    run, session = claim.run, claim.session
    agent, staff_tools = await as_bound(backend, agent, run)
    offers, tool_list = with_search(backend, await offers_for(backend, toolbox, agent, session, run, staff_tools))
    alone = run.parent_id or not (claim.in_a_team or set(session.agent_ids) - {run.agent_id})
    teammates = Teammates({}, 0) if alone else await teammates_of(backend.db, backend.config, session, run)
    return Assignment(
        run, session, agent, offers, tool_list, teammates, await caller_of(backend.db, session, run), staff_tools
    )
