"""A player with several voices and its ensemble, as a player with one."""

import math
from collections.abc import Callable

import numpy as np

from tailrace.compiled import Floats, Singles
from tailrace.learners.arrays import Parts
from tailrace.learners.tape import Ensemble, Layout, Player, Tape


class Voted(Parts, Player):
    """Serves a standalone estimator, which learns a row on the very tape that predicts it.

    So the voices' votes and notes need not outlive a tape. The engine, whose rows wait, keeps its own.
    """

    def __init__(self, layout: Layout, player: Player, ensemble: Callable[..., Ensemble]) -> None:
        self._player = player
        self._ensemble = ensemble(layout, player.voices, naive=player.naive_voices)
        self.parts = {"player": self._player, "ensemble": self._ensemble}

    def widen(self, width: int) -> None:
        self._player.widen(width)
        self._ensemble.widen(width)

    def play(self, tape: Tape, notes: Singles, votes: Floats, first: int) -> None:
        n_rows, _, width = votes.shape
        n_voices = len(self._player.voices)
        # The baseline's place stays NaN: when no voice has an opinion, neither has this player.
        own_votes = np.full((n_rows, n_voices + 1, width), math.nan)
        self._player.play(tape, np.zeros((n_rows, self._player.note_width), np.float32), own_votes, 0)
        served, weights = np.empty((n_rows, width)), np.empty((n_rows, n_voices))
        own_notes = np.zeros((n_rows, self._ensemble.note_width), np.float32)
        self._ensemble.play(tape, own_notes, own_votes, served, weights)
        predicted = tape.rows[np.isnan(tape.labels)]
        votes[predicted, first] = served[predicted]
