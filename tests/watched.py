"""Streams in which nothing changes, and a way to play columns through the label-free watch alone."""

import numpy as np
from scipy.signal import lfilter

from tailrace.engine.stages.input_drift.stage import Inputs, Watch
from tests.streams import topology

DAY_MS = 86_400_000


def _noise(rng, clocks_ms):
    return rng.normal(size=len(clocks_ms))


def _wandering(memory_rows):
    def make(rng, clocks_ms):
        keep = 1 - 1 / memory_rows
        return lfilter([np.sqrt(1 - keep**2)], [1, -keep], _noise(rng, clocks_ms), zi=[rng.normal()])[0]

    return make


def _cycles(rng, clocks_ms):
    days = clocks_ms / DAY_MS + rng.random()
    return 2 * np.sin(2 * np.pi * days) + np.sin(2 * np.pi * days / 7) + _noise(rng, clocks_ms)


def _gappy(rng, clocks_ms):
    return np.where(rng.random(len(clocks_ms)) < 0.3, np.nan, rng.standard_cauchy(len(clocks_ms)))


STEADY = {
    "Independent normal": _noise,
    "Heavy tails, 30% missing": _gappy,
    "Skewed categories": lambda rng, clocks_ms: rng.geometric(0.1, len(clocks_ms)),
    "Daily and weekly cycles": _cycles,
    "Day of the week": lambda rng, clocks_ms: (clocks_ms // DAY_MS + rng.integers(7)) % 7,
    "Autocorrelated over 100 rows": _wandering(100),
    "Autocorrelated over 2,000 rows": _wandering(2_000),
}


def columns_of(make, rng, clocks_ms, count):
    values = np.empty((len(clocks_ms), count))
    for j in range(count):
        values[:, j] = make(rng, clocks_ms)
    return values


def watched(values, clocks_ms, names=None, **settings):
    """Return the watch and its alerts. Step n + 1 is row n, and no row has a prediction."""
    rows, names = len(values), names or [f"f{j}" for j in range(values.shape[1])]
    watch = Watch(topology(features={"fields": dict.fromkeys(names, "number")}, watch=settings))
    steps, nothing = np.arange(rows), np.empty((rows, 0))
    inputs = Inputs(
        np.ascontiguousarray(values), nothing.astype(np.int32), nothing, steps, np.ones(rows, bool)
    )
    return watch, watch.update(inputs, steps, np.array(clocks_ms))
