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
    """[voice]: the largest is 0, so that they cannot all underflow."""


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
    n_voices, width = len(logs), votes.shape[2]
    for step in range(len(rows)):
        row, label, leader = rows[step], labels[step], n_voices
        for voice in range(n_voices):
            if not math.isnan(votes[row, voice, 0]) and (leader == n_voices or logs[voice] > logs[leader]):
                leader = voice
        total = 0.0
        for voice in range(n_voices):
            shares[voice] = 0.0 if math.isnan(votes[row, voice, 0]) else math.exp(logs[voice] - logs[leader])
            total += shares[voice]
        if math.isnan(label):
            for k in range(width):
                served[row, k] = votes[row, leader, k] if leader == n_voices else 0.0
            for voice in range(n_voices):
                weights[row, voice] = shares[voice] / max(total, 1.0)
                if shares[voice] > 0:
                    for k in range(width):
                        served[row, k] += weights[row, voice] * votes[row, voice, k]
            continue

        # A voice that abstains is charged the others' mean loss, and so neither gains nor loses.
        mean_loss, highest = 0.0, -math.inf
        for voice in range(n_voices):
            if not math.isnan(votes[row, voice, 0]):
                loss = 0.0
                for k in range(width):
                    loss += (votes[row, voice, k] - (1.0 * (k == label) if classify else label)) ** 2
                mean_loss += shares[voice] / total * loss
                logs[voice] -= rate * loss
        for voice in range(n_voices):
            if math.isnan(votes[row, voice, 0]):
                logs[voice] -= rate * mean_loss
            highest = max(highest, logs[voice])
        for voice in range(n_voices):
            logs[voice] -= highest


class Exponential(ArrayState[Record], Ensemble, kind="exponential_weights"):
    """A voice's weight is exp(-`rate` times the sum of its squared errors)."""

    def __init__(
        self, layout: Layout, voices: tuple[str, ...], naive: tuple[str, ...] = (), rate: float = 0.5
    ) -> None:
        self.memory = Record(np.zeros(len(voices)))
        self._settings = (np.empty(len(voices)), layout.task != "regression", positive("rate", rate, 1e18))

    def play(self, tape: Tape, notes: Singles, votes: Floats, served: Floats, weights: Floats) -> None:
        _play(tape.rows, tape.labels, votes, served, weights, self.memory.log_weights, *self._settings)
