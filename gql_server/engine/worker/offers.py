"""The tools, subagents and client tools that a run's model may call."""

from dataclasses import dataclass
from typing import Literal

from gql_server.base.values import Json, as_stored
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.serving import served_agents
from gql_server.catalog.agents.tool_listings import unmatched_names
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.rows import InterruptKind, Run
from gql_server.conversations.schedules.store import SET_REMINDER
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.providers.conversation import fit_name
from gql_server.engine.providers.interface import ToolSpec
from gql_server.engine.tools.interface import Tool
from gql_server.engine.tools.toolbox import Toolbox


def _one_text(name: str, description: str) -> dict[str, Json]:
    return {"type": "object", "properties": {name: {"type": "string", "description": description}}, "required": [name]}


ASK_USER = ToolSpec(
    "ask_user", "Ask the user a question, and wait for the answer.", _one_text("question", "What to ask.")
)
_TASK = _one_text("task", "All that the agent needs to know; it sees nothing else of this conversation.")
# The longest name that still has room for the prefix `agent_`.
_LONGEST_STEM = 58


@dataclass(frozen=True, slots=True)
class Offer:
    spec: ToolSpec
    # A tool to call, an agent to start, or the kind of interrupt that answers it.
    target: Tool | Agent | InterruptKind
    approver: Literal["OWNER", "STAFF"] | None = None
    text_argument: str | None = None

    @property
    def names(self) -> set[str]:
        """All that an agent's settings may call it."""
        if isinstance(self.target, Tool):
            return self.target.names
        return {self.spec.name, self.target.handle} if isinstance(self.target, Agent) else {self.spec.name}

    @property
    def is_available(self) -> bool:
        return not isinstance(self.target, Tool) or self.target.is_available


async def offers_for(
    backend: Backend, toolbox: Toolbox, agent: Agent, session: Session, run: Run, staff_tools: set[str]
) -> dict[str, Offer]:
    """Gathers what the model may call. In a clash the first name stands, so a client's tool replaces none of ours."""
    tools = await toolbox.tools_for(agent, session, run)
    if not staff_tools.issubset(agent.staff_approval_tools) and SET_REMINDER in backend.config.built_in_tools:
        # A reminder would start this agent by itself, free of the approvals that were passed down to it.
        tools = [tool for tool in tools if tool.source != SET_REMINDER]
    for_owner = {*agent.approval_tools, *_servers_in_doubt(agent.approval_tools, agent, tools)}
    for_staff = staff_tools | _servers_in_doubt(agent.staff_approval_tools, agent, tools)
    offers = [
        Offer(tool.spec, tool, "STAFF" if tool.is_among(for_staff) else "OWNER" if tool.is_among(for_owner) else None)
        for tool in tools
    ]
    if ASK_USER.name in agent.tools and ASK_USER.name in backend.config.built_in_tools:
        offers.append(Offer(ASK_USER, "QUESTION", text_argument="question"))
    if agent.subagent_ids and run.depth < backend.config.runs.subagent_depth:
        taken = {offer.spec.name for offer in offers}
        for other in await served_agents(backend.db, run.tenant_id, session.recipient, agent.subagent_ids):
            name = fit_name(other.handle)
            while name in taken:
                name = f"agent_{name}" if len(name) <= _LONGEST_STEM else f"agent_{other.id}"
            taken.add(name)
            spec = ToolSpec(name, f"Give a task to the agent {other.name}. {other.description or ''}".strip(), _TASK)
            offers.append(Offer(spec, other, text_argument="task"))
    # Or a client could answer for the staff, under a name that the server's tool has given up in a clash.
    reserved = for_staff.union(*(tool.names for tool in tools if tool.is_among(for_staff)))
    offers += [Offer(spec, "CLIENT_TOOL") for spec in client_tool_specs(run) if spec.name not in reserved]
    by_name: dict[str, Offer] = {}
    for offer in offers:
        by_name.setdefault(offer.spec.name, offer)
    return by_name


def client_tool_specs(run: Run) -> list[ToolSpec]:
    """The run may or may not have been read from Postgres, and its prompts must begin alike."""
    no_parameters = {"type": "object", "properties": {}}
    return [
        ToolSpec(tool["name"], tool["description"] or "", as_stored(tool["parameters"]) or no_parameters)
        for tool in run.client_tools or ()
    ]


def _servers_in_doubt(names: list[str], agent: Agent, tools: list[Tool]) -> set[str]:
    """Gives all tool servers if a name matches nothing, since it may be a misspelling of any of their tools."""
    served = [tool for tool in tools if tool.other_names]
    in_doubt = unmatched_names(names, agent, {name for tool in served for name in tool.names})
    return {tool.source for tool in served} if in_doubt else set()
