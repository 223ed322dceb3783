"""Learners that ignore the features. A model is worth its cost only if it beats them."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Singles
from tailrace.learners.arrays import ArrayState, padded
from tailrace.learners.base import CompiledClassifier, CompiledEstimator, CompiledRegressor
from tailrace.learners.numerics import lean_kernel
from tailrace.learners.tape import Layout, Player, Tape


class Average(NamedTuple):
    value: Floats
    """[width]: the mean label, or each class's share."""
    seen: Floats
    """[1]"""


@lean_kernel
def _play(tape: Tape, votes: Floats, voice: int, average: Average, classify: bool, rate: float) -> None:
    value = average.value
    for step in range(len(tape.rows)):
        label = tape.labels[step]
        if math.isnan(label):
            for k in range(len(value)):
                votes[tape.rows[step], voice, k] = value[k] if average.seen[0] else math.nan
            continue
        average.seen[0] += 1
        share = max(rate, 1 / average.seen[0])
        for k in range(len(value)):
            target = (1.0 if k == label else 0.0) if classify else label
            value[k] = target if share == 1 else value[k] + share * (target - value[k])


class AveragePlayer(ArrayState[Average]):
    """Answers with a fading mean of the labels, in which the latest has a share of at least `rate`."""

    voices = naive_voices = ("",)
    note_width = 0

    def __init__(self, layout: Layout, rate: float) -> None:
        self.memory = Average(np.zeros(layout.first_width), np.zeros(1))
        self._classify = layout.task != "regression"
        self._rate = rate

    def widen(self, width: int) -> None:
        self.memory = self.memory._replace(value=padded(self.memory.value, 0, width))

    def play(self, tape: Tape, notes: Singles, votes: Floats, first: int) -> None:
        _play(tape, votes, first, self.memory, self._classify, self._rate)


class _LastLabel(CompiledEstimator):
    def player(self, layout: Layout) -> Player:
        return AveragePlayer(layout, rate=1.0)


class LastLabelClassifier(_LastLabel, CompiledClassifier):
    """Predicts the class that it learned last."""


class LastLabelRegressor(_LastLabel, CompiledRegressor):
    """Predicts the number that it learned last.

    >>> model = LastLabelRegressor()
    >>> model.learn_one({"hour": 9}, 41.5)
    >>> model.predict_one({"hour": 10})
    41.5
    """
