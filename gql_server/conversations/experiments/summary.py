"""Sums an experiment up: whether the new replies pass more often than the originals, beyond what chance explains."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from gql_server.base.scope import Scope
from gql_server.storage.db.database import Reader

Conclusion = Literal["BETTER", "WORSE", "INCONCLUSIVE"]

_Z = statistics.NormalDist().inv_cdf(0.975)

# Trials of one case are not independent of each other, so each case gives one number.
_BY_CASE = """SELECT count(*) AS trials, count(finished_at) AS finished,
    count(*) FILTER (WHERE passed) AS passed, count(*) FILTER (WHERE NOT passed) AS failed,
    count(replayed ->> 'error_code') AS errors, avg(passed::int - original_passed::int)::float8 AS change
FROM experiment_results WHERE tenant_id = $1 AND experiment_id = $2 GROUP BY coalesce(case_id, message_id)"""


@dataclass(frozen=True, slots=True)
class Difference:
    """The mean change of the share that passes, with its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def conclusion(self) -> Conclusion:
        return "BETTER" if self.low > 0 else "WORSE" if self.high < 0 else "INCONCLUSIVE"


@dataclass(frozen=True, slots=True)
class ExperimentSummary:
    trials: int
    finished: int
    passed: int
    failed: int
    errors: int
    # These four count cases.
    better: int
    worse: int
    unchanged: int
    not_compared: int
    difference: Difference | None

    @property
    def conclusion(self) -> Conclusion:
        return self.difference.conclusion if self.difference else "INCONCLUSIVE"


def difference_of(changes: list[float]) -> Difference:
    """Each change lies from -1 to 1.

    One invented change in each direction keeps a few cases that agree from looking certain, as in Bonett and Price's
    interval for paired proportions (2012).
    """
    padded = [*changes, -1.0, 1.0]
    centre, margin = statistics.fmean(padded), _Z * statistics.stdev(padded) / math.sqrt(len(padded))
    mean = statistics.fmean(changes)
    return Difference(mean, max(min(centre - margin, mean), -1), min(max(centre + margin, mean), 1))


async def summary_of(db: Reader, tenant: str, experiment_id: str) -> ExperimentSummary:
    cases = await db.fetch(_BY_CASE, tenant, experiment_id)
    changes = [case["change"] for case in cases if case["change"] is not None]
    return ExperimentSummary(
        **{name: sum(case[name] for case in cases) for name in ("trials", "finished", "passed", "failed", "errors")},
        better=sum(change > 0 for change in changes),
        worse=sum(change < 0 for change in changes),
        unchanged=changes.count(0),
        not_compared=len(cases) - len(changes),
        difference=difference_of(changes) if changes else None,
    )


async def summaries_by_experiment(db: Reader, scope: Scope, ids: list[str]) -> dict[str, ExperimentSummary]:
    """For experiments that the caller has been given."""
    return {id: await summary_of(db, scope.tenant, id) for id in ids}
