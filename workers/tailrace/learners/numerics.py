"""What the learners' kernels share.

Nothing uses fast maths or BLAS, which may add in any order. Inner loops instead run along rows that do not
depend on each other, which vectorises and keeps every bit.
"""

import math

import numpy as np

from tailrace.compiled import Floats, Ints, helper


@helper
def softmax(scores: Floats) -> None:
    """Turn scores into probabilities, in place."""
    highest = -math.inf
    for k in range(len(scores)):
        highest = max(highest, scores[k])
    total = 0.0
    for k in range(len(scores)):
        scores[k] = 1.0 if scores[k] == highest else math.exp(scores[k] - highest)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total


@helper
def uniform(generator: Ints) -> float:
    """Draw from [0, 1) with the drand48 generator, whose whole state is `generator[0]`."""
    generator[0] = (generator[0] * 0x5DEECE66D + 11) & (2**48 - 1)
    return float(generator[0] / 2.0**48)


def new_generator(seed: int | None) -> Ints:
    """Return a state for `uniform`."""
    return np.random.default_rng(seed).integers(2**48, size=1)
