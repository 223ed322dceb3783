"""A linear model that takes second-order steps: recursive least squares, with forgetting.

It needs far fewer labels than gradient steps do, and does not mind correlated columns. Covariance is kept
only within blocks of columns, so the cost of a wide row grows with its width and not with the square.
"""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, helper, lean_kernel
from tailrace.learners.arrays import ArrayState, padded
from tailrace.learners.numerics import softmax
from tailrace.learners.steps import StepModel, Steps
from tailrace.learners.tape import Layout

BLOCK = 64
HUBER = 0.5
"""In mean errors. Past this a number's error counts by its size, and not by its square."""


class Fit(NamedTuple):
    """Column 0 is the intercept."""

    weights: Floats
    """[output, column]"""
    covariance: Floats
    """[column, column of its block]"""
    progress: Floats
    """[2]: labels learned, and the faded mean size of the error."""


@helper
def _downdate(covariance: Floats, gain: Floats, start: int, stop: int, growth: float) -> None:
    """Subtract the gain's outer product from one block, and scale it. It stays exactly symmetric."""
    block = gain[start:stop]
    for column in range(start, stop):
        line, own = covariance[column], gain[column]
        for other in range(len(block)):
            line[other] = (line[other] - own * block[other]) * growth


@helper
def _update(fit: Fit, row: Floats, errors: Floats, curvature: float, fade: float, gain: Floats) -> None:
    n_columns = len(row)
    gain[:] = 0.0
    for column in range(n_columns):
        start = column - column % BLOCK
        block, line, value = gain[start : start + BLOCK], fit.covariance[column], row[column]
        for other in range(len(block)):
            block[other] += line[other] * value
    leverage = 0.0
    for column in range(n_columns):
        leverage += gain[column] * row[column]

    damping = 1 / (1 + curvature * leverage)
    for k in range(len(errors)):
        change = errors[k] * damping
        for column in range(n_columns):
            fit.weights[k, column] += change * gain[column]
    root = math.sqrt(curvature * damping)
    for column in range(n_columns):
        gain[column] *= root
    for start in range(0, n_columns, BLOCK):
        _downdate(fit.covariance, gain, start, min(start + BLOCK, n_columns), 1 / fade)


@helper
def _restore_prior(fit: Fit, forgotten: float, gain: Floats) -> None:
    """Give one column of each block, in turn, the ridge penalty that it has forgotten since its last turn.

    Otherwise the covariance of a constant column grows without limit.
    """
    for start in range(0, len(gain), BLOCK):
        size = min(BLOCK, len(gain) - start)
        turn = int(fit.progress[0]) % size
        line = fit.covariance[start + turn]
        pull = size * forgotten / (1 + size * forgotten * line[turn])
        for k in range(len(fit.weights)):
            change = pull * fit.weights[k, start + turn]
            for other in range(size):
                fit.weights[k, start + other] -= change * line[other]
        root = math.sqrt(pull)
        for other in range(size):
            gain[start + other] = root * line[other]
        _downdate(fit.covariance, gain, start, start + size, 1.0)


@lean_kernel
def _play(
    steps: Steps,
    answers: Floats,
    fit: Fit,
    classify: bool,
    fade: float,
    ridge: float,
    row: Floats,
    gain: Floats,
    errors: Floats,
) -> None:
    progress = fit.progress
    row[0] = 1.0
    for step in range(len(steps.labels)):
        label, answer = steps.labels[step], answers[step]
        for column in range(1, len(row)):
            row[column] = steps.scaled[step, column - 1]
        for k in range(len(answer)):
            score = 0.0
            for column in range(len(row)):
                score += fit.weights[k, column] * row[column]
            answer[k] = score
        if classify:
            softmax(answer)
        if math.isnan(label):
            continue

        progress[0] += 1
        if classify:
            # All classes share one covariance. The squared error stands in for their curvature.
            square = 0.0
            for k in range(len(answer)):
                errors[k] = (k == label) - answer[k]
                square += errors[k] ** 2
            curvature = 0.03 + 0.7 * square / max(len(answer) - 1, 1)
        else:
            size = abs(label - answer[0])
            counted = min(size, 10 * progress[1]) if progress[1] > 0 else size
            progress[1] += (counted - progress[1]) / min(progress[0], 100)
            curvature = min(1.0, HUBER * progress[1] / size) if size > 0 else 1.0
            errors[0] = curvature * (label - answer[0])
        _update(fit, row, errors, curvature, fade, gain)
        _restore_prior(fit, ridge * (1 - fade), gain)


class Newton(ArrayState[Fit], StepModel, kind="newton"):
    """It also answers at a learning step, before it learns, so that other models can fit what it misses.

    It ignores categories, and starts from answers of 0 or even odds.
    """

    def __init__(self, layout: Layout, memory: int, ridge: float = 1.0) -> None:
        columns = np.arange(layout.n_numbers + 1)
        covariance = np.zeros((len(columns), min(len(columns), BLOCK)))
        covariance[columns, columns % BLOCK] = 1 / ridge
        self.memory = Fit(np.zeros((layout.first_width, len(columns))), covariance, np.zeros(2))
        self._settings = (layout.task != "regression", 1 - 1 / memory, ridge)

    def widen(self, width: int) -> None:
        self.memory = self.memory._replace(weights=padded(self.memory.weights, 0, width))

    def play(self, steps: Steps) -> Floats:
        width, n_columns = self.memory.weights.shape
        answers = np.empty((len(steps.labels), width))
        scratch = (np.empty(n_columns), np.empty(n_columns), np.empty(width))
        _play(steps, answers, self.memory, *self._settings, *scratch)
        return answers
