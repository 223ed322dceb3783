"""Named arrays that hold a value for each place, and grow together."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tailrace.compiled import Ints


class Table:
    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}
        self._capacity = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def shape(self, name: str, dtype: DTypeLike, *shape: int) -> None:
        """Add a column, or widen one with zeros."""
        self._arrays[name] = self._padded(self._arrays.get(name), dtype, shape)

    def reserve(self, places: int) -> None:
        if places > self._capacity:
            self._capacity = max(places, self._capacity * 3 // 2)
            for name, array in self._arrays.items():
                self._arrays[name] = self._padded(array, array.dtype, array.shape[1:])

    def _padded(self, array: NDArray[Any] | None, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
        padded = np.zeros((self._capacity, *shape), dtype=dtype)
        if array is not None:
            padded[tuple(map(slice, array.shape))] = array
        return padded

    def state(self, places: Ints) -> dict[str, Any]:
        return {
            name: array[places].tolist() if array.dtype == object else array[places]
            for name, array in self._arrays.items()
        }

    def load(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            self.reserve(len(values))
            self._arrays[name][: len(values)] = values
