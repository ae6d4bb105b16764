"""Starts and ends experiments. The job that plays their trials is in `engine/experiments`."""

import math
from dataclasses import dataclass, field

from gql_server.base.clock import database_time
from gql_server.base.config import Config
from gql_server.base.errors import BadInput, Conflict, LimitExceeded, NotFound
from gql_server.base.scope import Scope
from gql_server.base.values import new_id
from gql_server.catalog.agents.checks import OUTSIDE_KINDS, provider_kinds
from gql_server.catalog.agents.drafts import draft_of
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.store import get_agents
from gql_server.catalog.usage.budgets import budget_refusal
from gql_server.catalog.usage.prices import tariff_of
from gql_server.catalog.usage.sums import UsageRow, usage_rows
from gql_server.conversations.backend import Backend
from gql_server.conversations.experiments.cases import latest_replies
from gql_server.conversations.experiments.checks import require_valid
from gql_server.conversations.experiments.listing import experiments_by_id
from gql_server.conversations.experiments.rows import (
    EXPERIMENTS,
    RESULTS,
    Check,
    Experiment,
    ExperimentResult,
    ExperimentStatus,
)
from gql_server.conversations.experiments.sandbox import empty_sandbox, fill_sandbox
from gql_server.storage.db.database import Reader, Transaction
from gql_server.storage.db.ids import id_conflict, reserve_id
from gql_server.storage.jobs.queue import cancel_jobs, enqueue_job

EXPERIMENT_JOB = "experiment"
DEFAULT_MAX_COST = 10.0
DEFAULT_MAX_TOKENS = 20_000_000
MOST_TRIALS = 10_000

_CASES = f"""SELECT cases.id, message_id, (SELECT session_id FROM messages WHERE tenant_id = $1 AND id = message_id)
FROM cases WHERE tenant_id = $1 AND agent_id = $2 AND ($3::uuid[] IS NULL OR id = ANY ($3))
ORDER BY array_position($3, id), created_at, id LIMIT {MOST_TRIALS + 1} FOR KEY SHARE"""


@dataclass(frozen=True, slots=True, kw_only=True)
class NewExperiment:
    agent_id: str
    # Made by the client, so that a repeat starts no second one.
    id: str | None = None
    # Without either of these, it takes all of the agent's cases.
    case_ids: list[str] | None = None
    recent_turns: int | None = None
    trials: int = 1
    checks: list[Check] = field(default_factory=list)
    max_cost: float | None = None
    max_tokens: int = DEFAULT_MAX_TOKENS
    allows_read_only_tools: bool = False
    allows_outside_agents: bool = False
    uses_live_version: bool = False


def is_outside_agent(config: Config, model: str) -> bool:
    return provider_kinds(config).get(model.partition(":")[0]) in OUTSIDE_KINDS


def _check_numbers(new: NewExperiment) -> None:
    if new.case_ids is not None and new.recent_turns is not None:
        raise BadInput("Give caseIds or recentTurns, not both.", field="recentTurns")
    for name, count in {"trials": new.trials, "recentTurns": new.recent_turns}.items():
        if count is not None and not 1 <= count <= MOST_TRIALS:
            raise BadInput(f"{name} must be from 1 to {MOST_TRIALS:,}.", field=name)
    for name, cap in {"maxCost": new.max_cost, "maxTokens": new.max_tokens}.items():
        if cap is not None and not 0 < cap < math.inf:
            raise BadInput(f"{name} must be more than 0.", field=name)


async def _tried_version(backend: Backend, scope: Scope, new: NewExperiment) -> Agent:
    if not (live := await get_agents(backend.db, scope.tenant, [new.agent_id])):
        raise NotFound("agent", field="agentId")
    agent = live[0] if new.uses_live_version else await draft_of(backend.db, live[0])
    if not agent:
        raise Conflict("This agent has no draft. Save one, or set usesLiveVersion.", field="agentId")
    for model in (agent.model, *agent.fallback_models):
        if is_outside_agent(backend.config, model):
            if not new.allows_outside_agents:
                raise BadInput(
                    f"{model} is an outside agent, whose tools an experiment can't hold back. "
                    "Set allowsOutsideAgents if they are safe to run.",
                    field="allowsOutsideAgents",
                )
        elif new.max_cost is not None and not await tariff_of(backend.config, model):
            raise BadInput(f"{model} has no known price, so maxCost can't bind it. Use maxTokens.", field="maxCost")
    return agent


