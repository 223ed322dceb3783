"""Cluster-and-label: all rows place the clusters, and the few labels name them."""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import Floats, lean_kernel
from tailrace.learners.arrays import ArrayState, padded
from tailrace.learners.few_labels.model import Learner
from tailrace.learners.few_labels.representations import Clusters, Draws
from tailrace.learners.few_labels.space import Space
from tailrace.learners.tape import Layout, Tape
from tailrace.parts import Stored

PRIOR_LABELS = 0.5
"""The weight of the classes' overall shares in each cluster. One label then proves nothing."""


@lean_kernel
def _play(
    labels: Floats, distances: Floats, counts: Floats, totals: Floats, fade: float, answers: Floats
) -> None:
    """The last cluster is that of all rows."""
    everyone = len(counts) - 1
    for step in range(len(labels)):
        learning, nearest, least = not math.isnan(labels[step]), everyone, math.inf
        for cluster in range(everyone):
            if distances[step, cluster] < least and (learning or totals[cluster] > 0):
                nearest, least = cluster, distances[step, cluster]
        for k in range(counts.shape[1]):
            prior = PRIOR_LABELS * counts[everyone, k] / totals[everyone] if totals[everyone] else math.nan
            answers[step, k] = (counts[nearest, k] + prior) / (totals[nearest] + PRIOR_LABELS)
        for cluster in (nearest, everyone):
            if learning:
                totals[cluster] = fade * totals[cluster] + 1
                for k in range(counts.shape[1]):
                    counts[cluster, k] = fade * counts[cluster, k] + (k == labels[step])
                learning = nearest != everyone


class _Counts(NamedTuple):
    counts: Floats
    """[cluster, class]"""
    totals: Floats


class _Tally(ArrayState[_Counts], kind="cluster_labels"):
    def __init__(self, n_clusters: int, width: int) -> None:
        self.memory = _Counts(np.zeros((n_clusters + 1, width)), np.zeros(n_clusters + 1))


class LabelledClusters(Learner, kind="cluster_and_label"):
    _clusters: Stored[Clusters]
    _tally: Stored[_Tally]
    _draws: Stored[Draws]

    def __init__(self, layout: Layout, space: Space, n_clusters: int, memory: int, seed: int | None) -> None:
        self._space, self._fade, self._draws = space, 1 - 1 / memory, Draws(seed)
        self._clusters = Clusters(space, n_clusters, self._draws.at(0))
        self._tally = _Tally(n_clusters, layout.first_width)

    def widen(self, width: int) -> None:
        self._tally.memory = self._tally.memory._replace(counts=padded(self._tally.memory.counts, 1, width))

    def play(self, steps: Tape) -> Floats:
        counts, totals = self._tally.memory
        answers = np.empty((len(steps.rows), counts.shape[1]))
        distances = self._clusters.transform(self._space.points(steps))
        _play(steps.labels, distances, counts, totals, self._fade, answers)
        return answers

    def see(self, batch: Tape, seen: int) -> None:
        moved = self._clusters.update(self._space.points(batch), self._draws.at(seen))
        for array in self._tally.memory:
            array[:-1][moved] = 0
