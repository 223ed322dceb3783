"""Fading exponential weights (Cesa-Bianchi and Lugosi 2006), for classes and numbers.

A voice's *regret* is its faded loss beyond that of the leader, on the rows that both answered. Regret is
measured in the leader's mean loss, so the labels' scale changes nothing. The leader's weight is 1 before
the weights are normalised, so they cannot all underflow.
"""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Singles
from tailrace.learners.arrays import ArrayState
from tailrace.learners.numerics import lean_kernel
from tailrace.learners.tape import Layout, Tape


class Standings(NamedTuple):
    regrets: Floats
    """[voice]"""
    leader: Floats
    """[2]: the leaders' faded loss, and the faded count of rows."""


@lean_kernel
def _loss(vote: Floats, label: float, classify: bool) -> float:
    """Return the Brier score for classes, and the absolute error for numbers."""
    if not classify:
        return float(abs(vote[0] - label))
    loss = 0.0
    for k in range(len(vote)):
        loss += (vote[k] - (k == label)) ** 2
    return loss


@lean_kernel
def _find_leader(votes: Floats, regrets: Floats) -> tuple[int, int]:
    """Return the voice of least regret among those that answered, and how many did."""
    leader, answered = -1, 0
    for voice in range(len(regrets)):
        if not math.isnan(votes[voice, 0]):
            answered += 1
            if leader < 0 or regrets[voice] < regrets[leader]:
                leader = voice
    return leader, answered


@lean_kernel
def _play(
    tape: Tape,
    votes: Floats,
    served: Floats,
    weights: Floats,
    standings: Standings,
    classify: bool,
    rate: float,
    fade: float,
) -> None:
    regrets = standings.regrets
    n_voices = len(regrets)
    for step in range(len(tape.rows)):
        row, label = tape.rows[step], tape.labels[step]
        leader, answered = _find_leader(votes[row], regrets)
        if not math.isnan(label):
            if answered > 1:
                reference = _loss(votes[row, leader], label, classify)
                standings.leader[0] = fade * standings.leader[0] + reference
                standings.leader[1] = fade * standings.leader[1] + 1
                for voice in range(n_voices):
                    if not math.isnan(votes[row, voice, 0]):
                        loss = _loss(votes[row, voice], label, classify)
                        regrets[voice] = fade * regrets[voice] + loss - reference
            continue

        total = 0.0
        for voice in range(n_voices):
            weight = 0.0
            if not math.isnan(votes[row, voice, 0]):
                behind = (regrets[voice] - regrets[leader]) * rate * standings.leader[1]
                weight = math.exp(-behind / standings.leader[0]) if behind > 0 else 1.0
            weights[row, voice] = weight
            total += weight
        if answered:
            for voice in range(n_voices):
                weights[row, voice] /= total
        for k in range(served.shape[1]):
            if answered <= 1:
                served[row, k] = votes[row, leader if answered else n_voices, k]
                continue
            mean = 0.0
            for voice in range(n_voices):
                if weights[row, voice] > 0:
                    mean += weights[row, voice] * votes[row, voice, k]
            served[row, k] = mean


class Weighted(ArrayState[Standings]):
    """Serves a weighted mean of the votes. All weights are 0 when the baseline is served.

    `rate` is how sharply weight follows loss, and `memory` how many labels a loss counts for.
    """

    note_width = 0

    def __init__(
        self,
        layout: Layout,
        voices: tuple[str, ...],
        naive: tuple[str, ...] = (),
        rate: float = 0.05,
        memory: int = 500,
    ) -> None:
        self.memory = Standings(np.zeros(len(voices)), np.zeros(2))
        self._settings = (layout.task != "regression", float(rate), 1 - 1 / memory)

    def widen(self, width: int) -> None:
        """Nothing is kept by class."""

    def play(self, tape: Tape, notes: Singles, votes: Floats, served: Floats, weights: Floats) -> None:
        _play(tape, votes, served, weights, self.memory, *self._settings)
