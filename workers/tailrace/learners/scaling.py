"""Standardises numbers by the rows that have been learned, whatever their scale, outliers or drift."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Singles, helper, lean_kernel
from tailrace.learners.arrays import ArrayState

MEMORY = 5000
"""Values that the mean and variance rest on, once there are as many."""
WIDEST_OUTPUT = 6.0
"""In standard deviations."""
WIDEST_UPDATE = 20.0
"""In standard deviations. One wild value then leaves the scale alone, while a lasting jump soon moves it."""
WIDEST_LABEL = 50.0
"""In standard deviations."""
REVIEW_EVERY = 250
SHRUNK = 1e-3
"""A column starts afresh if its values between two reviews span less than this share of its deviation."""


class Moments(NamedTuple):
    """Each is [column]."""

    seen: Floats
    mean: Floats
    variance: Floats
    inverse_deviation: Floats
    lowest: Floats
    highest: Floats
    since_review: Floats


@helper
def observe_value(moments: Moments, column: int, value: float) -> None:
    if moments.since_review[column] == REVIEW_EVERY:
        span = moments.highest[column] - moments.lowest[column]
        if 0 < span * moments.inverse_deviation[column] < SHRUNK:
            moments.seen[column] = 10
            moments.mean[column] = moments.lowest[column] + span / 2
            moments.variance[column] = (span / 4) ** 2
            moments.inverse_deviation[column] = 4 / span
        moments.since_review[column] = 0
    if moments.since_review[column] == 0:
        moments.lowest[column] = moments.highest[column] = value
    moments.lowest[column] = min(moments.lowest[column], value)
    moments.highest[column] = max(moments.highest[column], value)
    moments.since_review[column] += 1

    gap = value - moments.mean[column]
    if abs(gap) * moments.inverse_deviation[column] > WIDEST_UPDATE:
        gap = math.copysign(WIDEST_UPDATE / moments.inverse_deviation[column], gap)
    moments.seen[column] = min(moments.seen[column] + 1, MEMORY)
    share = 1 / moments.seen[column]
    moments.mean[column] += share * gap
    variance = (1 - share) * (moments.variance[column] + share * gap * gap)
    moments.variance[column] = variance
    moments.inverse_deviation[column] = 1 / math.sqrt(variance) if variance > 1e-200 else 0.0


@lean_kernel
def _play(labels: Floats, values: Floats, scaled: Singles, moments: Moments) -> None:
    for step in range(len(labels)):
        if not math.isnan(labels[step]):
            for column in range(values.shape[1]):
                if not math.isnan(values[step, column]):
                    observe_value(moments, column, values[step, column])
        for column in range(values.shape[1]):
            score = (values[step, column] - moments.mean[column]) * moments.inverse_deviation[column]
            scaled[step, column] = (
                0.0 if math.isnan(score) else max(-WIDEST_OUTPUT, min(score, WIDEST_OUTPUT))
            )


class Scaler(ArrayState[Moments], kind="scaler"):
    def __init__(self, n_columns: int) -> None:
        self.memory = Moments(*(np.zeros(n_columns) for _ in Moments._fields))

    def play(self, labels: Floats, values: Floats) -> Singles:
        """Return each step's standard scores, with 0 for a missing value."""
        scaled = np.empty(values.shape, np.float32)
        _play(labels, values, scaled, self.memory)
        return scaled


class Spread(NamedTuple):
    seen: Floats
    """[1], like the rest."""
    mean: Floats
    variance: Floats
    previous: Floats


@lean_kernel
def _tame(labels: Floats, spread: Spread) -> None:
    for step in range(len(labels)):
        label, mean = labels[step], spread.mean[0]
        if math.isnan(label):
            continue
        gap = label - mean
        reach = WIDEST_LABEL * math.sqrt(spread.variance[0]) + 2 * abs(spread.previous[0] - mean)
        if spread.seen[0] >= 10 and 0 < reach < abs(gap):
            gap = math.copysign(reach, gap)
            labels[step] = mean + gap
        spread.previous[0] = label
        spread.seen[0] = min(spread.seen[0] + 1, MEMORY)
        share = 1 / spread.seen[0]
        spread.mean[0] += share * gap
        spread.variance[0] = (1 - share) * (spread.variance[0] + share * gap * gap)


class SpikeFilter(ArrayState[Spread], kind="spike_filter"):
    """Shortens a lone wild label, which would spoil every mean for long. A second in a row is believed."""

    def __init__(self) -> None:
        self.memory = Spread(*(np.zeros(1) for _ in Spread._fields))

    def play(self, labels: Floats) -> Floats:
        tamed = labels.copy()
        _tame(tamed, self.memory)
        return tamed
