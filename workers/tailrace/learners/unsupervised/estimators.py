"""Makes a model an ordinary River anomaly detector or clusterer."""

from typing import Any

import numpy as np
from river import base

from tailrace.compiled import Floats, Ints
from tailrace.learners.base import CompiledUnsupervised
from tailrace.learners.tape import Cluster


class CompiledDetector(CompiledUnsupervised, base.AnomalyDetector):
    """Like River's own, it scores 0 while it has no opinion."""

    _task = "anomaly"

    def score_one(self, x: dict[Any, Any]) -> float:
        vote = self._answer_one(x)
        return vote[0] if vote else 0.0

    def score_samples(self, X: Any) -> Floats:
        """As in scikit-learn, lower is more anomalous: it is `score_one` with a minus."""
        return -self._answers(X)


class CompiledClusterer(CompiledUnsupervised, base.Clusterer):
    """Like River's own, it answers 0 while it has no clusters."""

    _task = "clustering"

    def predict_one(self, x: dict[Any, Any]) -> int:
        vote = self._answer_one(x)
        return int(vote[0]) if vote else 0

    def predict(self, X: Any) -> Ints:
        return self._answers(X).astype(np.int64)

    @property
    def centers(self) -> dict[int, dict[Any, float]]:
        """By cluster: the mean of each numeric feature, in its own unit."""
        names = self._columns.numbers
        return {found.number: dict(zip(names, found.means, strict=False)) for found in self._clusters()}

    @property
    def sizes(self) -> dict[int, float]:
        """By cluster: how many of the recent rows it holds."""
        return {found.number: found.size for found in self._clusters()}

    def _clusters(self) -> list[Cluster]:
        return self._deck.model.clusters() if self._deck else []
