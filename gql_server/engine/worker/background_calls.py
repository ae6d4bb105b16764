"""The job that moves a pending call on: it takes in the staff's answer, calls the tool, or ends a wait that is over."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Literal

from gql_server.base.errors import PASSING_FAULTS, NotFound, RunFailure
from gql_server.base.scope import Scope
from gql_server.base.tasks import outlast_outage
from gql_server.catalog.agents.store import get_agents
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.call_reports import end_and_report
from gql_server.conversations.runs.callers import caller_of
from gql_server.conversations.runs.interrupts import apply_answer
from gql_server.conversations.runs.pending_calls import (
    CALL_JOB,
    PENDING_CALLS,
    Outcome,
    PendingCall,
    approval_of,
    move_on,
    note_progress,
    pending_among,
    stored_call,
    unheld_replies,
)
from gql_server.conversations.runs.replies import UNKNOWN_OUTCOME
from gql_server.conversations.runs.rows import Run
from gql_server.conversations.runs.state import get_run
from gql_server.conversations.sessions.change import SessionChange, lock_session_of
from gql_server.conversations.sessions.effects import record_effects
from gql_server.conversations.sessions.parts import ToolCallPart
from gql_server.conversations.sessions.rows import Session
from gql_server.engine.tools.interface import LeftPending, SignInRequired, Tool
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.assignment import AgentVersions, as_bound
from gql_server.engine.worker.calling import make_call, time_limit_of
from gql_server.engine.worker.spans import tool_span
from gql_server.storage.db.database import Transaction
from gql_server.storage.jobs.kinds import JobAttempt, JobKind
from gql_server.storage.jobs.queue import Job

# How often an approved call looks whether the worker has let go of its reply.
_POLL_SECONDS = 0.25

_UNKNOWN = Outcome("FAILED", UNKNOWN_OUTCOME, made="IN_DOUBT")
_TIMED_OUT = Outcome("FAILED", "No result came in time. The call may still have taken effect.", made="IN_DOUBT")


class _Ended(Exception):
    """The call was cancelled, completed or deleted meanwhile, so there is nothing left to do."""


def _failure(pending: PendingCall, cause: str) -> Outcome:
    return _UNKNOWN if pending.deadline else Outcome("FAILED", f"{cause} The call was not made.", made="NO")


def background_call_jobs(backend: Backend, toolbox: Toolbox) -> JobKind:
    agents = AgentVersions(backend.db)

    async def handle(attempt: JobAttempt) -> None:
        with suppress(_Ended):
            await _CallJob(backend, toolbox, agents, attempt).run()

    async def give_up(tx: Transaction, job: Job, error: str) -> None:
        with suppress(_Ended):
            change, pending = await _lock(backend, tx, job)
            await end_and_report(change, pending, _failure(pending, error))

    return JobKind(
        name=CALL_JOB,
        handle=handle,
        on_failure=give_up,
        concurrency=backend.config.runs.background_concurrency,
        timeout_seconds=math.inf,  # each tool has its own
    )


async def _lock(backend: Backend, tx: Transaction, job: Job) -> tuple[SessionChange, PendingCall]:
    try:
        scope = Scope.admin(job.tenant_id)
        change, pending = await lock_session_of(backend, tx, scope, PENDING_CALLS, job.payload["callId"])
    except NotFound:
        raise _Ended from None
    if not pending.waits_for:
        raise _Ended
    return change, pending


class _CallJob:
    def __init__(self, backend: Backend, toolbox: Toolbox, agents: AgentVersions, attempt: JobAttempt) -> None:
        self._backend = backend
        self._toolbox = toolbox
        self._agents = agents
        self._attempt = attempt

    @asynccontextmanager
    async def _change(self, *, fenced: bool) -> AsyncIterator[tuple[SessionChange, PendingCall]]:
        """Locks the call. What a tool really did needs no fence: whoever ends the call first, under the lock, wins."""
        transaction: AbstractAsyncContextManager[Transaction] = (
            self._attempt.transaction() if fenced else self._backend.db.transaction()
        )
        async with transaction as tx:
            yield await _lock(self._backend, tx, self._attempt.job)

    async def run(self) -> None:
        async with self._change(fenced=True) as (change, pending):
            run, call = await get_run(change, pending.run_id), await stored_call(change.tx, pending)
            if not (run and call):
                return await end_and_report(change, pending, _failure(pending, "Its reply was changed."))
            if ending := await self._ending_without_tool(change, pending, call):
                return await end_and_report(change, pending, ending)
        tool = await self._tool(change.session, run, call.name)
        caller = await caller_of(self._backend.db, change.session, run)
        while (step := await self._begin(tool, call)) == "WAIT":
            await asyncio.sleep(_POLL_SECONDS)
        if not tool or step == "ENDED":
            return None
        try:
            with tool_span(call):
                outcome = await make_call(self._backend, caller, tool, call, self._store_progress)
                outcome.finish(call)
        except LeftPending:
            return await outlast_outage(self._wait_for_outside)
        except SignInRequired as sign_in:
            outcome = _failure(pending, f"The user must sign in to {sign_in.server} again.")
        return await outlast_outage(partial(self._end, outcome))

    async def _ending_without_tool(
        self, change: SessionChange, pending: PendingCall, call: ToolCallPart
    ) -> Outcome | None:
        """Gives the outcome of a call that is not to be made. Otherwise `call` gets its approved arguments."""
        if pending.waits_for == "OUTSIDE":
            return _TIMED_OUT
        if pending.waits_for == "STAFF":
            if not (approval := await approval_of(change, pending)):
                return _failure(pending, "Its approval was deleted.")
            apply_answer(approval, call)
            if not call.is_open:
                return Outcome(call.status, call.result, made="NO")
        return None

    async def _tool(self, session: Session, run: Run, name: str) -> Tool | None:
        """Finds the tool as the run that made the call has it, with every wrapper. A deleted agent has none."""
        if not (run.agent_id and await get_agents(self._backend.db, run.tenant_id, [run.agent_id])):
            return None
        try:
            agent, _ = await as_bound(self._backend, await self._agents.of(run), run)
            tools = await self._toolbox.tools_for(agent, session, run)
        except RunFailure:
            return None
        return next((tool for tool in tools if tool.spec.name == name), None)

    async def _begin(self, tool: Tool | None, call: ToolCallPart) -> Literal["CALL", "WAIT", "ENDED"]:
        """Stores the call as begun, unless it must not be made."""
        async with self._change(fenced=True) as (change, pending):
            if not tool:
                ending = _failure(pending, "The agent's tool is gone.")
            elif not await stored_call(change.tx, pending):
                ending = _failure(pending, "Its reply was changed.")
            elif pending.deadline and not (tool.read_only or tool.rules.idempotent):
                ending = _UNKNOWN
            elif pending.deadline and pending.deadline <= change.now:
                ending = _TIMED_OUT
            elif pending.waits_for == "STAFF" and not await self._store_approval(change, tool, call):
                return "WAIT"
            else:
                limit = timedelta(seconds=time_limit_of(self._backend.config.runs, tool))
                pending.waits_for, pending.deadline = "TOOL", change.now + limit
                change.tx.put(PENDING_CALLS, pending)
                return "CALL"
            await end_and_report(change, pending, ending)
            return "ENDED"

    async def _store_approval(self, change: SessionChange, tool: Tool, approved: ToolCallPart) -> bool:
        """Stores the call as approved and started. False while a worker is writing its reply."""
        async for reply in unheld_replies(change, approved.id):
            for call in pending_among(reply.parts):
                if call.id == approved.id:
                    call.approved, call.arguments = True, approved.arguments
                    call.start()
                    change.put_message(reply, [call])
                    if not tool.read_only:
                        await record_effects(change, [call], settled=False)
                    return True
        return False

    async def _store_progress(self, fraction: float | None, message: str | None) -> bool:
        with suppress(_Ended, *PASSING_FAULTS):
            async with self._change(fenced=False) as (change, pending):
                return await note_progress(change, pending.id, fraction, message)
        return False

    async def _wait_for_outside(self) -> None:
        """Leaves the call to `completeToolCall`, and queues a job for when its time is up."""
        async with self._change(fenced=False) as (change, pending):
            pending.waits_for = "OUTSIDE"
            change.tx.put(PENDING_CALLS, pending)
            move_on(change, pending.id, pending.deadline)

    async def _end(self, outcome: Outcome) -> None:
        async with self._change(fenced=False) as (change, pending):
            await end_and_report(change, pending, outcome)
