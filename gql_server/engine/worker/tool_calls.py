"""Makes the tool calls that a model asks for, or hands them to a person, a client or a subagent."""

import asyncio
from contextlib import suppress
from functools import partial

from gql_server.base.errors import CallInDoubt, ToolError
from gql_server.base.tasks import cancel_all, outlast_outage
from gql_server.base.values import new_id, storable_json
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.guards.interface import Approver
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.interrupts import open_interrupt
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.pending_calls import (
    Outcome,
    TooManyPendingCalls,
    add_pending_call,
    get_pending_call,
    identical_pending_id,
    require_room,
)
from gql_server.conversations.runs.rows import InterruptKind, Run
from gql_server.conversations.runs.subagents import start_subagent
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.effects import forget_effect, record_effects, record_reuse
from gql_server.conversations.sessions.parts import (
    ToolCallPart,
)
from gql_server.engine.tools.asking import AnswerRequired
from gql_server.engine.tools.interface import SignInRequired, Tool, ToolContext
from gql_server.engine.tools.staff import refusal_after_asking
from gql_server.engine.worker.assignment import Assignment
from gql_server.engine.worker.calling import make_call
from gql_server.engine.worker.effects import answer_from_record, claim_calls
from gql_server.engine.worker.offers import Offer
from gql_server.engine.worker.reply import Reply
from gql_server.engine.worker.reply.recorder import recording_effects
from gql_server.engine.worker.spans import tool_span
from gql_server.engine.worker.tool_questions import ToolQuestions


def _fault(call: ToolCallPart, offer: Offer | None) -> str | None:
    if offer is None:
        return f"There is no tool named {call.name!r}."
    if not isinstance(call.arguments, dict):
        return "The arguments must be a JSON object."
    text = call.arguments.get(offer.text_argument)
    if offer.text_argument and not (isinstance(text, str) and text.strip()):
        return f"The argument {offer.text_argument!r} must be some text."
    return None


def _acts(offer: Offer) -> bool:
    return not offer.target.read_only if isinstance(offer.target, Tool) else offer.target == "CLIENT_TOOL"


def _awaited_approver(call: ToolCallPart, offer: Offer) -> Approver | None:
    if call.approved:
        return None
    return "STAFF" if offer.approver == "STAFF" else call.approver or offer.approver


