"""The exponentially weighted average as published (Cesa-Bianchi and Lugosi 2006): no fading, no scaling."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Ints, Singles, lean_kernel
from tailrace.learners.arrays import ArrayState
from tailrace.learners.settings import positive
from tailrace.learners.tape import Ensemble, Layout, Tape


class Record(NamedTuple):
    log_weights: Floats
    """[sub-model]: the largest is 0, so that they cannot all underflow."""


@lean_kernel
def _play(
    rows: Ints,
    labels: Floats,
    votes: Floats,
    served: Floats,
    weights: Floats,
    logs: Floats,
    shares: Floats,
    classify: bool,
    rate: float,
) -> None:
    n_sub_models, width = len(logs), votes.shape[2]
    for step in range(len(rows)):
        row, label, leader = rows[step], labels[step], n_sub_models
        for sub_model in range(n_sub_models):
            if not math.isnan(votes[row, sub_model, 0]) and (
                leader == n_sub_models or logs[sub_model] > logs[leader]
            ):
                leader = sub_model
        total = 0.0
        for sub_model in range(n_sub_models):
            shares[sub_model] = (
                0.0 if math.isnan(votes[row, sub_model, 0]) else math.exp(logs[sub_model] - logs[leader])
            )
            total += shares[sub_model]
        if math.isnan(label):
            for k in range(width):
                served[row, k] = votes[row, leader, k] if leader == n_sub_models else 0.0
            for sub_model in range(n_sub_models):
                weights[row, sub_model] = shares[sub_model] / max(total, 1.0)
                if shares[sub_model] > 0:
                    for k in range(width):
                        served[row, k] += weights[row, sub_model] * votes[row, sub_model, k]
            continue

        # A sub-model that abstains is charged the others' mean loss, and so neither gains nor loses.
        mean_loss, highest = 0.0, -math.inf
        for sub_model in range(n_sub_models):
            if not math.isnan(votes[row, sub_model, 0]):
                loss = 0.0
                for k in range(width):
                    loss += (votes[row, sub_model, k] - (1.0 * (k == label) if classify else label)) ** 2
                mean_loss += shares[sub_model] / total * loss
                logs[sub_model] -= rate * loss
        for sub_model in range(n_sub_models):
            if math.isnan(votes[row, sub_model, 0]):
                logs[sub_model] -= rate * mean_loss
            highest = max(highest, logs[sub_model])
        for sub_model in range(n_sub_models):
            logs[sub_model] -= highest


class Exponential(ArrayState[Record], Ensemble, kind="exponential_weights"):
    """A sub-model's weight is exp(-`rate` times the sum of its squared errors)."""

    def __init__(
        self, layout: Layout, sub_models: tuple[str, ...], naive: tuple[str, ...] = (), rate: float = 0.5
    ) -> None:
        self.memory = Record(np.zeros(len(sub_models)))
        shares = np.empty(len(sub_models))
        self._settings = (shares, layout.task != "regression", positive("rate", rate, 1e18))

    def play(self, tape: Tape, notes: Singles, votes: Floats, served: Floats, weights: Floats) -> None:
        _play(tape.rows, tape.labels, votes, served, weights, self.memory.log_weights, *self._settings)
