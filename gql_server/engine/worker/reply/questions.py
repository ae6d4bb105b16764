"""Stores an outside agent's questions as interrupts, and brings the answers back to it."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import UTC

from gql_server.base.config import PythonProvider
from gql_server.base.tasks import outlast_outage, wait_for_event
from gql_server.base.values import new_id, storable_json, storable_text
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.approvals import bindings_of
from gql_server.conversations.runs.interrupts import (
    apply_answer,
    open_interrupt,
    undelivered_answers,
)
from gql_server.conversations.runs.replies import NOT_MADE
from gql_server.conversations.runs.rows import INTERRUPTS, Interrupt, Run
from gql_server.conversations.runs.state import get_run, settle
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import PARTS, CommandPart, ToolCallPart, calls_among, subrun_of
from gql_server.engine.providers.interface import Answer, Ask
from gql_server.engine.worker.reply.buffer import Buffers, ReplyBuffer
from gql_server.engine.worker.reply.writer import Writer


@dataclass(frozen=True, slots=True)
class AgentQuestion:
    ask: Ask
    buffer: ReplyBuffer
    call: ToolCallPart | CommandPart | None
    id: str = field(default_factory=new_id)

    def mark_call_waiting(self) -> None:
        if self.call:
            self.call.status = "AWAITING_INPUT"
            self.buffer.mark_changed(self.call)

    async def store(self, change: SessionChange, held: Run) -> None:
        if await change.tx.get(INTERRUPTS, held.tenant_id, self.id):
            return
        run = await get_run(change, self.buffer.run.id)
        run = run if run and not run.finished_at else held
        ask = self.ask
        for_staff = ask.kind == "APPROVAL" and await self._is_for_staff(change, held)
        if ask.kind == "APPROVAL" and not for_staff and self.call and self.call.shown == "NAME":
            self.call.shown = "ARGUMENTS"
            change.tx.put(PARTS, replace(self.call))
        request = storable_json(ask.request)
        interrupt = open_interrupt(change, run, ask.kind, request, self.call, self.id, for_staff=for_staff)
        interrupt.outside_key = storable_text(ask.key)
        if ask.expires_at:
            interrupt.expires_at = ask.expires_at.replace(tzinfo=ask.expires_at.tzinfo or UTC)
        await settle(change, run)

    async def _is_for_staff(self, change: SessionChange, held: Run) -> bool:
        """Whether staff must approve. Only a Python agent names the tool reliably, so another's may be any."""
        tools = (await bindings_of(change.tx, held)).staff_tools
        if self.call and isinstance(change.backend.config.providers.get(held.provider), PythonProvider):
            return self.call.name in tools
        return bool(tools)


class Questions:
    """An outside agent's questions. Most park the run; a live one keeps the stream open, and is answered here."""

    def __init__(self, backend: Backend, buffers: Buffers, writer: Writer) -> None:
        self._parking: list[AgentQuestion] = []
        # For the next request, by the id of their interrupt.
        self._answers: dict[str, Answer] = {}
        self._look_again = asyncio.Event()
        self._buffers = buffers
        self._backend = backend
        self._writer = writer
        self._live: dict[str, asyncio.Future[Answer]] = {}
        self._watching = False
        self._started: list[tuple[ReplyBuffer, ToolCallPart | CommandPart]] = []

    @property
    def answers(self) -> list[Answer]:
        return list(self._answers.values())

    @property
    def must_park(self) -> bool:
        return bool(self._parking)

    def mark_calls_waiting(self) -> None:
        for question in self._parking:
            question.mark_call_waiting()

    async def store(self, change: SessionChange, run: Run) -> None:
        """Opens an interrupt for each question that the run parks for."""
        for question in self._parking:
            await question.store(change, run)

    def look_for_answers(self) -> None:
        self._look_again.set()

    async def load_answers(self) -> None:
        closed = await self._closed_interrupts()
        unapproved = [call for buffer in self._buffers.all for call in calls_among(buffer.parts) if not call.approved]
        self._answers = {asked.id: self._take(asked) for asked in closed if not asked.is_from_tool_server}
        for call in unapproved:
            # The agent only announced it, and can't make it before it has the answer.
            if call.approved and call.outside and not subrun_of(call):
                call.started = False

    async def start_approved_calls(self) -> None:
        """Stores approved calls as started, also those that a failure left unmade before a retry."""
        self._started = [
            (buffer, call)
            for buffer in self._buffers.all
            for call in calls_among(buffer.parts)
            if call.approved and call.outside and not call.started and (call.is_open or call.result == NOT_MADE)
        ]
        for buffer, call in self._started:
            call.status, call.result, call.finished_at = "RUNNING", None, None
            call.start()
            buffer.mark_changed(call)
        if self._started:
            await self._writer.commit()

    def take_back_approved_calls(self) -> None:
        for buffer, call in self._started:
            call.started = False
            buffer.mark_changed(call)

    def finish_step(self) -> None:
        """Marks the answers as delivered. Until a step is finished, a retry sends the answers again."""
        self._buffers.main.mark_delivered(*self._answers)
        self._answers = {}

    async def ask(self, buffer: ReplyBuffer, ask: Ask) -> None:
        question = AgentQuestion(ask, buffer, buffer.find_call(ask.call_id))
        if ask.reply is None:
            self._parking.append(question)
            return
        question.mark_call_waiting()
        self._live[question.id] = ask.reply
        await self._writer.commit(question.store)
        if not self._watching:
            self._watching = True
            self._writer.spawn(self._pass_on_live_answers())

    async def _closed_interrupts(self) -> list[Interrupt]:
        return await outlast_outage(lambda: undelivered_answers(self._backend, self._buffers.main.run))

    def _take(self, interrupt: Interrupt) -> Answer:
        for buffer in self._buffers.all:
            for call in calls_among(buffer.parts):
                if call.id == interrupt.part_id and call.status == "AWAITING_INPUT":
                    apply_answer(interrupt, call)
                    buffer.mark_changed(call)
        return Answer(
            interrupt.outside_key or "", interrupt.status, interrupt.approved, interrupt.response, interrupt.arguments
        )

    async def _pass_on_live_answers(self) -> None:
        while True:
            for interrupt in await self._closed_interrupts() if self._live else ():
                if reply := self._live.pop(interrupt.id, None):
                    answer = self._take(interrupt)
                    self._buffers.main.mark_delivered(interrupt.id)
                    await self._writer.commit()
                    if not reply.done():
                        reply.set_result(answer)
            await wait_for_event(self._look_again, None)
