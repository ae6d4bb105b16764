"""The tools, subagents and client tools that a run's model may call."""

from dataclasses import dataclass

from gql_server.agents.rows import Agent
from gql_server.agents.store import get_agents
from gql_server.backend import Backend
from gql_server.providers.interface import ToolSpec
from gql_server.runs.rows import InterruptKind, Run
from gql_server.sessions.rows import Session
from gql_server.tools.interface import Tool
from gql_server.tools.toolbox import Toolbox
from gql_server.values import Json


def _one_text(name: str, description: str) -> dict[str, Json]:
    return {"type": "object", "properties": {name: {"type": "string", "description": description}}, "required": [name]}


_ASK_USER = ToolSpec(
    "ask_user", "Ask the user a question, and wait for the answer.", _one_text("question", "What to ask.")
)
_TASK = _one_text("task", "All that the agent needs to know; it sees nothing else of this conversation.")


@dataclass(frozen=True, slots=True)
class Offer:
    spec: ToolSpec
    # A tool to call, an agent to start, or the kind of interrupt that answers it.
    target: Tool | Agent | InterruptKind
    needs_approval: bool = False
    text_argument: str | None = None


async def offers_for(backend: Backend, toolbox: Toolbox, agent: Agent, session: Session, run: Run) -> dict[str, Offer]:
    """Where names clash the earlier offer stands, so a client's tool can't take the place of the server's."""
    offers = [
        Offer(tool.spec, tool, tool.is_among(agent.approval_tools)) for tool in await toolbox.tools_for(agent, session)
    ]
    if _ASK_USER.name in agent.tools:
        offers.append(Offer(_ASK_USER, "QUESTION", text_argument="question"))
    if agent.subagent_ids and run.depth < backend.config.runs.subagent_depth:
        taken = {offer.spec.name for offer in offers}
        for other in await get_agents(backend.db, run.tenant_id, agent.subagent_ids):
            name = f"agent_{other.handle}"[:64] if other.handle in taken else other.handle
            spec = ToolSpec(name, f"Give a task to the agent {other.name}. {other.description or ''}".strip(), _TASK)
            offers.append(Offer(spec, other, text_argument="task"))
    for tool in run.client_tools or ():
        parameters = tool["parameters"] or {"type": "object", "properties": {}}
        offers.append(Offer(ToolSpec(tool["name"], tool["description"] or "", parameters), "CLIENT_TOOL"))
    by_name: dict[str, Offer] = {}
    for offer in offers:
        by_name.setdefault(offer.spec.name, offer)
    return by_name
