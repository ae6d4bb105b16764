"""Builds what a model is shown: instructions, and as much of the transcript as its window holds."""

from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

import orjson

from gql_server.agents.rows import Agent
from gql_server.backend import Backend
from gql_server.db.database import Reader
from gql_server.providers.interface import ContextOverflow, HistoryMessage, Request
from gql_server.runs.handoffs import Teammates
from gql_server.runs.replies import UNKNOWN_OUTCOME
from gql_server.runs.rows import Run
from gql_server.sessions.parts import (
    CallPart,
    CommandPart,
    Part,
    StreamedPart,
    TextPart,
    ToolCallPart,
    is_script,
)
from gql_server.sessions.rows import Session
from gql_server.tasks import outlast_outage
from gql_server.worker.assignment import Assignment
from gql_server.worker.models import Models
from gql_server.worker.prompt.transcript import Said, newest_first, opening_messages
from gql_server.worker.reply import Reply

# Tokenizers differ, so sizes are in bytes. Three to a token is cautious for English, and leaves room for the reply.
BYTES_PER_TOKEN = 3
_MESSAGE_OVERHEAD = 12


def instructions_for(agent: Agent, session: Session, teammates: Teammates) -> str:
    sections = [agent.instructions or ""]
    if session.goal:
        sections.append(f"The goal of this session: {session.goal}")
    if teammates.by_handle:
        listed = "\n".join(
            f"- @{other.handle}: {other.description or other.name}" for other in teammates.by_handle.values()
        )
        sections.append(
            f"You are @{agent.handle}. To hand work to a teammate, write [@handle: what to do] in your reply, or "
            f"[@one,other: what to do] for several. They answer after you. Your teammates:\n{listed}"
        )
    return "\n\n".join(filter(None, sections))


def size_of(messages: list[HistoryMessage]) -> int:
    return sum(
        _MESSAGE_OVERHEAD
        + (len(part.text.encode()) if isinstance(part, StreamedPart) else 0)
        + (len(orjson.dumps([part.name, part.arguments, part.result])) if isinstance(part, CallPart) else 0)
        for message in messages
        for part in message.parts
    )


def shown_parts(parts: list[Part]) -> list[Part]:
    return [part for part in parts if not is_script(part)]


def _user_text(run: Run, id: str, text: str) -> HistoryMessage:
    return HistoryMessage(id, "USER", [TextPart(run.tenant_id, id, 0, id, text=text)])


def _as_history(run: Run, said: Said) -> HistoryMessage | None:
    if said.other_agent:
        return _user_text(run, said.id, f"@{said.other_agent} said:\n{said.content}") if said.content else None
    # An app may have stored a call without its result, and providers refuse half a pair.
    parts = [
        replace(part, status="ABORTED", result=UNKNOWN_OUTCOME)
        if isinstance(part, ToolCallPart | CommandPart) and part.is_open
        else part
        for part in shown_parts(said.parts)
    ]
    return (
        HistoryMessage(said.id, said.role, parts)
        if any(isinstance(part, CallPart) or (isinstance(part, StreamedPart) and part.text) for part in parts)
        else None
    )


class History:
    """The newest messages, up to a size, and the system messages that open the transcript."""

    def __init__(self, opening: list[HistoryMessage], messages: list[HistoryMessage], is_whole: bool) -> None:
        self._opening = opening
        self._messages = messages
        self._is_whole = is_whole

    @classmethod
    async def read(cls, db: Reader, run: Run, budget: int) -> "History":
        messages, size, is_whole = [], 0, True
        if run.handoff_text:
            messages.append(_user_text(run, run.id, f"This is handed to you:\n{run.handoff_text}"))
        async with aclosing(newest_first(db, run)) as transcript:
            async for said in transcript:
                if message := _as_history(run, said):
                    messages.append(message)
                    size += size_of([message])
                    if size > budget and any(read.role == "USER" for read in messages):
                        is_whole = False
                        break
        messages.reverse()
        first = messages
        if not is_whole and not run.parent_id:
            first = list(filter(None, (_as_history(run, said) for said in await opening_messages(db, run))))
        opening = list(takewhile(lambda message: message.role == "SYSTEM", first))
        opening_ids = {message.id for message in opening}
        return cls(opening, [message for message in messages if message.id not in opening_ids], is_whole)

    def within(self, budget: int) -> list[HistoryMessage]:
        """Drops whole turns, oldest first. The last one stays, whatever its size."""
        opening = self._opening if size_of(self._opening) <= budget else []
        room, start = budget - size_of(opening), None
        for index in reversed(range(len(self._messages))):
            room -= size_of([self._messages[index]])
            if room < 0 and start is not None:
                break
            if self._messages[index].role == "USER":
                start = index
        return opening + self._messages[0 if room >= 0 and self._is_whole else start :]


class Prompts:
    def __init__(self, backend: Backend, models: Models, assignment: Assignment, reply: Reply) -> None:
        self._backend = backend
        self._models = models
        self._assignment = assignment
        self._reply = reply
        section = backend.config.providers.get(assignment.agent.provider)
        self._window = ((section and section.context_tokens) or backend.config.runs.context_tokens) * BYTES_PER_TOKEN

    async def ask(self) -> None:
        """Records one answer of the provider, with less history for as long as it finds the prompt too long."""
        assignment, reply = self._assignment, self._reply
        run, agent = assignment.run, assignment.agent
        instructions = instructions_for(agent, assignment.session, assignment.teammates)
        tools = [offer.spec for offer in assignment.offers.values()]
        parts = shown_parts(reply.parts)
        own = [HistoryMessage(reply.message_id, "ASSISTANT", parts)] if parts else []
        fixed = len(instructions.encode()) + len(orjson.dumps(tools)) + size_of(own)
        if reply.parts:
            run = replace(run, reply_id=reply.message_id)
        whole = await outlast_outage(lambda: History.read(self._backend.db, run, self._window))
        history = whole.within(self._window - fixed)
        while True:
            recorded = len(reply.parts)
            request = Request(
                tenant=run.tenant_id,
                owner=run.owner,
                session_id=run.session_id,
                run_id=run.id,
                agent_handle=agent.handle,
                model=agent.model.partition(":")[2],
                instructions=instructions,
                settings=agent.configuration or {},
                history=history + own,
                tools=tools,
                accessible_paths=assignment.session.accessible_paths,
                state=reply.provider_state,
                answers=reply.answers,
            )
            try:
                return await self._models.ask(agent.model, request, reply.record)
            except ContextOverflow:
                self._window = int((fixed + size_of(history)) * 0.7)
                shorter = whole.within(self._window - fixed)
                if len(shorter) >= len(history) or len(reply.parts) > recorded:
                    raise
                history = shorter
