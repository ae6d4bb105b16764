"""The agent loop: ask the provider, make its calls, and go on until it has none."""

import asyncio
from collections import OrderedDict
from contextlib import aclosing
from dataclasses import dataclass

import orjson

from gql_server.agents.rows import Agent
from gql_server.backend import Backend
from gql_server.errors import RunFailure
from gql_server.providers.interface import ContextOverflow, HistoryMessage, Provider, Request, ToolSpec
from gql_server.runs.handoffs import Teammates
from gql_server.runs.history import agent_of
from gql_server.runs.rows import Run
from gql_server.sessions.rows import Session
from gql_server.worker.prompt import BYTES_PER_TOKEN, History, instructions_for, shown_parts, size_of
from gql_server.worker.recorder import Recorder

_KEPT_AGENTS = 1000
_SHRINK = 0.7


@dataclass(slots=True)
class KnownAgent:
    agent: Agent
    # Bytes of prompt that its model takes. Lowered whenever the model refuses a prompt.
    window: int


class KnownAgents:
    """Versions of agents never change, so a worker keeps those that it used last."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: OrderedDict[object, KnownAgent] = OrderedDict()

    async def of(self, run: Run) -> KnownAgent:
        key = run.tenant_id, run.agent_id, run.agent_version
        if (known := self._known.pop(key, None)) is None:
            agent, config = await agent_of(self._backend.db, run), self._backend.config
            section = config.providers.get(agent.provider)
            tokens = (section and section.context_tokens) or config.runs.context_tokens
            known = KnownAgent(agent, tokens * BYTES_PER_TOKEN)
        self._known[key] = known
        if len(self._known) > _KEPT_AGENTS:
            self._known.popitem(last=False)
        return known


@dataclass(slots=True)
class Steps:
    recorder: Recorder
    provider: Provider
    known: KnownAgent
    session: Session
    teammates: Teammates
    history: History
    tools: list[ToolSpec]
    stall_seconds: float

    async def take_step(self) -> None:
        """Records one answer of the provider, with less history for as long as it finds the prompt too long."""
        draft, known = self.recorder.writer.main, self.known
        instructions = instructions_for(known.agent, self.session, self.teammates)
        parts = shown_parts(draft.parts)
        own = [HistoryMessage(draft.message_id, "ASSISTANT", parts)] if parts else []
        fixed = len(instructions.encode()) + len(orjson.dumps(self.tools)) + size_of(own)
        history = self.history.within(known.window - fixed)
        while True:
            recorded = len(draft.parts)
            try:
                return await self._stream(self._request(instructions, history + own))
            except ContextOverflow:
                window = int((fixed + size_of(history)) * _SHRINK)
                shorter = self.history.within(window - fixed)
                if len(shorter) >= len(history) or len(draft.parts) > recorded:
                    raise
                history = shorter
            known.window = min(known.window, window)

    def _request(self, instructions: str, history: list[HistoryMessage]) -> Request:
        run, agent = self.recorder.writer.main.run, self.known.agent
        return Request(
            tenant=run.tenant_id,
            owner=run.owner,
            session_id=run.session_id,
            run_id=run.id,
            agent_handle=agent.handle,
            model=agent.model.partition(":")[2],
            instructions=instructions,
            settings=agent.configuration or {},
            history=history,
            tools=self.tools,
            accessible_paths=self.session.accessible_paths,
            state=self.recorder.state,
            answers=self.recorder.asking.answers,
        )

    async def _stream(self, request: Request) -> None:
        loop = asyncio.get_running_loop()
        waiting_since: float | None = loop.time()
        timer: asyncio.TimerHandle

        # One timer that looks at a clock, since a timeout per token would cost more than the token.
        def check_for_stall() -> None:
            nonlocal timer
            silent = 0 if waiting_since is None else loop.time() - waiting_since
            if silent >= self.stall_seconds:
                stall.reschedule(0)
            else:
                timer = loop.call_later(self.stall_seconds - silent, check_for_stall)

        timer = loop.call_later(self.stall_seconds, check_for_stall)
        if not self.provider.is_model:
            timer.cancel()
        try:
            async with asyncio.timeout(None) as stall, aclosing(self.provider.stream(request)) as stream:
                async for event in stream:
                    waiting_since = None
                    await self.recorder.record(event)
                    waiting_since = loop.time()
        except TimeoutError:
            if not stall.expired():
                raise
            raise RunFailure(
                "PROVIDER_STALLED", f"The model sent nothing for {self.stall_seconds:g} seconds.", transient=True
            ) from None
        finally:
            timer.cancel()
