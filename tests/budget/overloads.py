"""Simulated threads that ask for more than there is. Their errors follow a power law, with noise."""

import random

from tailrace.engine.stages.budget.scheduler import Claim, schedule, share_equally
from tailrace.engine.stages.budget.threads import Accounts, Thread

PERIOD, UNITS = 64, 32


def ours(threads, period):
    return schedule([Claim(thread) for thread in threads], UNITS, PERIOD, period)


def equal_shares(threads, period):
    return share_equally(UNITS, [PERIOD] * len(threads))


def kappa(scheduler, seed, count=30, load=2.0, noise=0.05):
    """The threads need `load` times the units. Their exponents vary, though the scheduler assumes a half."""
    rng, accounts = random.Random(seed), Accounts(risk_periods=4)
    needs = [rng.uniform(100, 1_000) for _ in range(count)]
    span, planned = int(sum(needs) / UNITS / load), {}
    for n, need in enumerate(needs):
        start, floor, power = rng.randrange(span), rng.uniform(0.02, 0.15), rng.uniform(0.35, 0.65)
        thread = Thread("drift", start, start + rng.randint(20, 60), floor + 0.05, rng.choice([1, 1, 3]))
        planned[str(n)] = thread, lambda rows, f=floor, p=power, need=need: f + 0.05 * (need / rows) ** p
    while accounts.totals.threads_ended < count:
        accounts.threads |= {name: own for name, (own, _) in planned.items() if own.start == accounts.period}
        live = accounts.threads
        lessons = (
            dict(zip(live, scheduler(list(live.values()), accounts.period), strict=True)) if live else {}
        )
        assert sum(lessons.values()) <= UNITS + 1e-9
        errors = {
            name: planned[name][1](max(live[name].rows + rows / 2, 1)) * rng.gauss(1, noise)
            for name, rows in lessons.items()
        }
        accounts.close_period(PERIOD, sum(lessons.values()), lessons, errors)
    return accounts.totals.kappa
