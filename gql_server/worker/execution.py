"""One worker's hold on one run, from its claim until it ends, parks or is given back."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from gql_server.agents.rows import Agent
from gql_server.backend import Backend
from gql_server.errors import RunFailure
from gql_server.providers.interface import CommandFinished, CommandOutput, CommandStarted
from gql_server.providers.registry import Providers
from gql_server.runs.attempts import requeue, retry_or_fail
from gql_server.runs.ending import end_run, fail_run
from gql_server.runs.handoffs import Teammates, queue_handoffs, teammates_of
from gql_server.runs.leases import LeaseLost
from gql_server.runs.queue import Claim
from gql_server.runs.rows import RUNS, Run
from gql_server.runs.state import settle
from gql_server.runs.subagents import open_outside_subagents
from gql_server.sessions.change import SessionChange
from gql_server.sessions.messages import read_message
from gql_server.sessions.rows import Part, joined_text
from gql_server.tasks import outlast_outage
from gql_server.tools.toolbox import Toolbox
from gql_server.worker.calls import Calls, offers_for
from gql_server.worker.draft import Draft
from gql_server.worker.prompt import History, shown_parts
from gql_server.worker.recorder import SCRIPT_CALL, Recorder
from gql_server.worker.scripts import run_script
from gql_server.worker.steps import KnownAgent, KnownAgents, Steps
from gql_server.worker.writing import Action, Batcher, Writer

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Resources:
    """What all of a worker's runs share."""

    backend: Backend
    providers: Providers
    toolbox: Toolbox
    agents: KnownAgents
    batcher: Batcher


