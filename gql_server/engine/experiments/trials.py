"""The job that plays an experiment: it starts a few trials at a time, waits for their runs, and stores the results.

All that it knows is in the database, so any worker can go on at any point.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gql_server.base.clock import database_time
from gql_server.base.errors import Conflict, NotFound
from gql_server.base.sandboxes import is_sandbox_sql
from gql_server.base.scope import Scope
from gql_server.base.tasks import cancel_all, outlast_outage
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.listing import cases_by_id, experiments_by_id
from gql_server.conversations.experiments.rows import (
    RESULTS,
    THIS_RESULT,
    Check,
    Experiment,
    ExperimentResult,
    RecordedCall,
)
from gql_server.conversations.experiments.sandbox import start_trial
from gql_server.conversations.experiments.store import (
    EXPERIMENT_JOB,
    end_experiment,
    lock_experiment,
    queue_experiment,
)
from gql_server.conversations.experiments.turns import PlayedTurn
from gql_server.conversations.runs.interrupts import cancel_interrupt, resolve_interrupt
from gql_server.engine.experiments.checking import Checker
from gql_server.engine.experiments.replay import reason_to_stop
from gql_server.engine.providers.labels import joined
from gql_server.engine.worker.judge import conversation_for_judge
from gql_server.engine.worker.models import Models
from gql_server.storage.db.database import Transaction
from gql_server.storage.jobs.kinds import JobAttempt, JobKind
from gql_server.storage.jobs.queue import Job

# After so long, the job queues itself anew, behind the other experiments.
_TURN_SECONDS = 10
_TRIALS_PER_TURN = 200
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5
# Before each trial, while customers are served. With a quick model, trials would otherwise take all the CPU.
_REST_SECONDS = 2
# Enough for a trial's checks: every one a judge that takes its full time, for both replies.
_TIMEOUT_SECONDS = 2 * 3600

_UNFINISHED = f"""SELECT {RESULTS.columns} FROM experiment_results
WHERE tenant_id = $1 AND experiment_id = $2 AND finished_at IS NULL ORDER BY position LIMIT $3"""

_CUSTOMERS_WAIT = f"SELECT FROM runs WHERE ready_at <= now() AND NOT {is_sandbox_sql('tenant_id')} LIMIT 1"
_CUSTOMERS_ARE_SERVED = f"SELECT FROM runs WHERE lease_expires_at > now() AND NOT {is_sandbox_sql('tenant_id')} LIMIT 1"

_FORK_STATE = """SELECT head_run_id IS NULL, ARRAY(
    SELECT ARRAY[id::text, kind] FROM interrupts WHERE tenant_id = $1 AND session_id = $2 AND status = 'PENDING'
) FROM sessions WHERE tenant_id = $1 AND id = $2"""

_FIRST_RUN = """SELECT id, coalesce((SELECT sequence FROM messages WHERE tenant_id = $1 AND id = prompt_id), 0)
FROM runs WHERE tenant_id = $1 AND session_id = $2 AND hop = 0 AND parent_id IS NULL"""


def experiment_jobs(backend: Backend, models: Models) -> JobKind:
    handle = partial(_take_turn, backend, Checker(backend.config, models))
    return JobKind(
        name=EXPERIMENT_JOB, handle=handle, concurrency=1, timeout_seconds=_TIMEOUT_SECONDS, on_failure=_give_up
    )


async def _give_up(tx: Transaction, job: Job, error: str) -> None:
    with suppress(NotFound):
        await end_experiment(tx, await lock_experiment(tx, job.tenant_id, job.payload["id"]), "FAILED", error)


async def _take_turn(backend: Backend, checker: Checker, attempt: JobAttempt) -> None:
    db, tenant, id = backend.db, attempt.job.tenant_id, attempt.job.payload["id"]
    experiment = (await experiments_by_id(db, Scope.admin(tenant), [id])).get(id)
    if not experiment or experiment.status != "RUNNING":
        return
    trials = _Trials(backend, checker, experiment)
    results = iter(RESULTS.load(await db.fetch(_UNFINISHED, tenant, id, _TRIALS_PER_TURN)))
    players = [asyncio.create_task(trials.play(results)) for _ in range(backend.config.experiments.concurrency)]
    try:
        await asyncio.gather(*players)
    finally:
        await cancel_all(players)
    with suppress(NotFound):
        async with db.transaction() as tx:
            experiment = await lock_experiment(tx, tenant, id)
            await attempt.end(tx)
            if trials.stopped_because:
                await end_experiment(tx, experiment, "FAILED", trials.stopped_because)
            elif not await tx.fetch(_UNFINISHED, tenant, id, 1):
                await end_experiment(tx, experiment, "COMPLETED", None)
            else:
                queue_experiment(tx, experiment)


class _Trials:
    """One turn of the job."""

    def __init__(self, backend: Backend, checker: Checker, experiment: Experiment) -> None:
        self.stopped_because: str | None = None
        self._backend = backend
        self._db = backend.db
        self._checker = checker
        self._experiment = experiment
        self._deadline = time.monotonic() + _TURN_SECONDS

    async def play(self, results: Iterator[ExperimentResult]) -> None:
        """Takes one after another, until the turn is over. A run that is under way then goes on by itself."""
        for result in results:
            if self.stopped_because or time.monotonic() > self._deadline:
                return
            await outlast_outage(partial(self._play, result))

    async def _play(self, result: ExperimentResult) -> None:
        scope = Scope.admin(result.tenant_id)
        case = (await cases_by_id(self._db, scope, [result.case_id])).get(result.case_id) if result.case_id else None
        if not (result.fork_id or await self._may_start()):
            return
        script = case.script if case else None
        fork_id = result.fork_id or await start_trial(self._backend, self._experiment, result, script)
        if fork_id and await self._has_ended(fork_id):
            checks = [*(case.checks if case else ()), *self._experiment.checks]
            await self._finish(result, fork_id, checks, script.calls if script else [])

    async def _pause(self, seconds: float) -> bool:
        """False if the turn is over."""
        await asyncio.sleep(seconds)
        return time.monotonic() < self._deadline

    async def _may_start(self) -> bool:
        if await self._db.fetch(_CUSTOMERS_ARE_SERVED):
            await asyncio.sleep(_REST_SECONDS)
        while await self._db.fetch(_CUSTOMERS_WAIT):
            if not await self._pause(_LONGEST_PAUSE):
                return False
        return not await self._must_stop()

    async def _must_stop(self) -> bool:
        self.stopped_because = await reason_to_stop(self._db, self._experiment) or self.stopped_because
        return bool(self.stopped_because)

    async def _has_ended(self, fork_id: str) -> bool:
        """Waits for the fork's runs. False if the turn is over first, or the fork has been deleted."""
        pause = _FIRST_PAUSE
        while records := await self._db.fetch(_FORK_STATE, self._experiment.sandbox, fork_id):
            is_idle, interrupts = records[0]
            if is_idle:
                return True
            for id, kind in interrupts:
                await self._answer(id, kind)
            if not await self._pause(pause):
                break
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        return False

    async def _answer(self, interrupt_id: str, kind: str) -> None:
        """An approval leads only to the recording. An outside agent's would let it act, so that one is refused."""
        backend, scope = self._backend, Scope.admin(self._experiment.sandbox)
        with suppress(NotFound, Conflict):
            if kind == "APPROVAL":
                sql = "SELECT outside_key IS NULL FROM interrupts WHERE tenant_id = $1 AND id = $2"
                is_ours = await self._db.fetchval(sql, scope.tenant, interrupt_id)
                await resolve_interrupt(backend, scope, interrupt_id, bool(is_ours), None)
            else:
                await cancel_interrupt(backend, scope, interrupt_id)

    async def _finish(
        self, result: ExperimentResult, fork_id: str, checks: list[Check], listed: list[RecordedCall]
    ) -> None:
        db, experiment, sandbox = self._db, self._experiment, self._experiment.sandbox
        if not (first := await db.fetch(_FIRST_RUN, sandbox, fork_id)):
            return
        ((run_id, last_copied),) = first
        turn = await PlayedTurn.read(db, sandbox, run_id)
        sources = await db.fetchval(f"SELECT call_sources FROM experiment_results WHERE {THIS_RESULT}", *result.key)
        if not turn.runs or sources is None:
            return
        conversation = joined()
        if any(check.kind == "judge" for check in checks):
            conversation = await conversation_for_judge(db, sandbox, fork_id, experiment.agent_id, last_copied)
        check = partial(self._checker.check, checks=checks, listed=listed, run=turn.runs[0], conversation=conversation)
        result.replayed = await turn.compared(db, sources)
        result.passed = await check(result.replayed)
        if result.message_id:
            original = await PlayedTurn.of_reply(db, result.tenant_id, result.message_id)
            result.original = await original.compared(db, {})
            result.original_passed = await check(result.original)
        if (checks and result.passed is None) or result.replayed.error_code == "BUDGET_EXCEEDED":
            await self._must_stop()  # so that a cap which cut the last trial short is not passed over
        result.fork_id, result.call_sources, result.finished_at = None, {}, database_time()
        async with db.transaction() as tx:
            # It is gone if the original was deleted meanwhile, and must not come back.
            sql = f"SELECT FROM experiment_results WHERE {THIS_RESULT} AND fork_id = $4 FOR NO KEY UPDATE"
            if await tx.fetch(sql, *result.key, fork_id):
                tx.put(RESULTS, result)
