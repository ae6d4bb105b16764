"""One worker's hold on one run: its time limit, its scripts, and the release of its lease."""

import asyncio
import logging
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial

from gql_server.base.clock import database_time
from gql_server.base.errors import RunFailure
from gql_server.base.tasks import outlast_outage
from gql_server.base.tracing import mark_failed
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.backend import Backend
from gql_server.conversations.runs.attempts import requeue, retry_or_fail
from gql_server.conversations.runs.ending import fail_run
from gql_server.conversations.runs.leases import LeaseLost
from gql_server.conversations.runs.queue import Claim
from gql_server.conversations.runs.rows import RUNS, Run
from gql_server.conversations.sessions.change import SessionChange
from gql_server.conversations.sessions.parts import (
    SCRIPT_CALL,
)
from gql_server.conversations.sessions.visibility import Disclosure
from gql_server.engine.providers.interface import CommandFinished, CommandOutput, CommandStarted
from gql_server.engine.tools.toolbox import Toolbox
from gql_server.engine.worker.agent_loop import AgentLoop, LoopEnd
from gql_server.engine.worker.assignment import AgentVersions, assignment_for
from gql_server.engine.worker.disclosure import disclosure_for
from gql_server.engine.worker.metering import BUDGET_WAIT_SECONDS, NoRoomForCall
from gql_server.engine.worker.metrics import RUN_SECONDS
from gql_server.engine.worker.models import Models
from gql_server.engine.worker.reply import Action, Batcher, StoredReply
from gql_server.engine.worker.scripts import run_script
from gql_server.engine.worker.spans import run_span

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Resources:
    """What all of a worker's runs share."""

    backend: Backend
    models: Models
    toolbox: Toolbox
    agents: AgentVersions
    batcher: Batcher


class Attempt:
    def __init__(self, resources: Resources, claim: Claim) -> None:
        self.run = claim.run
        self.reply = StoredReply(resources.backend, resources.batcher, claim)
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
        """Works on the run and releases it. It first waits for `predecessors`, which clean up after a cancel."""
        try:
            if predecessors:
                await asyncio.wait(predecessors)
            with run_span(self.run), suppress(LeaseLost):
                await self._work_and_release()
        finally:
            await self.reply.close()
            await self._run_clean_up(recorded=False)

    @property
    def must_clean_up(self) -> bool:
        return bool(self._clean_up)

    async def hand_back(self) -> None:
        """Requeues the run after `execute` was cancelled, so that another worker goes on with the same attempt."""
        with suppress(LeaseLost):
            await self._release("HANDED_BACK", partial(requeue, same_attempt=True))

    async def _work_and_release(self) -> None:
        limit = self._backend.config.runs.timeout_seconds
        try:
            async with asyncio.timeout(limit - self.run.seconds_used) as time_limit:
                end = await self._work()
            if end.outcome == "COMPLETED":
                await self._run_clean_up(recorded=True)
            self._clean_up = []
            await self._release(end.outcome, end.action)
            return
        except LeaseLost:
            raise
        except NoRoomForCall:
            await self._run_clean_up(recorded=True)
            await self._release("HANDED_BACK", partial(requeue, same_attempt=True, delay=BUDGET_WAIT_SECONDS))
            return
        except RunFailure as error:
            failure = error
        except Exception:
            if time_limit.expired():
                failure = RunFailure("TIMEOUT", f"The run passed its time limit of {limit:g} seconds.")
            else:
                logger.exception("A run met an unexpected error", extra=self._log_fields)
                failure = RunFailure("INTERNAL", "The run met an internal error. The server's log has the cause.")
        mark_failed(failure.code)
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
        await self.reply.commit_last(release, parks=outcome == "PARKED")
        if self.outcome in ("COMPLETED", "FAILED") and self.run.started_at:
            RUN_SECONDS.labels(self.outcome.lower()).observe(
                max((database_time() - self.run.started_at).total_seconds(), 0)
            )
        logger.info("A run was released as %s", self.outcome, extra=self._log_fields)

    async def _work(self) -> LoopEnd:
        resources = self._resources
        if self.run.lease_number > 1 or self.run.reply_id:
            await self.reply.resume()
        agent = await outlast_outage(partial(resources.agents.of, self.run))
        self.reply.disclose(Disclosure.of(agent))
        await self._set_up(agent)
        assignment = await outlast_outage(partial(assignment_for, self._backend, resources.toolbox, self._claim, agent))
        self.reply.disclose(disclosure_for(assignment))
        return await AgentLoop(self._backend, resources.models, assignment, self.reply).run()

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
                    await self.reply.record(replace(event, call_id=SCRIPT_CALL + event.call_id))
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
        """Runs the clean-up scripts. Without the lease, as after a cancel, they can't be recorded."""
        while self._clean_up:
            try:
                await self._run_script(self._clean_up[0], recorded=recorded)
            except RunFailure as failure:
                logger.warning("A clean-up script failed with %s", failure.code, extra=self._log_fields)
            del self._clean_up[0]
