"""Reads of cases, experiments and results. Only an admin sees any."""

from gql_server.base.scope import Scope
from gql_server.conversations.experiments.rows import CASES, EXPERIMENTS, RESULTS, Case, Experiment, ExperimentResult
from gql_server.storage.db.cursors import by_id, by_number, by_time
from gql_server.storage.db.database import Reader
from gql_server.storage.db.paging import Listing, Order
from gql_server.storage.db.where import Where, in_tenant

_AGE = by_time("created_at"), by_id("id")
_CASES = Order("cases", "cases", CASES.columns, CASES.load, _AGE, parent="agent_id")
_EXPERIMENTS = Order(
    "experiments", "experiments", EXPERIMENTS.columns, EXPERIMENTS.load, _AGE, descending=True, parent="agent_id"
)
_RESULTS = Order(
    "results", RESULTS.name, RESULTS.columns, RESULTS.load, (by_number("position"),), parent="experiment_id"
)


def _visible(table: str, scope: Scope) -> Where:
    return in_tenant(table, scope.tenant).also("true" if scope.is_admin else "false")


def list_cases(scope: Scope) -> Listing[Case]:
    return Listing(_CASES, _visible("cases", scope))


def list_experiments(scope: Scope) -> Listing[Experiment]:
    return Listing(_EXPERIMENTS, _visible("experiments", scope))


def list_results(scope: Scope, passed: bool | None) -> Listing[ExperimentResult]:
    return Listing(_RESULTS, _visible(RESULTS.name, scope).also("finished_at IS NOT NULL").given("passed = {}", passed))


async def cases_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Case]:
    where = _visible("cases", scope).among("id", ids)
    records = await db.fetch(f"SELECT {CASES.columns} FROM cases WHERE {where.sql}", *where.args)
    return {case.id: case for case in CASES.load(records)}


async def experiments_by_id(db: Reader, scope: Scope, ids: list[str]) -> dict[str, Experiment]:
    where = _visible("experiments", scope).among("id", ids)
    records = await db.fetch(f"SELECT {EXPERIMENTS.columns} FROM experiments WHERE {where.sql}", *where.args)
    return {experiment.id: experiment for experiment in EXPERIMENTS.load(records)}


async def all_results(db: Reader, experiment: Experiment) -> list[ExperimentResult]:
    """With those of the trials that have not ended."""
    sql = f"""SELECT {RESULTS.columns} FROM experiment_results
    WHERE tenant_id = $1 AND experiment_id = $2 ORDER BY position"""
    return RESULTS.load(await db.fetch(sql, experiment.tenant_id, experiment.id))
