"""An ADWIN window over each of several series of losses."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, lean_kernel
from tailrace.learners.trees.adwin import ROSE, update_window
from tailrace.learners.trees.arrays import WINDOW
from tailrace.learners.trees.storage import restore, save
from tailrace.parts import Data, Part

LARGEST_LOSS = 4.0
"""Larger ones, and NaN, count as this. One wild row is then no change."""
FEWEST_FOR_A_MEAN = 8


@lean_kernel
def _update(windows: NDArray[Any], means: Floats, losses: Floats, delta: float) -> bool:
    any_rose = False
    for series in range(len(windows)):
        window = windows[series]
        for loss in losses[series]:
            any_rose |= update_window(window, loss if loss < LARGEST_LOSS else LARGEST_LOSS, delta) == ROSE
            if window["width"] >= FEWEST_FOR_A_MEAN:
                means[series] = window["total"] / window["width"]
    return any_rose


class LossWindows(Part, kind="loss_windows", version=2):
    @classmethod
    def migrated(cls, data: Data, version: int) -> Data:
        return {"means": data.pop("means"), "windows": data}

    def __init__(self, n_series: int, delta: float) -> None:
        self._windows, self._delta = np.zeros(n_series, WINDOW), delta
        self.means = np.full(n_series, LARGEST_LOSS)
        """Each series' mean since it last changed."""

    def update(self, losses: NDArray[Any]) -> bool:
        """Add [series, row], and say whether any series has changed for the worse."""
        return _update(self._windows, self.means, np.ascontiguousarray(losses, np.float64), self._delta)

    @classmethod
    def declaration(cls) -> dict[str, Any]:
        return {"means": Floats, "windows": Annotated[NDArray[Any], WINDOW]}

    def _data(self) -> Data:
        return {"means": self.means, "windows": save(self._windows)}

    def _take(self, data: Data) -> None:
        self.means[:] = data["means"]
        restore(self._windows, data["windows"])
