"""An even sample of a sequence, whatever it holds and however it is cut."""

import numpy as np

from tailrace.compiled import Floats

_GOLDEN, _STIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_STRETCH = np.uint64(1_024)


def lots(seed: int, first: int, count: int) -> Floats:
    """A number from 0 to 1 for each position. Those below any share make a sample of nearly that size.

    They step by the golden ratio, from a new random start in each stretch, so no cycle keeps pace with them.

    >>> int((lots(1, 0, 1_000) < 0.25).sum()) in range(247, 254)
    True
    """
    positions = np.arange(first, first + count, dtype=np.uint64)
    starts = positions // _STRETCH + np.uint64(seed << 32)
    for _ in range(3):
        starts = (starts ^ (starts >> np.uint64(29))) * _STIR + _GOLDEN
    drawn: Floats = ((starts + positions * _GOLDEN) >> np.uint64(11)) / 2.0**53
    return drawn
