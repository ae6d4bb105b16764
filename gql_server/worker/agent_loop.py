"""The agent loop: build a prompt, ask the model, make its tool calls, and again, until it has none.

It works from the reply's stored parts, so it does the same after a crash, an approval or a subagent as after any step.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from gql_server.backend import Backend
from gql_server.errors import RunFailure
from gql_server.runs.ending import end_run
from gql_server.runs.handoffs import queue_handoffs
from gql_server.runs.rows import Run
from gql_server.runs.state import park
from gql_server.sessions.change import SessionChange
from gql_server.sessions.parts import Part, ReasoningPart, TextPart, ToolCallPart, is_script, joined_text
from gql_server.worker.assignment import Assignment
from gql_server.worker.models import Models
from gql_server.worker.prompt.building import Prompts
from gql_server.worker.reply import Action, Reply
from gql_server.worker.tool_calls import ToolCalls


@dataclass(frozen=True, slots=True)
class LoopEnd:
    outcome: Literal["COMPLETED", "PARKED"]
    # The write that brings the outcome about.
    action: Action


class AgentLoop:
    def __init__(self, backend: Backend, models: Models, assignment: Assignment, reply: Reply) -> None:
        self._config = backend.config.runs
        self._models = models
        self._assignment = assignment
        self._reply = reply
        self._calls = ToolCalls(self._config, assignment, reply)
        self._prompts = Prompts(backend, models, assignment, reply)

    async def run(self) -> LoopEnd:
        """Raises `RunFailure`."""
        reply, limit = self._reply, self._config.steps
        provider = await self._models.provider_of(self._assignment.agent.model)
        while True:
            await self._calls.make_direct_calls()
            waiting = self._calls.mark_waiting_calls()
            if waiting or reply.has_questions:
                reply.mark_questioned_calls_waiting()
                return LoopEnd("PARKED", partial(self._park, waiting))
            await reply.commit_changed_parts()
            await self._prompts.ask()
            if not reply.needs_another_step:
                break
            reply.finish_step()
            # A multiple, so that `retryRun` grants as many again.
            if reply.finished_steps % limit == 0 and provider.is_model:
                raise RunFailure("STEP_LIMIT", f"The model was still calling tools after {limit} steps (runs.steps).")
        if not any(map(_is_output, reply.parts)):
            raise RunFailure("EMPTY_REPLY", "The model ended without a reply. It may have run out of tokens.")
        return LoopEnd("COMPLETED", self._complete)

    async def _park(self, waiting: list[ToolCallPart], change: SessionChange, run: Run) -> None:
        self._calls.start_waits(change, run, waiting)
        await self._reply.store_questions(change, run)
        await park(change, run)

    async def _complete(self, change: SessionChange, run: Run) -> None:
        await queue_handoffs(change, run, joined_text(self._reply.parts), self._assignment.teammates)
        await end_run(change, run, "COMPLETED", self._reply.stored_message())


def _is_output(part: Part) -> bool:
    return bool(part.text) if isinstance(part, TextPart) else not (isinstance(part, ReasoningPart) or is_script(part))
