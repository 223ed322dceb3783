"""Gives the members other lessons than the true labels, and takes the bias back out of their votes.

`labels.sample_negatives` teaches a share r of the false rows. `labels.early` teaches every row as false,
and the true ones again as true (Ktena and others, 2019). Where the truth is p, a member then learns odds
of p / r(1 - p), or with `early` p / r. All else sees the corrected votes and the true labels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Ints
from tailrace.learners.tape import Tape
from tailrace.topology.labels import Labels

RESAMPLING_KEYS = ("labels.early", "labels.sample_negatives")
"""A member that has learned under other values of these would be corrected wrongly."""


class Heard(NamedTuple):
    """A tape as the members get it. It has the same predictions, in the same order."""

    tape: Tape
    lessons: int
    numbers: Sequence[int] | Ints
    """[step]: the partition's step that it is, or comes before."""
    clocks_ms: Ints

    def spread(self, by_step: NDArray[np.bool_], whole: Tape) -> NDArray[np.bool_]:
        """Carry what is known of the whole tape's predictions over to our steps."""
        own = np.zeros((len(self.tape.rows), by_step.shape[1]), np.bool_)
        own[np.isnan(self.tape.labels)] = by_step[np.isnan(whole.labels)]
        return own


class Resampling:
    def __init__(self, settings: Labels, seed: int) -> None:
        self._early, self._share, self._seed = settings.early, settings.sample_negatives, seed
        self._is_on = self._early or self._share < 1
        self.draws = 0
        """How many false rows have been sampled from. It is all the state that there is."""
        self.spared: list[int] = []
        """The voices that learn nothing, and so have no bias to correct."""

    def heard(self, whole: Heard, early: NDArray[Any] | None = None) -> Heard:
        """Without the join's `early` lessons, as in a rebuild, they are given at the true label's step."""
        if not self._is_on:
            return whole
        tape = whole.tape
        columns: list[Any] = [tape.rows, tape.labels, np.asarray(whole.numbers, np.int64), whole.clocks_ms]
        if early is not None:
            columns = [column[np.isnan(tape.labels)] for column in columns]
            at, names = np.searchsorted(columns[2], early["step"]), ("slot", "label", "step", "clock_ms")
            columns = [np.insert(old, at, early[name]) for old, name in zip(columns, names, strict=True)]
        elif self._early:
            at = np.flatnonzero(tape.labels == 1)
            columns = [np.insert(old, at, 0 if old is tape.labels else old[at]) for old in columns]
        if self._share < 1:
            kept = self._kept(columns[1])
            columns = [column[kept] for column in columns]
        rows, labels, numbers, clocks_ms = columns
        lessons = int(np.count_nonzero(~np.isnan(labels)))
        return Heard(tape._replace(rows=rows, labels=labels), lessons, numbers, clocks_ms)

    def _kept(self, labels: Floats) -> NDArray[np.bool_]:
        """The nth false row gets the nth draw, however the steps are cut into tapes."""
        kept: NDArray[np.bool_] = labels != 0
        random = np.random.Generator(np.random.PCG64([self._seed, 1]).advance(self.draws))
        draws = random.random(np.count_nonzero(~kept))
        kept[~kept], self.draws = draws < self._share, self.draws + len(draws)
        return kept

    def correct(self, tape: Tape, votes: Floats) -> None:
        """The members' votes on the tape's predictions. One that is no probability is left for the screen."""
        if not self._is_on:
            return
        rows = tape.rows[np.isnan(tape.labels)]
        given = votes[rows, :-1]
        sound: Any = ((given >= 0) & (given <= 1 + 1e-6)).all(axis=2) & given.any(axis=2)
        sound[:, self.spared] = False
        false, true = given[sound].T * [[1.0], [self._share]]
        chances = true / (np.maximum(false, true) if self._early else false + true)
        given[sound] = np.column_stack([1 - chances, chances])
        votes[rows, :-1] = given
