"""Reads of cases, experiments and results. Only an admin sees any."""

from dataclasses import replace

from gql_server.base.scope import Scope
from gql_server.conversations.experiments.rows import CASES, EXPERIMENTS, RESULTS, Case, Experiment, ExperimentResult
from gql_server.storage.db.cursors import by_number
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Order, by_age
from gql_server.storage.db.where import for_admins

_CASES = by_age("cases", CASES, parent="agent_id")
_EXPERIMENTS = by_age("experiments", EXPERIMENTS, descending=True, parent="agent_id")
_RESULTS = Order(
    "results", RESULTS.name, RESULTS.columns, RESULTS.load, (by_number("position"),), parent="experiment_id"
)
_CONCERN = """CASE WHEN NOT passed AND original_passed THEN 0 WHEN NOT passed THEN 1 WHEN passed IS NULL THEN 2
    WHEN NOT original_passed THEN 3 ELSE 4 END"""
_WORSE_FIRST = replace(_RESULTS, name="results, worse first", keys=(by_number(_CONCERN), *_RESULTS.keys))


def list_cases(scope: Scope, message_id: str | None) -> Listing[Case]:
    return Listing(_CASES, for_admins("cases", scope).given("message_id = {}", message_id))


def list_experiments(scope: Scope) -> Listing[Experiment]:
    return Listing(_EXPERIMENTS, for_admins("experiments", scope))


def list_results(scope: Scope, passed: bool | None, *, worse_first: bool) -> Listing[ExperimentResult]:
    where = for_admins(RESULTS.name, scope).also("finished_at IS NOT NULL").given("passed = {}", passed)
    return Listing(_WORSE_FIRST if worse_first else _RESULTS, where)


async def cases_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Case]:
    return await CASES.by_id(db, for_admins("cases", scope).among("id", ids))


async def experiments_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Experiment]:
    return await EXPERIMENTS.by_id(db, for_admins("experiments", scope).among("id", ids))


async def all_results(db: Reader, experiment: Experiment) -> list[ExperimentResult]:
    """With those of the trials that have not ended."""
    condition = "tenant_id = $1 AND experiment_id = $2 ORDER BY position"
    return await RESULTS.read(db, condition, experiment.tenant_id, experiment.id)
