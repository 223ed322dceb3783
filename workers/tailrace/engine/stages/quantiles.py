"""Quantiles of the label around the served prediction, by locally weighted adaptive conformal inference.

A small forest learns how large a row's error tends to be. Errors divided by that are alike from row to
row, so their running quantiles give narrow intervals to easy rows and wide ones to hard rows.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.run import Steps
from tailrace.engine.stages.running_quantiles import RunningQuantiles
from tailrace.engine.stages.stage import Observed, Played, Setting
from tailrace.learners.per_segment import PerSegment
from tailrace.learners.tape import Tape
from tailrace.learners.trees import ForestRegressor
from tailrace.models.columns import INPUTS
from tailrace.records.documents import struct_of

WINDOW = 1_000
FEWEST_ERRORS = 20
"""Before so many labels, quantiles are null."""
LEAST_SCALE = 0.1
"""Of the segment's mean error. Rows that have been easy so far keep some room."""

_SCALE, _SEEN, _FROM = range(3)


class Errors:
    """What one segment's errors have been."""

    def __init__(self, levels: Sequence[float]) -> None:
        self.scaled = RunningQuantiles(levels, WINDOW)
        self.extremes = RunningQuantiles([0, 1], WINDOW)
        """Of the unscaled errors. A hard row's scale times an easy row's surprise could lie far beyond."""
        self._sum, self._count = 0.0, 0

    def mean_sizes(self, sizes: Floats, before: Ints) -> Floats:
        """Take further errors' sizes. Return the mean as it was after each count of them in `before`."""
        sums, counts = np.cumsum([self._sum, *sizes]), np.maximum(self._count + before, 1)
        self._sum, self._count = float(sums[-1]), self._count + len(sizes)
        means: Floats = sums[before] / counts
        return means

    def offsets(self, scales: Floats) -> Floats:
        """[row, level]: from a prediction to its quantile."""
        cuts = np.sort(self.scaled.cuts) * (1 if self.scaled.count >= FEWEST_ERRORS else np.nan)
        offsets: Floats = np.clip(scales[:, np.newaxis] * cuts, *self.extremes.cuts)
        return offsets

    def state(self) -> dict[str, Any]:
        sizes = (self._sum, self._count)
        return {"scaled": self.scaled.state(), "extremes": self.extremes.state(), "sizes": sizes}

    def load(self, state: Mapping[str, Any]) -> None:
        self.scaled.load(state["scaled"])
        self.extremes.load(state["extremes"])
        self._sum, self._count = state["sizes"]


