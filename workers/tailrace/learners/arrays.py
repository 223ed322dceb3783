"""State that is a named tuple of arrays: kernels take it whole, and a snapshot is its fields."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Memory = TypeVar("Memory", bound=NamedTuple)


class ArrayState(Generic[Memory]):
    """Implements `state` and `load` for a class that keeps all that it learns in `memory`."""

    memory: Memory

    def state(self) -> dict[str, Any]:
        return self.memory._asdict()

    def load(self, state: Mapping[str, Any]) -> None:
        for name, array in self.memory._asdict().items():
            saved = np.asarray(state[name])
            if saved.shape != array.shape:
                raise ValueError(
                    f"{type(self).__name__}: the saved {name!r} has shape {saved.shape}, "
                    f"but these settings need {array.shape}."
                )
            array[...] = saved


class Saved(Protocol):
    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None: ...


class Parts:
    """Implements `state` and `load` for a class that learns only through its `parts`."""

    parts: Mapping[str, Saved]

    def state(self) -> dict[str, Any]:
        return {name: part.state() for name, part in self.parts.items()}

    def load(self, state: Mapping[str, Any]) -> None:
        for name, part in self.parts.items():
            part.load(state[name])


def padded(array: NDArray[Any], axis: int, size: int, fill: float = 0.0) -> NDArray[Any]:
    """Return a copy that is lengthened to `size` along one axis.

    >>> padded(np.ones((1, 2)), axis=1, size=3)
    array([[1., 1., 0.]])
    """
    margins = [(0, 0)] * array.ndim
    margins[axis] = (0, size - array.shape[axis])
    return np.ascontiguousarray(np.pad(array, margins, constant_values=fill))
