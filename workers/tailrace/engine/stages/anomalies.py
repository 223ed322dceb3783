"""Raises alerts for the rows that pass an anomaly task's threshold, at most one in a span of event time.

The first such row raises one at once. Those that follow within the span are gathered into the next.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tailrace.engine.stages.stage import Observed, Played, Setting
from tailrace.records.blocks import NO_TIME
from tailrace.records.outputs import Notice


@dataclass(slots=True)
class _Gathered:
    """The anomalies since the last alert, and the one of them with the highest score."""

    count: int = 0
    id: str = ""
    score: float = -math.inf
    threshold: float = 0.0

    def notice(self) -> Notice:
        rows = "A row" if self.count == 1 else f"{self.count:,} rows since the last alert"
        highest = "Its score" if self.count == 1 else "The highest score"
        message = f"{rows} passed the threshold. {highest} is {self.score:.4g}, against {self.threshold:.4g}."
        return Notice("anomaly", message, asdict(self))


class AnomalyAlerts:
    def __init__(self, setting: Setting) -> None:
        assert setting.topology.anomalies
        self._table, self._pause_ms = setting.table, setting.topology.anomalies.pause_ms
        self._gathered, self._quiet_until_ms = _Gathered(), NO_TIME

    def observe(self, played: Played, observed: Observed) -> None:
        steps = played.steps
        slots, clocks_ms = steps.slots[steps.predicted], steps.clocks_ms[steps.predicted]
        flagged, done = np.flatnonzero(self._table["decisions"][slots] > 0), 0
        while self._gathered.count or done < len(flagged):
            row = int(np.searchsorted(clocks_ms, self._quiet_until_ms))
            row = row if self._gathered.count else max(row, int(flagged[done]))
            through = int(np.searchsorted(flagged, row, "right"))
            self._gather(slots[flagged[done:through]])
            if row == len(slots):
                return
            clock_ms = int(clocks_ms[row])
            step = steps.first + int(steps.predicted[row]) + 1
            observed.alerts.append(self._gathered.notice().at(step, clock_ms))
            self._gathered, self._quiet_until_ms, done = _Gathered(), clock_ms + self._pause_ms, through

    def _gather(self, slots: Any) -> None:
        table, gathered = self._table, self._gathered
        gathered.count += len(slots)
        if (
            len(slots)
            and table["served"][top := slots[table["served"][slots, 0].argmax()], 0] > gathered.score
        ):
            gathered.id, gathered.score = table["ids"][top], float(table["served"][top, 0])
            gathered.threshold = float(table["thresholds"][top])

    def state(self) -> dict[str, Any]:
        return {"gathered": asdict(self._gathered), "quiet_until_ms": self._quiet_until_ms}

    def load(self, state: Mapping[str, Any]) -> None:
        self._gathered, self._quiet_until_ms = _Gathered(**state["gathered"]), state["quiet_until_ms"]
