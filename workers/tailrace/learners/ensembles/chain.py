"""A forecast from the classes alone, as a Markov chain that either repeats its class or draws one afresh.

Late labels leave few independent rows on which to judge the naive sub-models. But how often one label repeats
the one before is soon known, and so is the delay. Together they say how much the latest label is worth.
"""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, Ints, Singles, helper, lean_kernel
from tailrace.learners.arrays import ArrayState, padded
from tailrace.learners.tape import Layout, Tape

FADE = 1 - 1 / 5000
DELAY_MEMORY = 20
PRIOR_RUNS = 4.0
"""Each class starts with this many runs' worth of labels."""
CAUTION = 0.5
"""In standard deviations: added to the count of changes, so that chance repeats count for little."""
STAMPS = 2**24
"""A note counts labels modulo this, which a four-byte float holds exactly."""

SEEN, LATEST, CHANGES, DELAY = range(4)


class Tally(NamedTuple):
    counts: Floats
    """[class]: faded."""
    sequence: Floats
    """[4]: labels seen, the latest, the faded count of changes, and the labels that a row waits for."""


@helper
def _learn(tally: Tally, label: float, stamp: float) -> None:
    sequence = tally.sequence
    for k in range(len(tally.counts)):
        tally.counts[k] = FADE * tally.counts[k] + (k == label)
    sequence[CHANGES] = FADE * sequence[CHANGES] + (sequence[SEEN] > 0 and label != sequence[LATEST])
    # A note that outlived a reset may name a label that this tally has yet to see.
    waited = 1 + min((sequence[SEEN] - stamp) % STAMPS, sequence[SEEN])
    sequence[SEEN] += 1
    sequence[LATEST] = label
    sequence[DELAY] += (waited - sequence[DELAY]) / min(sequence[SEEN], DELAY_MEMORY)


@helper
def _forecast(tally: Tally, may_repeat: bool, answer: Floats) -> None:
    counts, sequence = tally
    total, squares = 0.0, 0.0
    for k in range(len(counts)):
        total += counts[k]
        squares += counts[k] ** 2
    by_chance = max(total - squares / total, 0.0)
    changes = sequence[CHANGES] + CAUTION * math.sqrt(by_chance)
    repeats = max(0.0, 1 - (changes + 1) / (by_chance + 1)) if may_repeat else 0.0
    prior, carried = PRIOR_RUNS * (1 + repeats) / (1 - repeats), repeats ** sequence[DELAY]
    for k in range(len(counts)):
        share = (counts[k] + prior) / (total + prior * len(counts))
        answer[k] = share + carried * ((k == sequence[LATEST]) - share)


@lean_kernel
def _play(tape: Tape, votes: Floats, naive: Ints, notes: Singles, answers: Floats, tally: Tally) -> None:
    for step in range(len(tape.rows)):
        row, label = tape.rows[step], tape.labels[step]
        if not math.isnan(label):
            _learn(tally, label, notes[row, 0])
            continue
        notes[row, 0] = tally.sequence[SEEN] % STAMPS
        if tally.sequence[SEEN] > 0 and len(naive) > 0:
            may_repeat = False
            for sub_model in naive:
                may_repeat |= votes[row, sub_model, int(tally.sequence[LATEST])] == 1
            _forecast(tally, may_repeat, answers[step])


class Chain(ArrayState[Tally], kind="class_chain"):
    """It speaks for the naive sub-models: not at all without them, and of the latest label only if they do.

    It keeps the first of a row's notes.
    """

    def __init__(self, layout: Layout, naive: Ints) -> None:
        self.memory = Tally(np.zeros(layout.first_width), np.zeros(4))
        self._naive = naive

    def widen(self, width: int) -> None:
        self.memory = self.memory._replace(counts=padded(self.memory.counts, 0, width))

    def play(self, tape: Tape, notes: Singles, votes: Floats) -> Floats:
        """Return [step, class], which is NaN at a learning step and where it has no opinion."""
        answers = np.full((len(tape.rows), len(self.memory.counts)), math.nan)
        _play(tape, votes, self._naive, notes, answers, self.memory)
        return answers
