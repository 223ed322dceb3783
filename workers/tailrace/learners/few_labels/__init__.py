"""Learners that also learn from rows with no label, after Gomes and others, 2022.

In a topology they see each row as they predict it. Used alone, `predict_one` changes nothing: they see the
rows of `learn_one` and of `learn_unlabelled_one`.
"""

import abc
import math
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
from river import base

from tailrace.learners.base import CompiledClassifier, CompiledEstimator, CompiledRegressor, _Deck
from tailrace.learners.few_labels.labelled_clusters import LabelledClusters
from tailrace.learners.few_labels.model import BATCH, Learner, SemiSupervisedModel
from tailrace.learners.few_labels.representations import (
    Autoencoder,
    BoltzmannMachine,
    Clusters,
)
from tailrace.learners.few_labels.represented import Recipe, Represented
from tailrace.learners.few_labels.space import Space
from tailrace.learners.few_labels.spreading import Spreading, SpreadLabels
from tailrace.learners.linear import LinearClassifier
from tailrace.learners.settings import positive, whole
from tailrace.learners.tape import Layout, Model, Tape, Task

_MOST_ROWS = 10**9
_LINEAR_PASSES = 20


class _FewLabels(CompiledEstimator):
    @abc.abstractmethod
    def _learner(self, layout: Layout, space: Space) -> Learner: ...

    def new_model(self, layout: Layout) -> Model:
        return SemiSupervisedModel(layout, self._learner, alone=False)

    def _sole_model(self, layout: Layout) -> Model:
        return SemiSupervisedModel(layout, self._learner, alone=True)

    def learn_unlabelled_one(self, x: dict[Any, Any]) -> None:
        """Learn from a row that has no label."""
        first: Task = "regression" if isinstance(self, base.Regressor) else "multiclass"
        self._learn(x, math.nan, self._deck.layout.task if self._deck else first)

    def _teach(self, deck: _Deck, x: Mapping[Any, Any], label: float) -> None:
        if not math.isnan(label):
            return super()._teach(deck, x, label)
        self._columns.write(x, deck.numbers[0], deck.categories[0])
        row = Tape(np.zeros(1, np.int64), np.array([label]), deck.numbers, deck.categories)
        return cast(SemiSupervisedModel, deck.model).see(row, row.rows)


class _Represented(_FewLabels):
    _represent: ClassVar[type[Clusters | Autoencoder | BoltzmannMachine]]

    def __init__(
        self,
        size: int,
        learner: CompiledEstimator | None,
        window: int,
        refit_every: int | None,
        passes: int | None,
        seed: int | None,
    ) -> None:
        super().__init__()
        given: object = learner
        if not (given is None or isinstance(given, CompiledEstimator)) or isinstance(given, _FewLabels):
            raise ValueError(f"learner must be one of Tailrace's supervised learners, not {learner!r}.")
        self.size, self.learner = whole("size", size, 0, 256), learner
        self.window = whole("window", window, 1, 100_000)
        self.passes = None if passes is None else whole("passes", passes, 1, 100)
        self.refit_every = (
            None if refit_every is None else whole("refit_every", refit_every, BATCH, _MOST_ROWS)
        )
        self.seed = seed

    def _learner(self, layout: Layout, space: Space) -> Learner:
        supervised = (LinearClassifier() if self.learner is None else self.learner).new_model
        passes = self.passes or (_LINEAR_PASSES if self.learner is None else 1)
        refits = self.window, self.refit_every, passes
        return Represented(layout, space, Recipe(self._represent, self.size, supervised, *refits, self.seed))


