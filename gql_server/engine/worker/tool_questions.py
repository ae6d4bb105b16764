"""Stores the questions that tools ask in the middle of a call, and brings the answers back to them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

from gql_server.base.clock import database_time
from gql_server.base.tasks import outlast_outage
from gql_server.base.values import Json
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.interrupts import last_continuation, withdraw_questions
from gql_server.conversations.runs.rows import Interrupt, Run
from gql_server.conversations.sessions.parts import ToolCallPart
from gql_server.engine.providers.interface import Answer, Ask
from gql_server.engine.tools.asking import ASKER, Asker, UserAnswer
from gql_server.engine.worker.reply import Reply

# A question that keeps its call open also keeps a worker's slot and a request to the tool server.
_LONGEST_OPEN_WAIT_SECONDS = 600


class ToolQuestions:
    def __init__(self, backend: Backend, run: Run, reply: Reply) -> None:
        self._backend = backend
        self._run = run
        self._reply = reply
        # Only a call that an earlier holder of the run stored can have an answer waiting.
        self._inherited = {part.id for part in reply.parts}

    @asynccontextmanager
    async def allowed(self, call: ToolCallPart, time_limit: asyncio.Timeout) -> AsyncIterator[None]:
        """Lets the call that is made inside ask its user."""
        resumed = None
        if call.id in self._inherited and (
            asked := await outlast_outage(partial(last_continuation, self._backend.db, self._run, call))
        ):
            resumed = asked.continuation, _user_answer(asked)
        open_call = _OpenCall(self._backend, self._reply, call, time_limit)
        token = ASKER.set(Asker(open_call.ask, resumed))
        try:
            yield
        except Exception:
            await open_call.withdraw_question()
            raise
        else:
            await open_call.withdraw_question()
        finally:
            ASKER.reset(token)
            open_call.close()


class _OpenCall:
    """Asks a call's questions one at a time. `ask` runs in a task of the tool's, which may be cancelled."""

    def __init__(self, backend: Backend, reply: Reply, call: ToolCallPart, time_limit: asyncio.Timeout) -> None:
        self._patience = timedelta(seconds=min(backend.config.runs.interrupt_seconds, _LONGEST_OPEN_WAIT_SECONDS))
        self._reply = reply
        self._call = call
        self._time_limit = time_limit
        self._turn = asyncio.Lock()
        self._is_closed = False
        self._storing: asyncio.Task[None] | None = None
        self._answer: asyncio.Future[Answer] | None = None

    async def ask(self, request: dict[str, Json]) -> UserAnswer:
        async with self._turn:
            if self._is_closed:
                return UserAnswer("cancel")
            loop = asyncio.get_running_loop()
            seconds_left = (self._time_limit.when() or 0) - loop.time()
            self._time_limit.reschedule(None)
            try:
                self._storing = asyncio.create_task(self._store(request, self._storing, answer := loop.create_future()))
                await asyncio.shield(self._storing)
                return _user_answer(await asyncio.shield(answer))
            finally:
                with suppress(RuntimeError):  # the call has ended
                    self._time_limit.reschedule(loop.time() + seconds_left)

    async def withdraw_question(self) -> None:
        """Cancels the open question of a call that has ended without waiting for its answer."""
        self._is_closed = True
        if self._storing:
            await self._storing
            await self._withdraw_unanswered()

    def close(self) -> None:
        self._is_closed = True
        if self._storing:
            self._storing.cancel()
        if self._answer and not self._answer.done():
            self._answer.set_result(Answer(self._call.id, "CANCELLED", None, None, None))

    async def _store(
        self, request: dict[str, Json], before: asyncio.Task[None] | None, answer: asyncio.Future[Answer]
    ) -> None:
        if before:
            await before
            await self._withdraw_unanswered()
        self._answer, call = answer, self._call
        await self._reply.record(
            Ask(call.id, "QUESTION", request, call.call_id, database_time() + self._patience, answer)
        )

    async def _withdraw_unanswered(self) -> None:
        if self._answer and not self._answer.done():
            await self._reply.commit(partial(withdraw_questions, call=self._call))


def _user_answer(answer: Answer | Interrupt) -> UserAnswer:
    if answer.status != "RESOLVED":
        return UserAnswer("cancel")
    return UserAnswer("accept", answer.response) if answer.approved else UserAnswer("decline")
