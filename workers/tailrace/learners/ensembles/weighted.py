"""Fading exponential weights (Cesa-Bianchi and Lugosi 2006), for classes and numbers.

A voice's *regret* is its faded loss beyond that of the leader, on the rows that both answered. Regret is
counted in *rows*, that is in the leader's mean loss, so the labels' scale changes nothing. Weights are
worked out from regrets afresh for each row, with the leader's at 1, so they cannot all underflow.

Two things keep a short stream from paying for models that have not yet learned. Weights follow regret more
sharply at first. And if there are naive voices, the others start some rows behind them.

When labels are late on a time series, a whole run of rows shares one error, and luck looks like skill. The
leader's errors show how long such runs are, and both the memory and the handicap *stretch* to match.
"""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Singles, helper, lean_kernel
from tailrace.learners.arrays import ArrayState
from tailrace.learners.settings import positive, whole
from tailrace.learners.tape import Layout, Tape

HANDICAP_ROWS = 8.0
EARLY_RATE = 25.0
"""Divided by the faded count of labels, it is added to the rate."""
LARGEST_LOSS_ROWS = 100.0
"""No row counts for more, so one wild label is soon forgotten. A number this far from the leader's is wild
too, and gets no weight on its row."""
NEGLIGIBLE = 14.0
"""A weight below exp(-14) of the leader's is 0."""

STRETCH_A_RUN_ROW = 0.2
LONGEST_STRETCH = 200.0

LOSS, COUNT, ERROR_SIZE, ERROR_CHANGE, LAST_ERROR = range(5)


class Standings(NamedTuple):
    regrets: Floats
    """[voice]"""
    handicaps: Floats
    """[voice]: in rows. They fade like regrets."""
    leaders: Floats
    """Faded sums over the leaders' rows, from LOSS to ERROR_CHANGE, and then their LAST_ERROR."""


@helper
def _loss(vote: Floats, label: float, classify: bool) -> float:
    """Return the Brier score for classes, and the absolute error for numbers."""
    if not classify:
        return float(abs(vote[0] - label))
    loss = 0.0
    for k in range(len(vote)):
        loss += (vote[k] - (k == label)) ** 2
    return loss


@helper
def _stretch(leaders: Floats) -> float:
    if leaders[ERROR_CHANGE] == 0:
        return 1.0
    # This is 1 for independent errors, and n for errors that are sums over a moving run of n rows.
    run_rows = 2 * (leaders[ERROR_SIZE] / leaders[ERROR_CHANGE]) ** 2
    return float(max(1.0, min(STRETCH_A_RUN_ROW * run_rows, LONGEST_STRETCH)))


@helper
def _standing(standings: Standings, voice: int, row_loss: float, stretch: float) -> float:
    # Until the leader has erred, any regret is decisive, and handicaps settle the ties.
    return float(standings.regrets[voice] / max(row_loss, 1e-200) + stretch * standings.handicaps[voice])


@helper
def _learn(
    votes: Floats, label: float, standings: Standings, leader: int, classify: bool, fade: float
) -> None:
    leaders = standings.leaders
    largest = LARGEST_LOSS_ROWS * leaders[LOSS] / leaders[COUNT] if leaders[LOSS] > 0 else math.inf
    reference = _loss(votes[leader], label, classify)
    leaders[LOSS] = fade * leaders[LOSS] + min(reference, largest)
    leaders[COUNT] = fade * leaders[COUNT] + 1
    error = max(-largest, min((label == 0 if classify else label) - votes[leader, 0], largest))
    leaders[ERROR_SIZE] = fade * leaders[ERROR_SIZE] + abs(error)
    leaders[ERROR_CHANGE] = fade * leaders[ERROR_CHANGE] + abs(error - leaders[LAST_ERROR])
    leaders[LAST_ERROR] = error
    for voice in range(len(standings.regrets)):
        if not math.isnan(votes[voice, 0]):
            excess = max(-largest, min(_loss(votes[voice], label, classify) - reference, largest))
            standings.regrets[voice] = fade * standings.regrets[voice] + excess
            standings.handicaps[voice] *= fade


@lean_kernel
def _play(
    tape: Tape,
    votes: Floats,
    served: Floats,
    weights: Floats,
    standings: Standings,
    classify: bool,
    rate: float,
    memory: int,
) -> None:
    n_voices, leaders = len(standings.regrets), standings.leaders
    for step in range(len(tape.rows)):
        row, label = tape.rows[step], tape.labels[step]
        row_loss, stretch = leaders[LOSS] / max(leaders[COUNT], 1.0), _stretch(leaders)
        leader, lead, answered = n_voices, math.inf, 0
        for voice in range(n_voices):
            if not math.isnan(votes[row, voice, 0]):
                answered += 1
                standing = _standing(standings, voice, row_loss, stretch)
                if standing < lead or answered == 1:
                    leader, lead = voice, standing

        if not math.isnan(label):
            if answered > 1:
                _learn(votes[row], label, standings, leader, classify, 1 - 1 / (memory * stretch))
            continue

        sharpness, total = rate / stretch + EARLY_RATE / (stretch + leaders[COUNT]), 0.0
        for voice in range(n_voices):
            behind = sharpness * (_standing(standings, voice, row_loss, stretch) - lead)
            counts = behind < NEGLIGIBLE and not math.isnan(votes[row, voice, 0])
            if not classify and row_loss > 0:
                counts &= abs(votes[row, voice, 0] - votes[row, leader, 0]) <= LARGEST_LOSS_ROWS * row_loss
            weights[row, voice] = 1.0 if voice == leader else math.exp(-behind) if counts else 0.0
            total += weights[row, voice]
        # Adding to the leader's vote, in place of 0, serves a lone or unanimous vote bit for bit.
        for k in range(served.shape[1]):
            served[row, k] = votes[row, leader, k]
        for voice in range(n_voices):
            if weights[row, voice] > 0:
                weights[row, voice] /= total
                if voice != leader:
                    for k in range(served.shape[1]):
                        served[row, k] += weights[row, voice] * (votes[row, voice, k] - votes[row, leader, k])


class Weighted(ArrayState[Standings]):
    """Serves a weighted mean of the votes. The weights sum to 1, or are all 0 when the baseline is served.

    `rate` is how sharply weight follows regret, and `memory` how many labels a loss counts for.
    """

    note_width = 0

    def __init__(
        self,
        layout: Layout,
        voices: tuple[str, ...],
        naive: tuple[str, ...] = (),
        rate: float = 0.01,
        memory: int = 500,
    ) -> None:
        handicaps = np.array([HANDICAP_ROWS * bool(naive and voice not in naive) for voice in voices], float)
        self.memory = Standings(np.zeros(len(voices)), handicaps, np.zeros(5))
        memory = whole("memory", memory, 2, 10**9)
        self._settings = (layout.task != "regression", positive("rate", rate, 100), memory)

    def widen(self, width: int) -> None:
        """Nothing is kept by class."""

    def play(self, tape: Tape, notes: Singles, votes: Floats, served: Floats, weights: Floats) -> None:
        _play(tape, votes, served, weights, self.memory, *self._settings)
