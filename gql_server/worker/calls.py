"""The tools that a run is offered, and what the server does with each call to one."""

import asyncio
import logging
from dataclasses import dataclass

import orjson

from gql_server.agents.rows import Agent
from gql_server.agents.store import get_agents
from gql_server.backend import Backend
from gql_server.errors import ToolError
from gql_server.providers.interface import ToolSpec
from gql_server.runs.interrupts import open_interrupt
from gql_server.runs.replies import cut_to_utf8, finish_call
from gql_server.runs.rows import InterruptKind, Run
from gql_server.runs.subagents import start_subagent
from gql_server.sessions.change import SessionChange
from gql_server.sessions.rows import CallStatus, Part, Session
from gql_server.tasks import cancel_all
from gql_server.tools.interface import Tool
from gql_server.tools.toolbox import Toolbox
from gql_server.values import Json, new_id, storable_json
from gql_server.worker.writing import Writer

logger = logging.getLogger(__name__)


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


def _fault(call: Part, offer: Offer | None) -> str | None:
    if offer is None:
        return f"There is no tool named {call.name!r}."
    if not isinstance(call.arguments, dict):
        return "The arguments must be a JSON object."
    text = call.arguments.get(offer.text_argument)
    if offer.text_argument and not (isinstance(text, str) and text.strip()):
        return f"The argument {offer.text_argument!r} must be some text."
    return None


class Calls:
    """Works from the reply's open parts alone, so it does the same after a park or a crash as after a step."""

    def __init__(self, backend: Backend, writer: Writer, offers: dict[str, Offer]) -> None:
        self._config = backend.config.runs
        self._writer = writer
        self._draft = writer.main
        self._offers = offers

    def _open(self) -> list[Part]:
        return [
            part
            for part in self._draft.parts
            if part.kind == "TOOL_CALL" and part.status == "RUNNING" and not (part.outside or part.subrun_id)
        ]

    def _finish(self, call: Part, status: CallStatus, result: Json) -> None:
        result = storable_json(result)
        text = result if isinstance(result, str) else orjson.dumps(result).decode()
        limit = self._config.tool_result_bytes
        finish_call(call, status, result if len(text.encode()) <= limit else cut_to_utf8(text, limit))
        self._draft.touch(call)

    async def make_direct_calls(self) -> None:
        """In parallel, and each only after it is stored as started."""
        direct = []
        for call in self._open():
            offer = self._offers.get(call.name)
            if fault := _fault(call, offer):
                self._finish(call, "FAILED", fault)
            elif offer and isinstance(offer.target, Tool) and (call.approved or not offer.needs_approval):
                call.started = True
                self._draft.touch(call)
                direct.append((call, offer.target))
        if direct:
            await self._writer.commit()
            tasks = [asyncio.create_task(self._make(call, tool)) for call, tool in direct]
            try:
                await asyncio.gather(*tasks)
            finally:
                await cancel_all(tasks)

    async def _make(self, call: Part, tool: Tool) -> None:
        seconds = self._config.tool_seconds
        try:
            async with asyncio.timeout(seconds):
                self._finish(call, "SUCCEEDED", await tool.call(call.arguments))
        except ToolError as error:
            self._finish(call, "FAILED", str(error))
        except TimeoutError:
            self._finish(
                call, "FAILED", f"The tool timed out after {seconds:g} seconds. It may still have taken effect."
            )
        except Exception:
            run = self._draft.run
            logger.exception("A tool failed", extra={"run_id": run.id, "session_id": run.session_id})
            self._finish(call, "FAILED", "The tool failed with an internal error.")
        await self._writer.commit()

    def mark_waiting_calls(self) -> list[Part]:
        """The calls that a person, a browser or a subagent answers. Pass them to `start_waits` as the run parks."""
        waiting = self._open()
        for call in waiting:
            offer = self._offers[call.name]
            if isinstance(offer.target, Agent):
                call.subrun_id = new_id()
            else:
                call.status = "AWAITING_INPUT"
            self._draft.touch(call)
        return waiting

    def start_waits(self, change: SessionChange, run: Run, waiting: list[Part]) -> None:
        for call in waiting:
            target = self._offers[call.name].target
            if call.subrun_id and isinstance(target, Agent) and self._draft.message:
                start_subagent(change, run, self._draft.message, target, call.arguments["task"], call.subrun_id)
            elif target == "QUESTION":
                open_interrupt(change, run, "QUESTION", {"question": call.arguments["question"]}, call)
            else:
                kind: InterruptKind = "CLIENT_TOOL" if target == "CLIENT_TOOL" else "APPROVAL"
                open_interrupt(change, run, kind, {"tool": call.name, "arguments": call.arguments}, call)
