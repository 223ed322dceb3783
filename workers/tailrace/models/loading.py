"""What saving and loading a model needs: its size, and a way to go on without one that cannot be loaded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tailrace.learners.foreign import described
from tailrace.parts import NewerState


def bytes_in(state: object) -> int:
    """Arrays, bytes and text count in full, and anything else as one number.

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


@contextmanager
def unloadable(note: Callable[[str], object]) -> Iterator[None]:
    """Around code that takes up a stored model. If it fails, `note` is told why."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError, NewerState):
        raise
    except BaseException as error:  # A panic in River's Rust code is no Exception.
        note(described(error))