class ToolCalls:
    """Makes a run's calls. It works from the reply's open parts alone, so a park or a crash changes nothing."""

    def __init__(self, backend: Backend, assignment: Assignment, reply: Reply) -> None:
        self._backend = backend
        self._reply = reply
        self._run = assignment.run
        self._offers = assignment.offers
        self._caller = assignment.caller
        self._assignment = assignment
        self._has_effects = assignment.session.has_effects
        self._questions = ToolQuestions(backend, assignment.run, reply)
        # What a call needs of its user before it is made again, by the call's id.
        self._needs: dict[str, SignInRequired | AnswerRequired] = {}

    def _open(self) -> list[ToolCallPart]:
        return [
            part
            for part in self._reply.parts
            if isinstance(part, ToolCallPart) and part.status == "RUNNING" and not (part.outside or part.subrun_id)
        ]

    def _finish(self, call: ToolCallPart, outcome: Outcome) -> None:
        for file_id, name in outcome.files:
            self._reply.add_file(file_id, name, call)
        outcome.within(self._backend.config.runs.tool_result_bytes).finish(call)
        self._reply.mark_changed(call)

    async def make_direct_calls(self) -> None:
        """Makes the calls in parallel, each once it is stored as started. One that acted is not repeated."""
        direct = []
        for call in self._open():
            offer = self._offers.get(call.name)
            if fault := _fault(call, offer) or refusal_after_asking(self._reply.parts, call):
                self._finish(call, Outcome("FAILED", fault, made="NO"))
            elif offer and _acts(offer) and await self._answer_if_repeated(call):
                continue
            elif offer and isinstance(offer.target, Tool) and not _awaited_approver(call, offer):
                # A subagent has no later turn to take a result in, so it waits for whatever it can.
                if offer.target.ends_outside or (offer.target.rules.background and not self._run.parent_id):
                    await self._hand_to_job(call, offer.target)
                else:
                    direct.append((call, offer.target))
        if direct:
            for call, _ in direct:
                call.start()
                self._reply.mark_changed(call)
            acting = [call for call, tool in direct if not tool.read_only]
            self._has_effects |= bool(acting)
            if not await self._store_as_started(acting):
                for call, _ in direct:
                    call.started, call.started_at = False, None
                    self._reply.mark_changed(call)
                await self.make_direct_calls()
                return
            tasks = [asyncio.create_task(self._make(call, tool)) for call, tool in direct]
            try:
                await asyncio.gather(*tasks)
            finally:
                await cancel_all(tasks)

    async def _store_as_started(self, acting: list[ToolCallPart]) -> bool:
        """Commits the calls' start. False if another session of the family has claimed one of them meanwhile."""
        is_claimed = True

        async def claim(change: SessionChange, _: Run) -> None:
            nonlocal is_claimed
            is_claimed = await claim_calls(change, self._assignment, acting)

        await self._reply.commit(claim if acting else None)
        return is_claimed

    async def _answer_if_repeated(self, call: ToolCallPart) -> bool:
        if not self._has_effects:
            return False
        db, assignment = self._backend.db, self._assignment
        if past := await answer_from_record(db, assignment, call):
            self._reply.mark_changed(call)
            await self._reply.commit(lambda change, _: record_reuse(change, call, past))
        elif pending_id := await outlast_outage(partial(identical_pending_id, db, assignment.session, call)):
            call.status, call.pending_id = "PENDING", pending_id
            self._reply.mark_changed(call)
        return not call.is_open

    async def _refusal(self, call: ToolCallPart, tool: Tool) -> str | None:
        """Why the tool won't take these arguments. The model must hear that before it says that the work has begun."""
        # If the check itself fails, the job meets the same fault, and reports it.
        with suppress(Exception):
            try:
                await tool.check(call.arguments, ToolContext.of(self._caller, call.id))
            except ToolError as error:
                return None if isinstance(error, CallInDoubt) else str(error)
        return None

    async def _hand_to_job(self, call: ToolCallPart, tool: Tool) -> None:
        if cause := await self._refusal(call, tool):
            self._finish(call, Outcome("FAILED", cause, made="NO"))
            return

        async def enqueue(change: SessionChange, run: Run) -> None:
            if not await get_pending_call(change, call.id):
                await require_room(change)
                add_pending_call(change, run, call)
                if not tool.read_only:
                    await record_effects(change, [call], settled=False)

        call.start()
        call.status, call.pending_id = "PENDING", call.id
        self._reply.mark_changed(call)
        try:
            await self._reply.commit(enqueue)
            self._has_effects = True
        except TooManyPendingCalls as refusal:
            call.started, call.started_at, call.pending_id = False, None, None
            self._finish(call, Outcome("FAILED", str(refusal), made="NO"))

    async def _make(self, call: ToolCallPart, tool: Tool) -> None:
        try:
            with tool_span(call):
                store_progress, asking = partial(self._store_progress, call), partial(self._questions.allowed, call)
                outcome = await make_call(self._backend, self._caller, tool, call, store_progress, asking)
                self._finish(call, outcome)
        except (SignInRequired, AnswerRequired) as need:
            self._needs[call.id] = need
            call.started, call.started_at = False, None
            self._reply.mark_changed(call)
            await self._reply.commit(lambda change, _: forget_effect(change, call.id))
            return
        is_settled = outcome.made != "IN_DOUBT" and not tool.read_only
        await self._reply.commit(recording_effects([call] if is_settled else [], settled=True))

    async def _store_progress(self, call: ToolCallPart, fraction: float | None, message: str | None) -> bool:
        call.progress, call.progress_message = fraction, message
        self._reply.mark_changed(call)
        with suppress(LeaseLost):  # the commit of the call's result meets that too
            await self._reply.commit()
        return True

    def mark_waiting_calls(self) -> list[ToolCallPart]:
        """The calls that a person, a browser or a subagent answers. Pass them to `start_waits` as the run parks."""
        waiting = self._open()
        for call in waiting:
            offer = self._offers[call.name]
            if isinstance(offer.target, Agent) and not _awaited_approver(call, offer):
                call.subrun_id = new_id()
            else:
                call.status = "AWAITING_INPUT"
            self._reply.mark_changed(call)
        return waiting

    def start_waits(self, change: SessionChange, run: Run, waiting: list[ToolCallPart]) -> None:
        for call in waiting:
            offer = self._offers[call.name]
            target, approver = offer.target, _awaited_approver(call, offer)
            if call.subrun_id and isinstance(target, Agent):
                start_subagent(change, run, self._reply.stored_message(), target, call)
            elif isinstance(need := self._needs.get(call.id), AnswerRequired):
                interrupt = open_interrupt(change, run, "QUESTION", need.request, call)
                interrupt.continuation = storable_json(need.continuation)
            elif need and isinstance(target, Tool):
                asked = {"toolServer": need.server, "url": need.url}
                asked |= {} if target.is_sign_in else {"tool": call.name}
                open_interrupt(change, run, "AUTHORIZATION", asked, call, seconds=need.seconds)
            elif target == "QUESTION" and not approver:
                open_interrupt(change, run, "QUESTION", {"question": call.arguments["question"]}, call)
            else:
                kind: InterruptKind = "CLIENT_TOOL" if target == "CLIENT_TOOL" and not approver else "APPROVAL"
                request = {"tool": call.name, "arguments": call.arguments}
                open_interrupt(change, run, kind, request, call, for_staff=approver == "STAFF")
