"""Makes a `Player` an ordinary River estimator.

A subclass stores its settings, calls `super().__init__()` and implements `player`. The engine calls
`player` itself; the methods here serve those who use the estimator alone, one dict at a time.
"""

import abc
import math
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from river import base

from tailrace.compiled import Floats
from tailrace.learners.columns import MAX_CODES, MAX_SIZE, Columns
from tailrace.learners.tape import Layout, Player, Tape

Task = Literal["binary", "multiclass", "regression"]

MAX_CLASSES = 100
REPLAYED_ROWS = 2000


class _Deck:
    """A player, with the buffers to play one row at a time."""

    def __init__(self, player: Player, layout: Layout) -> None:
        self.player = player
        self.layout = layout
        self.numbers = np.zeros((1, layout.n_numbers))
        self.categories = np.zeros((1, layout.n_categories), np.int32)
        self.width = layout.first_width

    def play(self, *labels: float) -> Floats:
        """Take a step on the row for each label, and return its vote."""
        tape = Tape(np.zeros(len(labels), np.int64), np.array(labels), self.numbers, self.categories)
        notes = np.zeros((1, self.player.note_width), np.float32)
        votes = np.full((1, 1, self.width), math.nan)
        self.player.play(tape, notes, votes, 0)
        vote: Floats = votes[0, 0]
        return vote

    def learn(self, label: float) -> None:
        if self.layout.task == "multiclass" and label >= self.width:
            self.width = int(label) + 1
            self.player.widen(self.width)
        self.play(math.nan, label)


class CompiledEstimator(base.Estimator):
    """What compiled classifiers and regressors share.

    A player's columns are fixed. When a new feature finds none free, a wider player takes over and learns
    the latest `REPLAYED_ROWS` rows again. It is given columns to spare, so that this stays rare.
    """

    def __init__(self) -> None:
        self._columns = Columns()
        self._deck: _Deck | None = None
        self._recent: deque[tuple[dict[Any, Any], float]] = deque(maxlen=REPLAYED_ROWS)

    @abc.abstractmethod
    def player(self, layout: Layout) -> Player:
        """Return a fresh player with this estimator's settings."""

    def _sole_player(self, layout: Layout) -> Player:
        """Return a player with one voice. Override this if `player` has several."""
        return self.player(layout)

    def _learn(self, x: Mapping[Any, Any], label: float, task: Task) -> None:
        self._columns.admit(x)
        layout = self._layout(task)
        if self._deck is None or self._deck.layout != layout:
            self._deck = _Deck(self._sole_player(layout), layout)
            for earlier in self._recent:
                self._teach(self._deck, *earlier)
        self._teach(self._deck, x, label)
        self._recent.append((dict(x), label))

    def _teach(self, deck: _Deck, x: Mapping[Any, Any], label: float) -> None:
        self._columns.write(x, deck.numbers[0], deck.categories[0])
        deck.learn(label)

    def _layout(self, task: Task) -> Layout:
        n_numbers, n_categories = len(self._columns.numbers), len(self._columns.categories)
        if self._deck is not None:
            n_numbers = _grown(self._deck.layout.n_numbers, n_numbers)
            n_categories = _grown(self._deck.layout.n_categories, n_categories)
        return Layout(task, n_numbers, n_categories, MAX_CODES)

    def _vote(self, x: Mapping[Any, Any]) -> list[float]:
        """Return the player's answer, which is empty if it has no opinion."""
        if self._deck is None:
            return []
        self._columns.write(x, self._deck.numbers[0], self._deck.categories[0])
        vote: list[float] = self._deck.play(math.nan).tolist()
        return vote if math.isfinite(sum(vote)) else []


def _grown(columns: int, needed: int) -> int:
    return columns if needed <= columns else needed + needed // 4


class CompiledClassifier(CompiledEstimator, base.Classifier):
    """A classifier for up to `MAX_CLASSES` classes. It plays a binary task while all labels are booleans."""

    def __init__(self) -> None:
        super().__init__()
        self._classes: dict[Any, int] = {}
        self._binary = False

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        if not self._classes and isinstance(y, bool | np.bool_):
            self._classes = {False: 0, True: 1}
            self._binary = True
        if y not in self._classes:
            if len(self._classes) == MAX_CLASSES:
                raise ValueError(
                    f"{self}: the label {y!r} is one more than the {MAX_CLASSES} classes allowed."
                )
            self._classes[y] = len(self._classes)
            self._binary = False
        self._learn(x, float(self._classes[y]), "binary" if self._binary else "multiclass")

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        if vote := self._vote(x):
            return dict(zip(self._classes, vote, strict=True))
        return {label: 1 / len(self._classes) for label in self._classes}


class CompiledRegressor(CompiledEstimator, base.Regressor):
    """A regressor. Like River's own, it answers 0 while it has no opinion."""

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        if not abs(y) <= MAX_SIZE:
            raise ValueError(f"{self}: a label must be a number of at most {MAX_SIZE:g} in size, not {y!r}.")
        self._learn(x, float(y), "regression")

    def predict_one(self, x: dict[Any, Any]) -> float:
        vote = self._vote(x)
        return vote[0] if vote else 0.0