class Execution:
    def __init__(self, resources: Resources, claim: Claim) -> None:
        self.run = claim.run
        self.recorder = Recorder(resources.backend, Writer(resources.backend, resources.batcher, Draft(claim.run)))
        # How this hold ended: COMPLETED, FAILED, RETRIED, PARKED, HANDED_BACK, or ABORTED if the lease was taken.
        self.outcome = "ABORTED"
        # From here on the lease ends by our own commit, which must not be cancelled half-way.
        self.is_releasing = False
        self._resources = resources
        self._backend = resources.backend
        self._claim = claim
        self._began = time.monotonic()
        self._clean_up: list[str] = []
        self._log_fields = {"run_id": claim.run.id, "session_id": claim.run.session_id}

    async def execute(self, predecessors: list[asyncio.Task[None]]) -> None:
        """`predecessors` are the session's runs that may still have to clean up here, after a cancel."""
        try:
            if predecessors:
                await asyncio.wait(predecessors)
            with suppress(LeaseLost):
                await self._attempt()
        finally:
            await self.recorder.writer.close()
            await self._run_clean_up(recorded=False)

    @property
    def must_clean_up(self) -> bool:
        return bool(self._clean_up)

    async def hand_back(self) -> None:
        """After `execute` was cancelled: another worker goes on with the same attempt."""
        with suppress(LeaseLost):
            await self._release("HANDED_BACK", partial(requeue, same_attempt=True))

    async def _attempt(self) -> None:
        limit = self._backend.config.runs.timeout_seconds
        try:
            async with asyncio.timeout(limit - self.run.seconds_used) as time_limit:
                outcome, action = await self._work()
            if outcome == "COMPLETED":
                await self._run_clean_up(recorded=True)
            self._clean_up = []
            await self._release(outcome, action)
            return
        except LeaseLost:
            raise
        except RunFailure as error:
            failure = error
        except Exception:
            if time_limit.expired():
                failure = RunFailure("TIMEOUT", f"The run passed its time limit of {limit:g} seconds.")
            else:
                logger.exception("A run met an unexpected error", extra=self._log_fields)
                failure = RunFailure("INTERNAL", "The run met an internal error. The server's log has the cause.")
        logger.warning("An attempt failed with %s", failure.code, extra=self._log_fields)
        await self._run_clean_up(recorded=True)
        await self._release("FAILED", partial(self._fail, failure))

    async def _release(self, outcome: str, action: Action) -> None:
        async def release(change: SessionChange, run: Run) -> None:
            run.seconds_used += time.monotonic() - self._began
            change.tx.put(RUNS, run)
            await action(change, run)
            self.outcome = "RETRIED" if outcome == "FAILED" and not run.finished_at else outcome

        self.is_releasing = True
        for draft in self.recorder.writer.drafts:
            draft.close_part()
        await self.recorder.writer.commit(release)
        logger.info("A run was released as %s", self.outcome, extra=self._log_fields)

    async def _work(self) -> tuple[str, Action]:
        """Returns the outcome, and the write that brings it about."""
        if self.run.lease_number > 1:
            await outlast_outage(self._load_earlier_work)
            await self.recorder.asking.load_answers()
        known = await outlast_outage(partial(self._resources.agents.of, self.run))
        await self._set_up(known.agent)
        calls, steps = await outlast_outage(partial(self._prepare, known))
        recorder, limit = self.recorder, self._backend.config.runs.steps
        draft = recorder.writer.main
        while True:
            await calls.make_direct_calls()
            waiting = calls.mark_waiting_calls()
            if waiting or recorder.asking.questions:
                for question in recorder.asking.questions:
                    question.mark_call()
                return "PARKED", partial(self._park, calls, waiting)
            if None in draft.pending:
                await recorder.writer.commit()
            await steps.take_step()
            if not recorder.calls and not recorder.asking.questions:
                break
            recorder.finish_step()
            # A multiple, so that `retryRun` grants as many again.
            if draft.step % limit == 0 and steps.provider.is_model:
                raise RunFailure("STEP_LIMIT", f"The model was still calling tools after {limit} steps (runs.steps).")
        if not any(part.text if part.kind == "TEXT" else part.kind != "REASONING" for part in shown_parts(draft.parts)):
            raise RunFailure("EMPTY_REPLY", "The model ended without a reply. It may have run out of tokens.")
        return "COMPLETED", partial(self._complete, steps.teammates)

    async def _load_earlier_work(self) -> None:
        db, writer = self._backend.db, self.recorder.writer

        async def draft_of(run: Run) -> Draft:
            return Draft(run, await read_message(db, run.tenant_id, run.reply_id))

        writer.main = await draft_of(self.run)
        if any(part.subrun_id for part in writer.main.parts):
            for subrun in await open_outside_subagents(db, self.run):
                writer.subagents[subrun.outside_key or ""] = await draft_of(subrun)

    async def _prepare(self, known: KnownAgent) -> tuple[Calls, Steps]:
        backend, run, session = self._backend, self.run, self._claim.session
        provider = await self._resources.providers.get(known.agent.provider)
        offers = await offers_for(backend, self._resources.toolbox, known.agent, session, run)
        alone = run.parent_id or not (self._claim.in_a_team or set(session.agent_ids) - {run.agent_id})
        teammates = Teammates({}, 0) if alone else await teammates_of(backend.db, session, run)
        history = await History.read(backend.db, run, known.window)
        tools = [offer.spec for offer in offers.values()]
        stall_seconds = backend.config.runs.stall_seconds
        steps = Steps(self.recorder, provider, known, session, teammates, history, tools, stall_seconds)
        return Calls(backend, self.recorder.writer, offers), steps

    async def _park(self, calls: Calls, waiting: list[Part], change: SessionChange, run: Run) -> None:
        calls.start_waits(change, run, waiting)
        for question in self.recorder.asking.questions:
            await question.store(change, run)
        run.lease_expires_at = None
        change.tx.put(RUNS, run)
        await settle(change, run)

    async def _complete(self, teammates: Teammates, change: SessionChange, run: Run) -> None:
        draft = self.recorder.writer.main
        await queue_handoffs(change, run, joined_text(draft.parts), teammates)
        # A copy of the parts, so that a commit that must be repeated starts from the same ones.
        assert draft.message
        draft.message.parts = [replace(part) for part in draft.parts]
        await end_run(change, run, "COMPLETED", draft.message)

    async def _fail(self, failure: RunFailure, change: SessionChange, run: Run) -> None:
        if failure.transient:
            await retry_or_fail(change, run, failure.code, failure.message, failure.retry_after)
        else:
            await fail_run(change, run, failure.code, failure.message)

    async def _run_script(self, name: str, *, recorded: bool) -> int | None:
        exit_code = None
        async with aclosing(run_script(self._backend.config, name, self._claim.session.accessible_paths)) as events:
            async for event in events:
                if recorded and isinstance(event, CommandStarted | CommandOutput | CommandFinished):
                    await self.recorder.record(replace(event, call_id=SCRIPT_CALL + event.call_id))
                if isinstance(event, CommandFinished):
                    exit_code = event.exit_code
        return exit_code

    async def _set_up(self, agent: Agent) -> None:
        self._clean_up = list(agent.cleanup_scripts)
        for name in () if self._claim.was_parked else agent.setup_scripts:
            if (exit_code := await self._run_script(name, recorded=True)) != 0:
                how = "timed out" if exit_code is None else f"ended with exit code {exit_code}"
                raise RunFailure("SCRIPT_FAILED", f"The set-up script '{name}' {how}.")

    async def _run_clean_up(self, *, recorded: bool) -> None:
        """Without the lease, as after a cancel, the scripts still run but can't be recorded."""
        while self._clean_up:
            try:
                await self._run_script(self._clean_up[0], recorded=recorded)
            except RunFailure as failure:
                logger.warning("A clean-up script failed with %s", failure.code, extra=self._log_fields)
            del self._clean_up[0]
