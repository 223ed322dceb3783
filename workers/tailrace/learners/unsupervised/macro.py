"""The clusters that rows are assigned to, under numbers that outlast each new grouping.

A new cluster takes the number of the old one that it overlaps. One that overlaps none gets a new number,
so a number never passes to another part of the stream. A cluster that comes back gets its own again.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.learners.tape import Cluster
from tailrace.learners.unsupervised.space import Space
from tailrace.parts import Data, Part, Stored
from tailrace.topology.unsupervised import NUMBERS_A_PARTITION

MOST_CLUSTERS = 100
MOST_RETIRED = 100


class Groups(NamedTuple):
    numbers: Ints
    sizes: Floats
    centres: Floats
    """[group, column], like the next. NaN where no row of the group has the column."""
    variances: Floats

    @classmethod
    def of(cls, groups: Ints, weights: Floats, means: Floats, variances: Floats | float = 0.0) -> Self:
        """Pool weighted points, which may have variances of their own."""
        counted = np.where(np.isnan(means), 0, weights[:, np.newaxis])

        def mean(values: Floats) -> Floats:
            sums = np.zeros((2, groups.max(initial=-1) + 1, means.shape[1]))
            np.add.at(sums[0], groups, counted * np.nan_to_num(values))
            np.add.at(sums[1], groups, counted)
            pooled: Floats = sums[0] / np.where(sums[1], sums[1], np.nan)
            return pooled

        centres = mean(means)
        spread = np.nan_to_num(mean(variances + (means - centres[groups]) ** 2))
        sizes = np.bincount(groups, weights).astype(np.float64)
        return cls(np.full(len(centres), -1), sizes, centres, spread)

    def only(self, chosen: Any) -> "Groups":
        return Groups(*(column[chosen] for column in self))


class Macro(Part, kind="macro_clusters", version=2):
    live: Stored[Groups]
    _retired: Stored[Groups]
    scales: Stored[Floats]
    _next_number: Stored[int]

    @classmethod
    def migrated(cls, data: Data, version: int) -> Data:
        return data | {side: Groups(**data[side]) for side in ("live", "retired")}

    def __init__(self, space: Space) -> None:
        self._space, self._next_number = space, 0
        self.live = self._retired = Groups.of(np.empty(0, np.int64), np.empty(0), np.empty((0, space.width)))
        self.scales = np.ones(space.width)
        """What each column's squared difference is multiplied by."""

    def standardise(self, variances: Floats) -> None:
        """By the number fields' variances. One that has not varied says nothing, and does not count."""
        self.scales[: len(variances)] = (variances > 1e-200) / np.maximum(variances, 1e-200)

    def replace(self, found: Groups) -> None:
        """The largest of the new clusters gets the lowest of the new numbers."""
        found = found.only(np.argsort(-found.sizes, kind="stable"))
        for known in (self.live, self._retired):
            self._inherit(found, known)
        gone = Groups._make(map(np.concatenate, zip(self._retired, self.live, strict=True)))
        self._retired = gone.only(~np.isin(gone.numbers, found.numbers)).only(slice(-MOST_RETIRED, None))
        for k in np.flatnonzero(found.numbers < 0):
            while self._next_number in (*found.numbers, *self._retired.numbers):
                self._next_number = (self._next_number + 1) % NUMBERS_A_PARTITION
            found.numbers[k] = self._next_number
        self.live = found.only(np.argsort(found.numbers))

    def _inherit(self, found: Groups, known: Groups) -> None:
        """Nearest pairs first. Two clusters overlap if their centres lie within the sum of their radii."""
        new = np.flatnonzero(found.numbers < 0)
        gaps = np.sqrt(np.nansum((found.centres[new, np.newaxis] - known.centres) ** 2 * self.scales, axis=2))
        of_new, of_known = (np.sqrt((side.variances * self.scales).sum(axis=1)) for side in (found, known))
        pairs = np.argwhere(gaps <= of_new[new, np.newaxis] + of_known + 1e-9)
        for i, j in pairs[np.argsort(gaps[*pairs.T], kind="stable")].tolist():
            if found.numbers[new[i]] < 0 and known.numbers[j] not in found.numbers:
                found.numbers[new[i]] = known.numbers[j]

    def clusters(self) -> list[Cluster]:
        return list(map(self._space.cluster, *self.live))


def filled(points: Floats, weights: Floats) -> Floats:
    """With each column's mean in place of NaN, for k-means."""
    if not np.isnan(points).any():
        return points
    means = Groups.of(np.zeros(len(points), np.int64), weights, points).centres
    return np.where(np.isnan(points), np.nan_to_num(means), points)
