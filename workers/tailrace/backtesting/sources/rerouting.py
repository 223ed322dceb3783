"""Shares merged events out as `rekey: true` does, and keeps the partitions of a backtest in step."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailrace.backtesting.sources.source import Spans, selected
from tailrace.compiled import Ints
from tailrace.engine.events import LABEL, ROW, Events
from tailrace.engine.join.merge import Head, certain
from tailrace.records.blocks import NO_TIME
from tailrace.records.routing import destinations_of


def aligned(streams: Sequence[Iterator[Events]]) -> Spans:
    """Yield the partitions' events one stretch of time after another. It holds one run of each."""
    runs: dict[int, Events] = {}
    clocks_ms: dict[int, Ints] = {}

    def refill(n: int, clock_ms: int) -> None:
        if run := next(streams[n], None):
            runs[n] = run
            clocks_ms[n] = np.maximum(np.maximum.accumulate(run.times_ms), clock_ms)
        else:
            runs.pop(n, None)

    for n in range(len(streams)):
        refill(n, NO_TIME)
    last_ms = {n: int(clocks_ms[n][-1]) for n in runs}
    while numbers := sorted(runs):
        counts, blocker = certain([Head(clocks_ms[n], last_ms[n]) for n in numbers])
        yield [(n, runs[n][:count]) for n, count in zip(numbers, counts, strict=True) if count]
        for n, count in zip(numbers, counts, strict=True):
            runs[n] = runs[n][count:]
            clocks_ms[n] = clocks_ms[n][count:]
        first_to_end = numbers[blocker or 0]
        refill(first_to_end, last_ms[first_to_end])
        if first_to_end in runs:
            last_ms[first_to_end] = int(clocks_ms[first_to_end][-1])


def rerouted(runs: Iterator[Events], partitions: int) -> Spans:
    for events in runs:
        assert events.partitions is not None
        destinations = np.empty(len(events), np.int64)
        for kind, block in ((ROW, events.features), (LABEL, events.labels)):
            own = events.kinds == kind
            destinations[own] = destinations_of(block, events.partitions[own], partitions)
        yield [(n, selected(events, destinations == n)) for n in np.unique(destinations).tolist()]
