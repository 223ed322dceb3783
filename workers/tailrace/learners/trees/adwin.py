"""ADWIN (Bifet and Gavalda, 2007): has the mean of a series changed?

It raises its alarms on the same values as `river.drift.ADWIN`. Like River's, it starts afresh
after an alarm, so it never has to shrink its window.
"""

import math

import numpy as np

from tailrace.compiled import helper, subroutine
from tailrace.learners.trees.arrays import BUCKETS, LEVELS, Record

CHECK_EVERY = 32
SHORTEST_SIDE = 5

FELL, STEADY, ROSE = -1, 0, 1


@helper
def clear_window(window: Record) -> None:
    window["width"] = 0
    window["total"] = 0.0
    window["squares"] = 0.0
    for level in range(LEVELS):
        window["filled"][level] = 0


@subroutine
def update_window(window: Record, value: float, delta: float) -> int:
    """Add a value, and say whether the mean `ROSE`, `FELL` or is `STEADY`."""
    width = window["width"]
    if width > 0:
        window["squares"] += (width * value - window["total"]) ** 2 / (width * (width + 1.0))
    window["width"] += 1
    window["total"] += value
    _add_bucket(window, value)
    if window["width"] % CHECK_EVERY:
        return STEADY
    change = _find_change(window, delta)
    if change != STEADY or window["filled"][LEVELS - 1] == BUCKETS:
        clear_window(window)
    return change


@helper
def _add_bucket(window: Record, total: float) -> None:
    """A bucket of level n sums 2**n values. A full level passes its two oldest up, as one."""
    filled, buckets = window["filled"], window["buckets"]
    for level in range(LEVELS):
        if filled[level] < BUCKETS:
            buckets[level, filled[level]] = total
            filled[level] += 1
            return
        merged = buckets[level, 0] + buckets[level, 1]
        for place in range(BUCKETS - 2):
            buckets[level, place] = buckets[level, place + 2]
        buckets[level, BUCKETS - 2] = total
        filled[level] = BUCKETS - 1
        total = merged


@helper
def _find_change(window: Record, delta: float) -> int:
    """Compare the older values with the newer ones, at each border between buckets."""
    width = window["width"]
    variance = window["squares"] / width
    confidence = math.log(2 * math.log(width) / delta)
    n_older, older_total = 0, 0.0
    for level in range(LEVELS - 1, -1, -1):
        for place in range(window["filled"][level]):
            n_older += 1 << level
            older_total += window["buckets"][level, place]
            n_newer = width - n_older
            if min(n_older, n_newer) < SHORTEST_SIDE:
                continue
            rise = (window["total"] - older_total) / n_newer - older_total / n_older
            scarcity = 1 / (n_older - SHORTEST_SIDE + 1) + 1 / (n_newer - SHORTEST_SIDE + 1)
            if abs(rise) > np.sqrt(2 * scarcity * variance * confidence) + 2 / 3 * confidence * scarcity:
                return ROSE if rise > 0 else FELL
    return STEADY