async def _subjects(tx: Transaction, tenant: str, new: NewExperiment) -> list[tuple[str | None, ...]]:
    """Each is the ids of a case, a reply and its session, as far as it has them."""
    subjects: list[tuple[str | None, ...]]
    if new.recent_turns:
        subjects = [(None, *reply) for reply in await latest_replies(tx, tenant, new.agent_id, new.recent_turns)]
    else:
        subjects = list(map(tuple, await tx.fetch(_CASES, tenant, new.agent_id, new.case_ids)))
    if len(subjects) * new.trials > MOST_TRIALS:
        raise LimitExceeded(f"An experiment has at most {MOST_TRIALS:,} trials in all. Take fewer cases or trials.")
    if len(subjects) < len(new.case_ids or ()):
        raise NotFound("case of this agent", field="caseIds")
    if not subjects:
        raise BadInput("There is nothing to try: no case, and no finished turn that was asked for.", field="caseIds")
    return subjects


async def start_experiment(backend: Backend, scope: Scope, new: NewExperiment) -> Experiment:
    _check_numbers(new)
    require_valid(backend.config, new.checks)
    agent, tenant = await _tried_version(backend, scope, new), scope.tenant
    if refusal := await budget_refusal(backend.db, tenant, ""):
        raise refusal
    experiment = Experiment(
        tenant,
        new.id or new_id(),
        agent.id,
        agent.version,
        database_time(),
        new.checks,
        new.max_cost or DEFAULT_MAX_COST,
        new.max_tokens,
        new.allows_read_only_tools,
        new.allows_outside_agents,
    )
    async with backend.db.transaction() as tx:
        if new.id and not await reserve_id(tx, tenant, new.id):
            started = (await experiments_by_id(tx, scope, [new.id])).get(new.id)
            if not started or started.agent_id != agent.id:
                raise id_conflict()
            return started
        tx.put(EXPERIMENTS, experiment)
        await fill_sandbox(tx, experiment, agent)
        trials = [(trial + 1, *ids) for ids in await _subjects(tx, tenant, new) for trial in range(new.trials)]
        for position, trial in enumerate(trials):
            tx.put(RESULTS, ExperimentResult(tenant, experiment.id, position, *trial))  # type: ignore[arg-type]
        queue_experiment(tx, experiment)
    return experiment


def queue_experiment(tx: Transaction, experiment: Experiment) -> None:
    enqueue_job(tx, experiment.tenant_id, EXPERIMENT_JOB, {"id": experiment.id}, key=experiment.id)


async def spent_by(db: Reader, experiment: Experiment) -> UsageRow:
    """Of a running experiment."""
    scope = Scope.admin(experiment.sandbox)
    (row,) = await usage_rows(db, scope, owner=None, agent_id=None, since=None, until=None, groups=(), most_rows=1)
    return row


def cap_reached(experiment: Experiment, spent: UsageRow) -> str | None:
    """Says which cap it has reached, if any."""
    if (spent.known_cost or 0) >= experiment.max_cost:
        return f"The experiment reached its cap of ${experiment.max_cost:g} (maxCost)."
    if spent.input_tokens + spent.output_tokens >= experiment.max_tokens:
        return f"The experiment reached its cap of {experiment.max_tokens:,} tokens (maxTokens)."
    return None


async def lock_experiment(tx: Transaction, tenant: str, id: str) -> Experiment:
    """A running one is brought up to date with what it has spent."""
    if not (found := await tx.select(EXPERIMENTS, "tenant_id = $1 AND id = $2 FOR NO KEY UPDATE", tenant, id)):
        raise NotFound("experiment", field="id")
    if (experiment := found[0]).status == "RUNNING":
        spent = await spent_by(tx, experiment)
        experiment.tokens, experiment.cost = spent.input_tokens + spent.output_tokens, spent.cost
        tx.put(EXPERIMENTS, experiment)
    return experiment


async def end_experiment(tx: Transaction, locked: Experiment, status: ExperimentStatus, error: str | None) -> None:
    """Does nothing to one that has ended."""
    if locked.status == "RUNNING":
        locked.status, locked.error, locked.finished_at = status, error, database_time()
        tx.put(EXPERIMENTS, locked)
        await empty_sandbox(tx, locked)


async def cancel_experiment(backend: Backend, scope: Scope, id: str, *, delete: bool = False) -> Experiment:
    """The results so far stay, unless it is to `delete` the experiment."""
    async with backend.db.transaction() as tx:
        await end_experiment(tx, experiment := await lock_experiment(tx, scope.tenant, id), "CANCELLED", None)
        await cancel_jobs(tx, scope.tenant, EXPERIMENT_JOB, [id])
        if delete:
            await tx.fetch("DELETE FROM experiments WHERE tenant_id = $1 AND id = $2", scope.tenant, id)
    return experiment
