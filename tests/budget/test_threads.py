"""The accounts of threads, and the scheduler that shares a period among them."""

from statistics import fmean

import pytest

from tailrace.engine.stages.budget.scheduler import Claim, schedule
from tailrace.engine.stages.budget.threads import POINTS_KEPT, Accounts, Thread
from tests.budget.overloads import equal_shares, kappa, ours


def test_the_worked_schedule_of_zhou():
    """His Figure 3: 64 rows a period, and 32 units. T2 misses its target, and T5 its deadline."""
    periods = [
        {"T1": 16, "T3": 16},
        *[{"T1": 16, "T2": 8, "T3": 8}] * 2,
        {"T2": 16, "T3": 16},
        {"T3": 16, "T4": 16},
        {"T5": 32},
        {"T5": 24, "T3": 8},
        *[{"T2": 16, "T4": 16}] * 2,
    ]
    starts, deadlines = {"T1": 0, "T2": 1, "T3": 0, "T4": 4, "T5": 5}, {"T1": 4, "T5": 7}
    needs = {"T1": 48, "T2": 100, "T3": 72, "T4": 48, "T5": 64}
    accounts, ended = Accounts(risk_periods=1), {}
    for period, lessons in enumerate(periods):
        for name in (name for name, start in starts.items() if start == period):
            accounts.threads[name] = Thread("drift", period, deadlines.get(name, 9), target=0.1)
        rows = {name: thread.rows + lessons.get(name, 0) for name, thread in accounts.threads.items()}
        errors = {name: 0.1 * (needs[name] / rows[name]) ** 0.5 for name in rows}
        for name, _, succeeded in accounts.close_period(64, sum(lessons.values()), lessons, errors):
            ended[name] = period, succeeded
    assert ended == {"T1": (2, True), "T3": (6, True), "T5": (6, False), "T4": (8, True), "T2": (8, False)}
    assert (accounts.totals.eta, accounts.totals.kappa) == (0.5, 0.6)
    assert not accounts.threads


@pytest.mark.parametrize("load", [1.5, 3])
def test_on_overloads_more_threads_succeed_than_with_equal_shares(load):
    pairs = [[kappa(scheduler, seed, load=load) for scheduler in (ours, equal_shares)] for seed in range(8)]
    assert fmean(own - equal for own, equal in pairs) > 0.1
    assert sum(own > equal for own, equal in pairs) >= 7


def needing(rows, deadline=50, importance=1.0):
    """It has learned 100 rows, and its curve is exact."""
    curve = [(n, 0.1 + ((100 + rows) / n) ** 0.5) for n in (25, 75)]
    return Claim(Thread("drift", 0, deadline, 1.1, importance, 100, curve))


@pytest.mark.parametrize(
    ("claims", "amounts"),
    [
        ([needing(500), needing(200)], [0, 60]),
        ([needing(500, importance=3), needing(200)], [60, 0]),
        ([needing(500), needing(200, deadline=3)], [60, 0]),
        ([needing(500), Claim(Thread("shadow", 0, 9, 0.1))], [30, 30]),
        ([needing(500), Claim(None, least=15)], [45, 15]),
        ([needing(40), Claim(None)], [50, 10]),
        ([needing(500, deadline=2), Claim(None)], [30, 30]),
    ],
    ids=["need", "importance", "paused", "newcomer", "least", "leftovers", "nobody can finish"],
)
def test_the_rules_of_the_scheduler(claims, amounts):
    assert schedule(claims, units=60, most=64, period=0) == pytest.approx(amounts)


def test_a_curve_is_capped():
    thread = Thread("drift", 0, 10**6, 0.1)
    for n in range(1_000):
        thread.note(10, 1 + 1 / (n + 1))
    assert len(thread.curve) <= POINTS_KEPT
    assert thread.curve[0] == (5, 2)
