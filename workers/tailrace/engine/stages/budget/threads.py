"""The accounts of learning under a budget, in the terms of Zhou's Stream Efficient Learning.

Time passes in periods. A thread is one model's task to reach a target error before a deadline. Data
throughput is the share of the rows that is learned, and thread throughput the share of threads that succeed.
"""

import math
from collections.abc import Mapping
from statistics import fmean, linear_regression
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, astuple

POINTS_KEPT = 128
"""Of a thread's learning curve. Past that, every other one of the older half goes."""


class Throughput(Struct):
    """What a learning budget has allowed. Partitions' figures add up."""

    received: int = 0
    """Rows that got a label."""
    learned: float = 0.0
    """Of those, as a mean over the members."""
    threads_live: int = 0
    threads_ended: int = 0
    threads_succeeded: int = 0
    importance_ended: float = 0.0
    importance_succeeded: float = 0.0

    def __add__(self, other: "Throughput") -> "Throughput":
        return Throughput(*(own + theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def eta(self) -> float | None:
        return self.learned / self.received if self.received else None

    @property
    def kappa(self) -> float | None:
        return self.importance_succeeded / self.importance_ended if self.threads_ended else None

    def figures(self) -> dict[str, Any]:
        """As `status` and backtests show them."""
        counts = {name: count for name, count in asdict(self).items() if not name.startswith("importance")}
        return {"eta": self.eta, "kappa": self.kappa} | counts


class Thread(Struct):
    kind: str
    start: int
    deadline: int
    """This and the last are periods. It must be complete before this one begins."""
    target: float
    importance: float = 1.0
    rows: float = 0.0
    """That it has learned."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """For each period in which it was scored: the rows learned by the period's middle, and its error."""

    def note(self, rows: float, error: float) -> None:
        if not math.isnan(error):
            self.curve.append((self.rows + rows / 2, error))
        self.rows += rows
        if len(self.curve) > POINTS_KEPT:
            del self.curve[1 : POINTS_KEPT // 2 : 2]

    def risk(self, periods: int) -> float:
        return fmean(error for _, error in self.curve[-periods:]) if len(self.curve) >= periods else math.inf

    def need(self) -> float | None:
        """The further rows with which a + b / √rows would reach the target. None with no curve to fit.

        >>> Thread("drift", 0, 9, target=0.2, rows=25, curve=[(4, 0.6), (16, 0.35)]).need()
        75.0
        """
        scaled = [max(rows, 1) ** -0.5 for rows, _ in self.curve]
        if len(set(scaled)) < 2:
            return None
        slope, floor = linear_regression(scaled, [error for _, error in self.curve])
        if floor + slope * max(self.rows, 1) ** -0.5 <= self.target:
            return 0.0
        if floor >= self.target or slope <= 0:
            return math.inf
        root = slope / (self.target - floor)
        return round(root * root, 6) - self.rows


class Accounts(Struct):
    """A finished thread leaves only its mark in the totals."""

    risk_periods: int
    """A thread's risk is its mean error over as many."""
    period: int = 0
    threads: dict[str, Thread] = field(default_factory=dict)
    totals: Throughput = field(default_factory=Throughput)

    def close_period(
        self, received: int, learned: float, examples: Mapping[str, float], errors: Mapping[str, float]
    ) -> list[tuple[str, Thread, bool]]:
        """`examples` and `errors` are by thread. Return the threads that end, and whether each succeeded."""
        self.totals.received += received
        self.totals.learned += learned
        self.period += 1
        ended = []
        for name, thread in list(self.threads.items()):
            thread.note(examples.get(name, 0), errors.get(name, math.nan))
            succeeded = self.period <= thread.deadline and thread.risk(self.risk_periods) <= thread.target
            if succeeded or self.period >= thread.deadline:
                ended.append((name, self.end(name, succeeded), succeeded))
        return ended

    def end(self, name: str, succeeded: bool) -> Thread:
        thread, totals = self.threads.pop(name), self.totals
        totals.threads_ended += 1
        totals.threads_succeeded += succeeded
        totals.importance_ended += thread.importance
        totals.importance_succeeded += succeeded * thread.importance
        return thread
