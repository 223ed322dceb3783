"""Cuts a partition's rows into windows, and draws an even sample of each. A row's number decides its lot."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Codes, Floats, Ints, helper, lean_kernel

SAMPLE_ROWS = 256
FEWEST_ROWS = 500
WINDOWS_PER_AGE = 128
"""An early window is this small a part of the time watched, so as to judge soon and to follow a cycle."""

PROGRESS = [(name, "<i8") for name in ("rows", "first_ms", "window_rows", "window_end_ms")]


class Inputs(NamedTuple):
    numbers: Floats
    """This and the next two are by place."""
    categories: Codes
    served: Floats
    places: Ints
    cold: NDArray[np.bool_]


@lean_kernel
def fill(
    inputs: Inputs, clocks_ms: Ints, start: int, multiclass: bool, window_ms: int, state: Any, sample: Floats
) -> int:
    """Take rows from `start` on. Return the one that completes the window, or -1."""
    progress = state[0]
    for row in range(start, len(inputs.places)):
        clock_ms = clocks_ms[row]
        if progress.rows == 0:
            progress.first_ms = clock_ms
        if progress.window_rows == 0:
            age_ms = clock_ms - progress.first_ms
            progress.window_end_ms = clock_ms + min(window_ms, age_ms // WINDOWS_PER_AGE)
        progress.rows += 1
        progress.window_rows += 1
        seen = progress.window_rows
        slot = seen - 1 if seen <= SAMPLE_ROWS else int(_chance(progress.rows) * seen)
        if slot < SAMPLE_ROWS:
            _copy(inputs, row, multiclass, sample[slot])
        if seen >= FEWEST_ROWS and clock_ms >= progress.window_end_ms:
            progress.window_rows = 0
            return row
    return -1


@helper
def _chance(number: int) -> float:
    """SplitMix64, as a fraction. Taking every nth row would see only one of n sources that take turns."""
    bits = np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(bits >> np.uint64(11))) / 2.0**53


@helper
def _copy(inputs: Inputs, row: int, multiclass: bool, values: Floats) -> None:
    """Numbers, then categories, then the prediction. Codes count up, so new values lie above all the old."""
    numbers, categories, served, place = inputs.numbers, inputs.categories, inputs.served, inputs.places[row]
    for j in range(numbers.shape[1]):
        values[j] = numbers[place, j]
    for j in range(categories.shape[1]):
        values[numbers.shape[1] + j] = categories[place, j] if categories[place, j] >= 0 else np.nan
    prediction = served[place, served.shape[1] - 1] if served.shape[1] else np.nan
    if multiclass:
        called = 0
        for k in range(1, served.shape[1]):
            if served[place, k] > served[place, called]:
                called = k
        prediction = float(called)
    values[len(values) - 1] = np.nan if inputs.cold[row] else prediction
