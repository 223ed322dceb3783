"""What a leaf answers: a blend of its mean label and a linear model, by their recent losses.

Both forget, so a leaf keeps adapting when its tree cannot grow. Both are handed down at a split,
so a split costs no accuracy while the children are young.
"""

import math

import numpy as np

from tailrace.compiled import helper
from tailrace.learners.numerics import softmax
from tailrace.learners.trees.arrays import BINARY, MULTICLASS, REGRESSION, Row, Settings, Trees

MEMORY = 200.0
"""The most weight that the past has in a leaf's mean."""
LOSS_RATE = 0.03
LEAST_STEP = 0.1


@helper
def answer(settings: Settings, trees: Trees, tree: int, leaf: int, row: Row) -> None:
    """Fill `row.linear` and `row.answer`."""
    n_outputs, n_inputs = row.inputs.shape
    for output in range(n_outputs):
        score = 0.0
        for i in range(n_inputs):
            score += trees.slopes[tree, leaf, output, i] * row.inputs[output, i]
        row.linear[output] = score
    if settings.task == BINARY:
        row.linear[0] = 1 / (1 + math.exp(-row.linear[0]))
    elif settings.task == MULTICLASS:
        softmax(row.linear)

    record = trees.leaves[tree, leaf]
    trust = 1 / (1 + ((record["linear_loss"] + 1e-300) / (record["mean_loss"] + 1e-300)) ** 4)
    for output in range(n_outputs):
        mean = trees.means[tree, leaf, output]
        row.answer[output] = mean + trust * (row.linear[output] - mean)


@helper
def fit(settings: Settings, trees: Trees, tree: int, leaf: int, row: Row, weight: float, pace: float) -> None:
    """Move the leaf's models toward the label. `answer` must have run on this row and leaf."""
    n_outputs, n_inputs = row.inputs.shape
    record = trees.leaves[tree, leaf]
    if record["support"] == 0 and settings.task == REGRESSION:
        # Start at the first label: from 0, labels near a billion would swamp the slopes.
        trees.means[tree, leaf, 0] = trees.slopes[tree, leaf, 0, 0] = row.linear[0] = row.target[0]
    record["support"] = min(record["support"] + weight, MEMORY)
    rate = weight / record["support"]

    # The intercept takes a double step, to follow a shifting level, so it counts twice in the energy.
    energy = row.energy[0] + 1
    step = weight * pace * (LEAST_STEP + 1 / np.sqrt(record["support"]))
    # For a number, a step of 1 / energy lands on the label, and a longer one overshoots.
    step = min(step, 1.0) / energy if settings.task == REGRESSION else step / np.sqrt(energy)

    mean_loss = linear_loss = 0.0
    for output in range(n_outputs):
        mean_error = row.target[output] - trees.means[tree, leaf, output]
        linear_error = row.target[output] - row.linear[output]
        mean_loss += mean_error * mean_error
        linear_loss += linear_error * linear_error
        trees.means[tree, leaf, output] += rate * mean_error
        for i in range(n_inputs):
            trees.slopes[tree, leaf, output, i] += step * linear_error * row.inputs[output, i]
        trees.slopes[tree, leaf, output, 0] += step * linear_error
    record["mean_loss"] += LOSS_RATE * (mean_loss - record["mean_loss"])
    record["linear_loss"] += LOSS_RATE * (linear_loss - record["linear_loss"])
