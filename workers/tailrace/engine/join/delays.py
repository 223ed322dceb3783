"""How long labels take to follow their rows, as a histogram whose bins widen with the delay."""

import math
from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.timeline import rows_by

BINS_PER_DOUBLING = 4
BINS = 42 * BINS_PER_DOUBLING
"""2**42 ms is longer than the longest wait."""
HALVE_AT = 100_000
"""So many labels outweigh a nightly batch, whose last labels are the quickest."""

DELAYS = [
    *[(name, "<f8") for name in ("count", "sum_ms")],
    ("longest_ms", "<i8"),
    *[(name, "<f8", (BINS,)) for name in ("counts", "sums_ms")],
]


@helper
def add_delay(delays: Any, delay_ms: int) -> None:
    if delays.count >= HALVE_AT:
        scale(delays, 0.5)
    n = _bin_of(delay_ms)
    delays.counts[n] += 1
    delays.sums_ms[n] += delay_ms
    delays.count += 1
    delays.sum_ms += delay_ms


@subroutine
def scale(delays: Any, factor: float) -> None:
    for n in range(BINS):
        delays.counts[n] *= factor
        delays.sums_ms[n] *= factor
    delays.count *= factor
    delays.sum_ms *= factor


@helper
def _bin_of(delay_ms: int) -> int:
    return min(int(BINS_PER_DOUBLING * math.log2(1 + max(delay_ms, 0))), BINS - 1)


@helper
def _start_of(n: int) -> float:
    start_ms: float = 2.0 ** (n / BINS_PER_DOUBLING) - 1
    return start_ms


@subroutine
def share_between(delays: Any, shortest_ms: int, longest_ms: int) -> float:
    """The share of labels whose delay lies between the two."""
    count = 0.0
    for n in range(_bin_of(shortest_ms), _bin_of(longest_ms) + 1):
        if delays.counts[n]:
            start_ms, end_ms = _start_of(n), _start_of(n + 1)
            overlap_ms = min(end_ms, longest_ms) - max(start_ms, shortest_ms)
            count += delays.counts[n] * max(overlap_ms, 0) / (end_ms - start_ms)
    share: float = count / delays.count
    return share


@subroutine
def rows_due(delays: Any, timeline: Any, from_ms: int, to_ms: int) -> float:
    """How many labels would come between two times, if every row got one.

    Rows count only as they reach the usual delays: the first departures of a morning have no arrivals yet.
    """
    if not delays.count:
        return rows_by(timeline, to_ms) - rows_by(timeline, from_ms)
    rows = 0.0
    for n in range(BINS):
        if delays.counts[n]:
            delay_ms = int(delays.sums_ms[n] / delays.counts[n])
            rows += delays.counts[n] * (
                rows_by(timeline, to_ms - delay_ms) - rows_by(timeline, from_ms - delay_ms)
            )
    due: float = rows / delays.count
    return due
