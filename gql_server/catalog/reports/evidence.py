"""Decides whether a rollout's new version is worse than the one before. It may be asked after every turn.

Only each owner's first trouble of a kind counts, so it does not matter how one owner's turns depend on each other.
Owners get their version by chance. If the versions are equal, such a trouble is thus the new version's with the
probability of its share, whatever else happens meanwhile. The likelihood ratio against that is a martingale, and by
Ville's inequality the chance that it ever reaches 1/a is at most a.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import exp, log
from statistics import fmean
from typing import Literal, NamedTuple

TroubleKind = Literal["failed_runs", "rated_down", "staff_requests"]

TROUBLES: dict[TroubleKind, str] = {
    "failed_runs": "had a run fail",
    "rated_down": "gave a thumbs-down",
    "staff_requests": "needed a person",
}

# The chance that equal versions are ever told apart, shared among the kinds of trouble.
_FALSE_ALARMS = 0.04
# How many times as likely the new version might make a trouble. The ratio is the mean over these.
_RELATIVE_RISKS = (1.5, 3, 10, 1000)
# With a small share, one or two owners would otherwise be evidence enough.
_FEWEST_OWNERS = 3
_FAILURES_OF_A_BROKEN_VERSION = 20
_MOST_FAILURES_OF_A_WORKING_VERSION = 0.25
_LARGEST_EXPONENT = 100


class Troubled(NamedTuple):
    """How many owners had their first trouble of one kind with each version, while the share was this."""

    percent: int
    with_new: int
    with_old: int


@dataclass(slots=True)
class RunCounts:
    completed: int = 0
    failed: int = 0


def reason_to_roll_back(troubles: Mapping[TroubleKind, list[Troubled]], new: RunCounts, old: RunCounts) -> str | None:
    for kind, counts in troubles.items():
        with_new, with_old = sum(count.with_new for count in counts), sum(count.with_old for count in counts)
        if with_new < _FEWEST_OWNERS:
            continue
        if _likelihood_ratio(counts) >= len(TROUBLES) / _FALSE_ALARMS:
            return (
                f"{with_new} owners {TROUBLES[kind]} with the new version and {with_old} with the old, "
                "which is too many for its share."
            )
        if kind == "failed_runs" and _is_broken(new, old):
            return f"All {new.failed} runs of the new version failed, for {with_new} owners."
    return None


def _likelihood_ratio(counts: Iterable[Troubled]) -> float:
    def ratio(risk: float) -> float:
        exponent = sum(
            with_new * log(risk) - (with_new + with_old) * log(1 + (risk - 1) * percent / 100)
            for percent, with_new, with_old in counts
        )
        return exp(min(exponent, _LARGEST_EXPONENT))

    return fmean(map(ratio, _RELATIVE_RISKS))


def _is_broken(new: RunCounts, old: RunCounts) -> bool:
    """Where nearly all owners have the new version, or they are few, a comparison of owners would take too long."""
    old_works = old.failed <= _MOST_FAILURES_OF_A_WORKING_VERSION * (old.completed + old.failed)
    return old_works and not new.completed and new.failed >= _FAILURES_OF_A_BROKEN_VERSION
