"""Plays a tape on an anomaly detector or a clusterer that speaks River's interface."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from river import base

from tailrace.compiled import Floats, Singles
from tailrace.errors import ConfigError
from tailrace.learners.tape import Cluster, Layout, Tape
from tailrace.learners.unsupervised.space import Space
from tailrace.models.adapters.river import ImportedPlayer
from tailrace.topology.unsupervised import NUMBERS_A_PARTITION

RECENT_ROWS = 2_000


def require_unsupervised(model: Any, task: str, what: str) -> None:
    answer, kind = (
        ("score_one", "an anomaly detector") if task == "anomaly" else ("predict_one", "a clusterer")
    )
    if isinstance(model, base.Classifier | base.Regressor | base.SupervisedAnomalyDetector):
        raise ConfigError(f"{what} learns from labels, and task: {task} needs {kind} that does without.")
    if not (hasattr(model, "learn_one") and hasattr(model, answer)):
        raise ConfigError(f"{what} is not {kind}: task: {task} needs learn_one and {answer}.")


class _Unlabelled:
    """Gives such a model the interface of a regressor."""

    def __init__(self, model: Any, task: str) -> None:
        self.model, self._task, self._has_learned = model, task, False

    def predict_one(self, x: dict[str, Any]) -> Any:
        if not self._has_learned:
            return None
        if self._task == "anomaly":
            return self.model.score_one(x)
        number = self.model.predict_one(x)
        if number is not None and number not in range(NUMBERS_A_PARTITION):
            raise ValueError(f"a cluster's number must be whole and from 0 to {NUMBERS_A_PARTITION - 1}")
        return number

    def learn_one(self, x: dict[str, Any], y: float) -> None:
        self.model.learn_one(x)
        self._has_learned = True


class UnsupervisedPlayer(ImportedPlayer):
    """A clusterer's own centres may be scaled, or absent. So its clusters are described by their rows."""

    def __init__(self, layout: Layout, model: Any, *setting: Any) -> None:
        super().__init__(_Unlabelled(model, layout.task), *setting)
        self._task, self._is_clusterer = "regression", layout.task == "clustering"
        self._space, self._rows = Space(layout), 0
        self._columns = (self._numbers, list(self._vocabularies), self._space.width)
        self._seen: dict[int, Floats] = {}
        """By cluster, as of its last row: that row, its size, and each column's count, mean and variance."""

    def play(self, tape: Tape, notes: Singles, votes: Floats, first: int) -> None:
        super().play(tape, notes, votes, first)
        if self._is_clusterer:
            asked = np.flatnonzero(np.isnan(tape.labels)).tolist()
            for step, number in zip(asked, votes[tape.rows[asked], first, 0].tolist(), strict=True):
                self._rows += 1
                if math.isfinite(number):
                    self._note(int(number), self._space.points(tape, slice(step, step + 1))[0])

    def _note(self, number: int, point: Floats) -> None:
        seen = self._seen.setdefault(number, np.zeros((5, len(point))))
        last, size, count, mean, variance = seen
        seen[1:3] *= self._fading(last[0])
        present = ~np.isnan(point)
        last[:], size[:], count[:] = self._rows, size + 1, count + present
        gap, share = np.where(present, point - mean, 0), present / np.maximum(count, 1)
        mean += share * gap
        variance[:] = (1 - share) * (variance + share * gap**2)

    def _fading(self, last_row: float) -> float:
        return math.exp((last_row - self._rows) / RECENT_ROWS)

    def clusters(self) -> list[Cluster]:
        clusters = [
            self._space.cluster(
                number, size[0] * self._fading(last[0]), np.where(count, mean, np.nan), variance
            )
            for number, (last, size, count, mean, variance) in sorted(self._seen.items())
        ]
        return [cluster for cluster in clusters if cluster.size > 0.5]

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "rows": self._rows,
            "columns": self._columns,
            "seen": list(self._seen.items()),
        }

    def load(self, state: Mapping[str, Any]) -> None:
        super().load(state)
        self._rows = state["rows"]
        # An imported model outlives a change of the fields. The description of its clusters starts again.
        if list(state["columns"]) == list(self._columns):
            self._seen = {number: np.array(seen) for number, seen in state["seen"]}
