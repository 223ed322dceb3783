"""Random draws whose whole state is one integer in an array (SplitMix64)."""

import math

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import helper

Generator = NDArray[np.uint64]


def new_generator(seed: int | None) -> Generator:
    entropy = np.random.SeedSequence(None if seed is None else seed % 2**64)
    return entropy.generate_state(1, np.uint64).astype(np.uint64)


@helper
def uniform(generator: Generator) -> float:
    """A draw from [0, 1)."""
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = generator[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) / 2.0**53


@helper
def poisson(generator: Generator, mean: float) -> int:
    draw = uniform(generator)
    count = 0
    mass = math.exp(-mean)
    while draw >= mass > 0:
        draw -= mass
        count += 1
        mass *= mean / count
    return count