class _ClusterFeatures(_Represented):
    _represent = Clusters

    def __init__(
        self,
        size: int = 20,
        learner: CompiledEstimator | None = None,
        window: int = 500,
        refit_every: int | None = 1000,
        passes: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(size, learner, window, refit_every, passes, seed)


class ClusterFeaturesClassifier(_ClusterFeatures, CompiledClassifier):
    """A `learner`, by default the linear one, that also sees the distances to `size` clusters of all rows.

    The clusters move, so every `refit_every` rows the learner starts afresh, with `passes` over the last
    `window` labelled rows: by default 20 for the linear learner, and one for another.

    >>> model = ClusterFeaturesClassifier(seed=1)
    >>> for height in [1.0, 1.1, 5.0, 5.1] * 20:
    ...     model.learn_unlabelled_one({"height": height})
    >>> for height, kind in [(1.0, "bush"), (5.0, "tree")] * 5:
    ...     model.learn_one({"height": height}, kind)
    >>> model.predict_one({"height": 4.0})
    'tree'
    """


class ClusterFeaturesRegressor(_ClusterFeatures, CompiledRegressor):
    """A `learner` that also sees the distances to `size` clusters. See `ClusterFeaturesClassifier`."""


class _Autoencoder(_Represented):
    _represent = Autoencoder

    def __init__(
        self,
        size: int = 16,
        learner: CompiledEstimator | None = None,
        window: int = 500,
        refit_every: int | None = 1000,
        passes: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(size, learner, window, refit_every, passes, seed)


class AutoencoderClassifier(_Autoencoder, CompiledClassifier):
    """A `learner` that also sees an autoencoder's `size` hidden units. See `ClusterFeaturesClassifier`."""


class AutoencoderRegressor(_Autoencoder, CompiledRegressor):
    """A `learner` that also sees an autoencoder's `size` hidden units. See `ClusterFeaturesClassifier`."""


class _RBM(_Represented):
    _represent = BoltzmannMachine

    def __init__(
        self,
        size: int = 32,
        learner: CompiledEstimator | None = None,
        window: int = 500,
        refit_every: int | None = 1000,
        passes: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(size, learner, window, refit_every, passes, seed)


class RBMClassifier(_RBM, CompiledClassifier):
    """A `learner` that also sees an RBM's `size` hidden units. See `ClusterFeaturesClassifier`."""


class RBMRegressor(_RBM, CompiledRegressor):
    """A `learner` that also sees an RBM's `size` hidden units. See `ClusterFeaturesClassifier`."""


class ClusterAndLabelClassifier(_FewLabels, CompiledClassifier):
    """The labels of the nearest cluster that has any. A cluster's labels fade over its last `memory`."""

    def __init__(self, n_clusters: int = 20, memory: int = 20, seed: int | None = None) -> None:
        super().__init__()
        self.n_clusters = whole("n_clusters", n_clusters, 1, 1000)
        self.memory = whole("memory", memory, 1, _MOST_ROWS)
        self.seed = seed

    def _learner(self, layout: Layout, space: Space) -> Learner:
        return LabelledClusters(layout, space, self.n_clusters, self.memory, self.seed)


class LabelSpreadingClassifier(_FewLabels, CompiledClassifier):
    """Spreads the last `labelled_window` labels over the last `window` rows, every `refit_every` rows.

    The window slides, or tumbles if the two are equal. Each row is linked to its `n_neighbors` nearest, and
    takes the share `alpha` of its label from them.
    """

    def __init__(
        self,
        window: int = 1000,
        labelled_window: int = 500,
        refit_every: int = 500,
        n_neighbors: int = 7,
        alpha: float = 0.5,
    ) -> None:
        super().__init__()
        self.window = whole("window", window, BATCH, 10_000)
        self.labelled_window = whole("labelled_window", labelled_window, 1, 10_000)
        self.refit_every = whole("refit_every", refit_every, BATCH, _MOST_ROWS)
        self.n_neighbors = whole("n_neighbors", n_neighbors, 2, 100)
        self.alpha = positive("alpha", alpha, 0.999)

    def _learner(self, layout: Layout, space: Space) -> Learner:
        windows = self.window, self.labelled_window, self.refit_every
        return SpreadLabels(layout, space, Spreading(*windows, self.n_neighbors, self.alpha))