class Quantiles:
    """Under `model_per`, each segment has its own forest and its own running quantiles."""

    def __init__(self, setting: Setting) -> None:
        topology, self._table = setting.topology, setting.table
        levels, per = topology.quantiles or [], topology.model_per
        self._document = struct_of(tuple(f"{level:g}" for level in levels))
        self._bounds = topology.bounds or (None, None)
        forest = ForestRegressor(n_models=4, max_size=0.5, seed=topology.seed)
        columns = [topology.features.categories.index(name) for name in per.fields] if per else []
        self._sizes = PerSegment(
            partial(forest.player, setting.layout), columns, per.max_models if per else 0
        )
        self._errors: dict[int, Errors] = defaultdict(partial(Errors, levels))
        self._from_step = -1
        self._table.shape("quantiles", np.float64, len(levels))
        self._table.shape("quantiles.made", np.float64, 3)

    def observe(self, played: Played, observed: Observed) -> None:
        table, steps = self._table, played.steps
        if self._from_step < 0 and len(steps.slots):
            self._from_step = steps.first
        new, made = steps.slots[steps.predicted], table["quantiles.made"]
        # A row from before a redeploy has no quantiles, or those of other levels.
        made[new, _FROM] = 1 + self._from_step
        is_ours = made[steps.slots[steps.learned], _FROM] == 1 + self._from_step
        table["quantiles"][steps.slots[steps.learned[~is_ours]]] = np.nan
        lessons, segments = steps.learned[is_ours], np.full(len(steps.slots), -1)
        order = np.union1d(steps.predicted, lessons)
        made[new, _SCALE], segments[order] = self._expected_sizes(steps, order, lessons)
        for segment in np.unique(segments[order]).tolist():
            own = (part[segments[part] == segment] for part in (steps.predicted, lessons))
            self._follow(self._errors[segment], steps, *own)
        observed.fields["quantiles"] = list(map(self._document, *table["quantiles"][new].T.tolist()))

    def _errors_of(self, steps: Steps, lessons: Ints) -> Floats:
        errors: Floats = steps.labels[lessons] - self._table["served"][steps.slots[lessons], 0]
        return errors

    def _expected_sizes(self, steps: Steps, order: Ints, lessons: Ints) -> tuple[Floats, Ints]:
        """Play the forests. Return the error to expect of each new row, and each step's segment."""
        sizes, labels = np.abs(self._errors_of(steps, lessons)), np.full(len(steps.slots), np.nan)
        labels[lessons] = sizes
        slots, rows = np.unique(steps.slots[order], return_inverse=True)
        votes = np.empty((len(slots), 1, 1))
        tape = Tape(rows, labels[order], *(self._table[column][slots] for column in INPUTS))
        self._sizes.play(tape, np.empty((len(slots), 0), np.float32), votes, 0)
        return np.maximum(votes[rows[np.isnan(tape.labels)], 0, 0], 0), self._sizes.numbered(tape)

    def _follow(self, errors: Errors, steps: Steps, predicted: Ints, lessons: Ints) -> None:
        made, new = self._table["quantiles.made"], steps.slots[predicted]
        sizes = np.abs(self._errors_of(steps, lessons))
        scales = made[new, _SCALE] + LEAST_SCALE * errors.mean_sizes(
            sizes, np.searchsorted(lessons, predicted)
        )
        # NaN until its forest has learned an error. Where all so far were zero, any scale will do.
        made[new, _SCALE] = np.where(scales == 0, 1, scales)
        lessons = lessons[made[steps.slots[lessons], _SCALE] > 0]
        made[new, _SEEN] = errors.scaled.count + np.searchsorted(lessons, predicted)
        while len(lessons):
            part, lessons = np.split(lessons, [errors.scaled.room])
            before, predicted = np.split(predicted, [np.searchsorted(predicted, part[-1])])
            self._answer(errors, steps.slots[before])
            self._learn(errors, steps, part)
        self._answer(errors, steps.slots[predicted])

    def _answer(self, errors: Errors, slots: Ints) -> None:
        table = self._table
        offsets = errors.offsets(table["quantiles.made"][slots, _SCALE])
        table["quantiles"][slots] = np.clip(table["served"][slots] + offsets, *self._bounds)

    def _learn(self, errors: Errors, steps: Steps, lessons: Ints) -> None:
        slots, labels = steps.slots[lessons], steps.labels[lessons, np.newaxis]
        made, quantiles = self._table["quantiles.made"][slots], self._table["quantiles"][slots]
        missed = np.where(errors.scaled.is_upper, labels > quantiles, labels < quantiles)
        delays = errors.scaled.count + np.arange(len(slots)) - made[:, _SEEN]
        # A row that was given no quantiles says nothing about their levels.
        delays[np.isnan(quantiles[:, 0])] = np.inf
        own = self._errors_of(steps, lessons)
        errors.scaled.add(own / made[:, _SCALE], missed, delays)
        errors.extremes.add(own, np.zeros((len(own), 2), np.bool_))

    def state(self) -> dict[str, Any]:
        return {
            "errors": [(segment, own.state()) for segment, own in sorted(self._errors.items())],
            "sizes": self._sizes.state(),
            "from_step": self._from_step,
        }

    def load(self, state: Mapping[str, Any]) -> None:
        for segment, own in state["errors"]:
            self._errors[segment].load(own)
        self._sizes.load(state["sizes"])
        self._from_step = state["from_step"]
