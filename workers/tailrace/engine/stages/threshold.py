"""Turns the served probability or score into a decision, which is kept with the row until it is scored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Ints
from tailrace.engine.stages.running_quantiles import RunningQuantiles
from tailrace.models.table import Table
from tailrace.topology.serving import Threshold

ALERTS_IN_A_WINDOW = 25
SHORTEST_WINDOW = 1_000


class Decider:
    def __init__(self, settings: Threshold, table: Table) -> None:
        self._table, self._fixed, self._running = table, settings.fixed, None
        if rate := settings.rate:
            window = max(round(ALERTS_IN_A_WINDOW / rate), SHORTEST_WINDOW)
            # With fewer scores, that quantile is not known, and the first alerts would be false.
            self._fewest = min(1 / rate, SHORTEST_WINDOW)
            self._running = RunningQuantiles([1 - rate], window)
        table.shape("thresholds", np.float64)

    def decide(self, slots: Ints, cold: NDArray[np.bool_]) -> None:
        """For rows that were just predicted, in order."""
        scores = self._table["served"][slots, -1]
        thresholds = np.full(len(slots), np.nan if self._fixed is None else self._fixed)
        # A model that has learned nothing ranks nothing, and its guess may be far above the threshold.
        ranked = ~cold & ~np.isnan(scores)
        thresholds[~ranked] = np.nan
        if self._running:
            thresholds[ranked] = _for_a_rate(self._running, scores[ranked], self._fewest)
        self._table["thresholds"][slots] = thresholds
        self._table["decisions"][slots] = np.where(scores > thresholds, 1, -1)

    def state(self) -> dict[str, Any]:
        return self._running.state() if self._running else {}

    def load(self, state: Mapping[str, Any]) -> None:
        if self._running:
            self._running.load(state)


def _for_a_rate(running: RunningQuantiles, scores: Floats, fewest: float) -> Floats:
    thresholds, done = np.empty(len(scores)), 0
    while done < len(scores):
        part = slice(done, done := done + running.room)
        thresholds[part] = running.cuts if running.count >= fewest else np.nan
        running.add(scores[part], scores[part, np.newaxis] > running.cuts)
    return thresholds
