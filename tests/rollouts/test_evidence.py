"""Seeded simulations of rollouts, which are looked at after every turn. `pytest -s` prints the figures."""

import random
from collections import Counter

import pytest

from gql_server.catalog.reports.evidence import TROUBLES, RunCounts, Troubled, reason_to_roll_back


def turns_until_rollback(seed, *, shares, owners, turns, chance):
    """The new version's turns until it is rolled back, or None. `chance(proneness, kind, is_new)` is of a trouble."""
    dice = random.Random(seed)
    places = [dice.randrange(100) for _ in range(owners)]
    # One owner's turns are alike: most have hardly any trouble, some have it nearly always, and some talk far more.
    proneness = [dice.betavariate(0.2, 1.8) for _ in range(owners)]
    talkers = dice.choices(range(owners), [dice.lognormvariate(0, 1) for _ in range(owners)], k=turns)
    runs, seen, counts = {True: RunCounts(), False: RunCounts(completed=100)}, set(), Counter()
    for turn, owner in enumerate(talkers):
        percent = shares[turn * len(shares) // turns]
        is_new = places[owner] < percent
        troubles = [kind for kind in TROUBLES if dice.random() < chance(proneness[owner], kind, is_new)]
        runs[is_new].failed += "failed_runs" in troubles
        runs[is_new].completed += "failed_runs" not in troubles
        firsts = [kind for kind in troubles if (kind, owner) not in seen]
        seen.update((kind, owner) for kind in firsts)
        counts.update((kind, percent, is_new) for kind in firsts)
        if firsts or (troubles and not runs[True].completed):  # no other turn changes the verdict
            troubled = {
                kind: [Troubled(share, counts[kind, share, True], counts[kind, share, False]) for share in shares]
                for kind in TROUBLES
            }
            if reason_to_roll_back(troubled, runs[True], runs[False]):
                return runs[True].completed + runs[True].failed
    return None


@pytest.mark.parametrize("shares", [(5,), (50,), (90,), (1, 10, 50)])
def test_equal_versions_are_seldom_rolled_back(shares):
    rollouts = [
        turns_until_rollback(seed, shares=shares, owners=200, turns=600, chance=lambda proneness, *_: proneness)
        for seed in range(250)
    ]
    rolled_back = sum(turns is not None for turns in rollouts)
    print(f"shares {shares}: {rolled_back} of {len(rollouts)} rolled back")
    assert rolled_back / len(rollouts) < 0.05


@pytest.mark.parametrize("percent", [5, 50, 90, 99])
def test_a_version_that_always_fails_is_stopped_within_30_of_its_turns(percent):
    def chance(proneness, kind, is_new):
        return 1 if is_new and kind == "failed_runs" else proneness

    turns = [turns_until_rollback(seed, shares=(percent,), owners=400, turns=2000, chance=chance) for seed in range(50)]
    print(f"share {percent}: stopped after at most {max(turns)} turns")
    assert max(turns) <= 30


def test_a_version_that_gets_many_more_thumbs_downs_is_rolled_back():
    def chance(_, kind, is_new):
        return (0.15 if is_new else 0.03) * (kind == "rated_down")

    assert all(turns_until_rollback(seed, shares=(20,), owners=1000, turns=2000, chance=chance) for seed in range(20))


def test_one_or_two_owners_roll_nothing_back():
    troubled = {kind: [Troubled(percent=1, with_new=2, with_old=0)] for kind in TROUBLES}
    assert reason_to_roll_back(troubled, RunCounts(failed=500), RunCounts(completed=500)) is None


def test_an_outage_of_both_versions_rolls_nothing_back():
    troubled = {"failed_runs": [Troubled(percent=50, with_new=40, with_old=38)]}
    assert reason_to_roll_back(troubled, RunCounts(failed=60), RunCounts(failed=55)) is None
