"""State that is a named tuple of arrays: kernels take it whole, and a snapshot is its fields."""

import inspect
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from tailrace.parts import Data, Part

Memory = TypeVar("Memory", bound=NamedTuple)


class ArrayState(Part, Generic[Memory]):
    """A part whose state is the fields of its `memory`, and anything else that it declares."""

    memory: Memory
    _memory_fields: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is ArrayState:
                cls._memory_fields = fields_of(*get_args(base))

    @classmethod
    def declaration(cls) -> dict[str, Any]:
        return cls._memory_fields | super().declaration()

    def _data(self) -> Data:
        return self.memory._asdict() | super()._data()

    def _take(self, data: Data) -> None:
        for name, array in self.memory._asdict().items():
            saved = np.asarray(data[name])
            if saved.shape != array.shape:
                raise ValueError(
                    f"{type(self).__name__}: the saved {name!r} has shape {saved.shape}, "
                    f"but these settings need {array.shape}."
                )
            array[...] = saved
        super()._take(data)


def fields_of(*named_tuples: type) -> dict[str, Any]:
    """The type of each of their fields."""
    return {
        name: declared for each in named_tuples for name, declared in inspect.get_annotations(each).items()
    }


def padded(array: NDArray[Any], axis: int, size: int, fill: float = 0.0) -> NDArray[Any]:
    """Return a copy that is lengthened to `size` along one axis.

    >>> padded(np.ones((1, 2)), axis=1, size=3)
    array([[1., 1., 0.]])
    """
    margins = [(0, 0)] * array.ndim
    margins[axis] = (0, size - array.shape[axis])
    return np.ascontiguousarray(np.pad(array, margins, constant_values=fill))
