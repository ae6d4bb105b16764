"""The agent loop: build a prompt, ask the model, make its tool calls, and again, until it has none.

It works from the reply's stored parts, so it does the same after a crash, an approval or a subagent as after any step.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.catalog.agents.tags import find_handoffs
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.ending import end_run
from gql_server.conversations.runs.handoffs import queue_handoffs
from gql_server.conversations.runs.overtaking import overtake_for_queued_messages
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import park
from gql_server.conversations.runs.steering import is_steered, take_in_steering
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import ToolCallPart, joined_text
from gql_server.conversations.sessions.rows import FinishReason
from gql_server.engine.providers.labels import foreign_texts
from gql_server.engine.worker.answer_checks import AnswerChecks
from gql_server.engine.worker.assignment import Assignment
from gql_server.engine.worker.models import Models
from gql_server.engine.worker.reply import Action, Reply
from gql_server.engine.worker.steps import Steps
from gql_server.engine.worker.titles import ask_for_title
from gql_server.engine.worker.tool_calls import ToolCalls


@dataclass(frozen=True, slots=True)
class LoopEnd:
    outcome: Literal["COMPLETED", "PARKED"]
    # The write that brings the outcome about.
    action: Action


class AgentLoop:
    def __init__(self, backend: Backend, models: Models, assignment: Assignment, reply: Reply) -> None:
        self._backend = backend
        self._models = models
        self._assignment = assignment
        self._reply = reply
        self._calls = ToolCalls(backend, assignment, reply)
        self._steps = Steps(backend, models, assignment, reply)

    async def run(self) -> LoopEnd:
        """Takes steps until the run completes or must wait. Raises `RunFailure`."""
        reply, agent = self._reply, self._assignment.agent
        is_model = (await self._models.provider_of(agent.model)).is_model
        checks = AnswerChecks(self._backend.config.runs, agent, reply, counts_steps=is_model)
        while True:
            await self._calls.make_direct_calls()
            waiting = self._calls.mark_waiting_calls()
            if waiting or reply.has_questions:
                return LoopEnd("PARKED", partial(self._wait_for_answers, waiting))
            await reply.commit_if_needed()
            if is_model and await self._is_steered():
                return LoopEnd("PARKED", partial(self._take_in_steering, await self._handoffs()))

            answer = await self._steps.take(checks.correction)
            if reply.needs_another_step:
                reply.finish_step()
                checks.check_step(was_cut=answer.was_cut)
            elif await checks.accept_final(was_cut=answer.was_cut):
                reason: FinishReason = "LENGTH" if answer.was_cut else "STOP"
                return LoopEnd("COMPLETED", partial(self._complete, reason, checks.output, await self._handoffs()))

    async def _handoffs(self) -> list[tuple[str, str]]:
        """The (handle, text) of each tag in the reply that the model wrote of its own accord."""
        parts, handles = self._reply.parts, self._assignment.teammates.by_handle
        if not handles or "[@" not in (text := joined_text(parts)):
            return []
        return find_handoffs(text, handles, foreign_texts(await self._steps.shown_history(), parts))

    async def _is_steered(self) -> bool:
        run = self._assignment.run
        # A regenerated reply has no place in the transcript until its first output, so nothing can follow it yet.
        has_no_place = run.regenerates_id and not (run.earlier_message_ids or self._reply.parts)
        if run.parent_id or has_no_place or not self._reply.session_has_waiting_runs:
            return False
        return await outlast_outage(partial(is_steered, self._backend.db, run))

    async def _take_in_steering(self, handoffs: list[tuple[str, str]], change: SessionChange, run: Run) -> None:
        """Adds steering messages to the transcript and parks. The run is ready at once, for its next holder."""
        await take_in_steering(change, run, handoffs, self._assignment.teammates)
        await park(change, run)

    async def _wait_for_answers(self, waiting: list[ToolCallPart], change: SessionChange, run: Run) -> None:
        self._calls.start_waits(change, run, waiting)
        await park(change, run)
        await overtake_for_queued_messages(change)

    async def _complete(
        self, reason: FinishReason, output: Json, handoffs: list[tuple[str, str]], change: SessionChange, run: Run
    ) -> None:
        message = self._reply.stored_message()
        message.finish_reason, run.output = reason, output
        run.hides_handoffs = output is not None and message.hides_handoffs
        await queue_handoffs(change, run, handoffs, self._assignment.teammates)
        await end_run(change, run, "COMPLETED", message)
        ask_for_title(change, run)
