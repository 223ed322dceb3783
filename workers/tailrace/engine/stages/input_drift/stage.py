"""Watches a partition's inputs and predictions for changes, with no need of labels.

Its alerts depend only on the order of the rows and on their clock, not on how they were batched.
"""

from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.stages.input_drift.bands import CHECK, GAPS, VALUES, empty_bands, judge, recurring
from tailrace.engine.stages.input_drift.samples import SAMPLE_ROWS, Inputs, fill, new_progress
from tailrace.records.outputs import Alert, Notice
from tailrace.topology import Topology
from tailrace.topology.features import Features

__all__ = ["Inputs", "Watch"]

SEASONS = 4
FEWEST_WINDOWS_PER_SEASON = 24
FIELDS_NAMED = 10
ELEMENTS_WATCHED = 8

_ARRAYS = ("_progress", "_sample", "_usual", "_season", "_past", "_checks", "_missing")
_SCALARS = ("windows", "_season_windows", "_season_start_ms", "_seasons")


class Watch:
    """Its columns are the fields, and then the prediction."""

    def __init__(self, topology: Topology) -> None:
        self._settings, self._multiclass = topology.watch, topology.task == "multiclass"
        self.fields, self._numbers, owners = _watched_columns(topology.features)
        columns = len(self.fields) + 1
        self._watched = np.ones((columns, 2), dtype=np.bool_)
        self._watched[:-1, VALUES] = np.isin(owners, self._settings.ignore, invert=True)
        self._watched[-1, GAPS] = False

        self._progress, self._sample = new_progress(), np.zeros((SAMPLE_ROWS, columns))
        self._usual, self._season = empty_bands(columns), empty_bands(columns)
        self._past = empty_bands(SEASONS, columns)
        self._checks, self._missing = np.zeros((columns, 2), CHECK), np.zeros(columns)
        self.windows = self._season_windows = self._season_start_ms = self._seasons = 0

    @property
    def input_drift(self) -> Floats:
        """This and the next two are of the last whole window."""
        scores: Floats = self._checks["score"][:-1, VALUES]
        return scores

    @property
    def prediction_drift(self) -> float:
        return float(self._checks["score"][-1, VALUES])

    @property
    def missing(self) -> Floats:
        return self._missing[:-1]

    @property
    def holding(self) -> dict[str, int]:
        """By kind of alert: for how many columns it still holds."""
        return {kind: len(columns) for kind, columns in self._columns("holds").items()}

    def _columns(self, flag: str) -> dict[str, Ints]:
        flags = self._checks[flag]
        return {
            "input_drift": np.flatnonzero(flags[:-1, VALUES]),
            "values_missing": np.flatnonzero(flags[:-1, GAPS]),
            "prediction_drift": np.flatnonzero(flags[-1:, VALUES]),
        }

    def compile(self) -> None:
        nothing, values = np.empty(0, np.int64), np.empty((0, 0))
        inputs = Inputs(values, np.empty((0, 0), np.int32), values, nothing, np.empty(0, np.bool_))
        self.update(inputs, nothing, nothing)
        self._judge(values)

    def update(self, inputs: Inputs, steps: Ints, clocks_ms: Ints) -> list[Alert]:
        """`steps` and `clocks_ms` are those of the rows' predictions."""
        alerts, row, arrays = [], -1, tuple(inputs)
        window = (self._numbers, self._multiclass, self._settings.window_ms, self._progress, self._sample)
        while (row := fill(arrays, clocks_ms, row + 1, *window)) >= 0:
            ordered, clock_ms = self._sample.T.copy(), int(clocks_ms[row])
            ordered.sort()
            if self._judge(ordered):
                alerts += [notice.at(int(steps[row]) + 1, clock_ms) for notice in self._notices()]
            self._count_window(clock_ms)
        return alerts

    def _judge(self, ordered: Floats) -> bool:
        bands = (self._usual, self._season, not self._seasons)
        return judge(ordered, *bands, self._settings.threshold, self._watched, self._checks, self._missing)

    def _count_window(self, clock_ms: int) -> None:
        if not self.windows:
            self._season_start_ms = clock_ms
        self.windows += 1
        self._season_windows += 1
        if (
            self._season_windows >= FEWEST_WINDOWS_PER_SEASON
            and clock_ms - self._season_start_ms >= self._settings.season_ms
        ):
            self._past[self._seasons % SEASONS] = self._season
            self._usual, self._season = recurring(self._past), empty_bands(len(self._season))
            self._seasons, self._season_windows, self._season_start_ms = self._seasons + 1, 0, clock_ms

    def _notices(self) -> list[Notice]:
        """One of each kind at most, however many fields have moved. None quotes a value."""
        raised, notices = self._columns("raised"), []
        for kind, shares, words in (
            ("input_drift", self.input_drift, "Values have moved beyond the usual in"),
            ("values_missing", self.missing, "Values are missing more often than usual in"),
        ):
            if count := len(raised[kind]):
                worst = raised[kind][np.argsort(-shares[raised[kind]], kind="stable")[:FIELDS_NAMED]]
                named = {self.fields[j]: round(float(shares[j]), 3) for j in worst}
                listed = ", ".join(f"{name} ({share:.0%} of rows)" for name, share in named.items())
                more = f", and {count - len(named)} more fields" if count > len(named) else ""
                notices.append(Notice(kind, f"{words} {listed}{more}.", {"fields": named, "count": count}))
        if len(raised["prediction_drift"]):
            message = f"Predictions have moved beyond the usual ({self.prediction_drift:.0%} of rows)."
            notices.append(Notice("prediction_drift", message, {"share": round(self.prediction_drift, 3)}))
        return notices

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_ARRAYS, *_SCALARS)}

    def load(self, state: dict[str, Any]) -> None:
        for name in (*_ARRAYS, *_SCALARS):
            setattr(self, name, state[name])


def _watched_columns(features: Features) -> tuple[list[str], Ints, list[str]]:
    """Their names, the places of the numbers among them, and each one's field. A vector is sampled."""
    owners = {name: name for name in features.fields}
    for name, vector in features.of_type("vector").items():
        # Steps of the golden ratio fall evenly whatever the shape, and not down one edge of an image.
        shares = (0.5 + 0.618034 * np.arange(ELEMENTS_WATCHED)) % 1
        chosen = range(vector.size) if vector.size <= ELEMENTS_WATCHED else (shares * vector.size).astype(int)
        owners |= {f"{name}[{n}]": name for n in chosen}
    numbers = {name: j for j, name in enumerate(features.numbers) if name in owners}
    names = [*numbers, *features.categories]
    return names, np.array(list(numbers.values()), np.int64), [owners[name] for name in names]
