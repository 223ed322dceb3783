"""How large a state is, without packing it."""

from collections.abc import Mapping

import numpy as np


def bytes_in(state: object) -> int:
    """Arrays and bytes count in full, and anything else as one number.

    >>> bytes_in({"weights": np.zeros(10), "rest": (b"abc", 1.5)})
    91
    """
    if isinstance(state, np.ndarray):
        return state.nbytes
    if isinstance(state, bytes | memoryview | str):
        return len(state)
    if isinstance(state, Mapping):
        return sum(map(bytes_in, state.values()))
    return sum(map(bytes_in, state)) if isinstance(state, list | tuple) else 8
