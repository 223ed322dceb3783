"""What a search chooses from: candidates, each with ranges and lists of values."""

import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tailrace.compiled import Floats
from tailrace.topology.retraining import Range
from tailrace.training.jobs import Params

Axis = Range | list[Any]


def value_of(axis: Axis, chosen: Any) -> Any:
    """A point holds a position in a list, since the list's values may be anything."""
    return axis[chosen] if isinstance(axis, list) else chosen


def _is_whole(axis: Range) -> bool:
    return isinstance(axis.low, int) and isinstance(axis.high, int)


def _is_ordered(axis: Axis) -> bool:
    return isinstance(axis, Range) or (
        all(type(value) in (int, float) for value in axis) and axis in (sorted(axis), sorted(axis)[::-1])
    )


def _at(axis: Axis, shares: Floats) -> Floats:
    """What lies at these shares of the way along."""
    if isinstance(axis, list):
        return np.minimum(np.floor(shares * len(axis)), len(axis) - 1)
    low, high = axis.low, axis.high
    values = np.clip(low * (high / low) ** shares if axis.log else low + (high - low) * shares, low, high)
    return np.round(values) if _is_whole(axis) else values


def _share_of(axis: Axis, chosen: Floats) -> Floats:
    if isinstance(axis, list):
        return chosen / max(len(axis) - 1, 1)
    low, high, values = (np.log(x) if axis.log else x for x in (axis.low, axis.high, chosen))
    return np.asarray((values - low) / (high - low or 1))


def _plain(axis: Axis, chosen: float) -> int | float:
    """Six digits, so that a topology is easy to read."""
    if isinstance(axis, list) or _is_whole(axis):
        return int(chosen)
    return min(max(float(f"{chosen:.6g}"), axis.low), axis.high)


def _steps(axis: Axis) -> list[int | float]:
    if isinstance(axis, list):
        return list(range(len(axis)))
    return list(dict.fromkeys(_plain(axis, chosen) for chosen in _at(axis, np.linspace(0, 1, axis.steps))))


class SearchSpace:
    """A point names its `candidate`, and has that one's keys. Candidates may share a key and its axis."""

    def __init__(self, candidates: Mapping[str, Mapping[str, Axis]]) -> None:
        self.candidates, self._names = candidates, list(candidates)
        self._axes = {key: axis for axes in candidates.values() for key, axis in axes.items()}
        self.dimensions = 1 + len(self._axes)

    @property
    def grid_size(self) -> int:
        return sum(
            math.prod(len(_steps(axis)) for axis in axes.values()) for axes in self.candidates.values()
        )

    def grid(self) -> Iterator[Params]:
        return map(self._on_grid, range(self.grid_size))

    def corners(self) -> Iterator[Params]:
        """Each candidate's first point."""
        for name, axes in self.candidates.items():
            yield {"candidate": name} | {key: _steps(axis)[0] for key, axis in axes.items()}

    def grid_sample(self, count: int, seed: int) -> Iterator[Params]:
        """Different points, in a random order. The grid may be far too large to list."""
        drawn = set[int]()
        size = self.grid_size
        source = random.Random(seed)
        while len(drawn) < min(count, size):
            if (index := source.randrange(size)) not in drawn:
                drawn.add(index)
                yield self._on_grid(index)

    def _on_grid(self, index: int) -> Params:
        for name, axes in self.candidates.items():
            steps = {key: _steps(axis) for key, axis in axes.items()}
            if index < (size := math.prod(map(len, steps.values()))):
                point: Params = {}
                for key in reversed(steps):
                    index, position = divmod(index, len(steps[key]))
                    point = {key: steps[key][position]} | point
                return {"candidate": name} | point
            index -= size
        raise IndexError(index)

    def suggest(self, trial: Any) -> Params:
        """Ask an Optuna trial for a point."""
        point = {"candidate": trial.suggest_categorical("candidate", self._names)}
        for key, axis in self.candidates[point["candidate"]].items():
            if isinstance(axis, list):
                point[key] = trial.suggest_categorical(key, list(range(len(axis))))
            else:
                suggest = trial.suggest_int if _is_whole(axis) else trial.suggest_float
                point[key] = _plain(axis, suggest(key, axis.low, axis.high, log=axis.log))
        return point

    def point_at(self, shares: Floats) -> Params:
        """The point at a place in the unit cube."""
        name = self._names[int(_at(self._names, shares[0]))]
        along = dict(zip(self._axes, shares[1:], strict=True))
        axes = self.candidates[name].items()
        return {"candidate": name} | {key: _plain(axis, float(_at(axis, along[key]))) for key, axis in axes}

    def features_at(self, cube: Floats) -> Floats:
        axes = (self._names, *self._axes.values())
        return self._features(np.column_stack([_at(*pair) for pair in zip(axes, cube.T, strict=True)]))

    def features_of(self, points: list[Params]) -> Floats:
        rows = [
            [self._names.index(point["candidate"]), *(point.get(key, np.nan) for key in self._axes)]
            for point in points
        ]
        return self._features(np.array(rows, np.float64))

    def _features(self, chosen: Floats) -> Floats:
        """Numbers as shares, and anything else one-hot. The keys of other candidates count as zero."""
        candidates = chosen[:, :1] == np.arange(len(self._names))
        columns: list[Any] = [candidates]
        for (key, axis), values in zip(self._axes.items(), chosen.T[1:, :, np.newaxis], strict=True):
            applies = candidates[:, [key in axes for axes in self.candidates.values()]].any(1, keepdims=True)
            if isinstance(axis, list) and not _is_ordered(axis):
                columns.append(applies & (values == np.arange(len(axis))))
            else:
                columns.append(np.where(applies, _share_of(axis, values), 0))
        return np.hstack(columns, dtype=np.float64)
