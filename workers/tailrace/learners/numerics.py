"""What the learners' kernels share.

Nothing uses fast maths or BLAS, which may add in any order. Inner loops instead run along rows that do not
depend on each other, which vectorises and keeps every bit.
"""

import math

import numpy as np

from tailrace.compiled import Floats, Ints, helper, subroutine

SHARPENING_RATE = 0.01
BLUNTEST, SHARPEST = 0.1, 50.0
LONGEST_STEP = 10.0
"""In units of `SHARPENING_RATE`: one wild score must not undo what many rows have shown."""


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


@subroutine
def calibrate(scores: Floats, label: float, sharpness: Floats) -> None:
    """A softmax whose sharpness is learned. The best class stays best.

    With a NaN label, turn the scores into probabilities. Else spend them on a step down the log loss.
    """
    for k in range(len(scores)):
        scores[k] *= sharpness[0]
    if math.isnan(label):
        softmax(scores)
        return
    highest, total, expected = -math.inf, 0.0, 0.0
    for k in range(len(scores)):
        highest = max(highest, scores[k])
    for k in range(len(scores)):
        weight = math.exp(scores[k] - highest)
        total += weight
        expected += weight * scores[k]
    step = max(scores[int(label)] - expected / total, -LONGEST_STEP)
    sharpness[0] = min(max(sharpness[0] * math.exp(SHARPENING_RATE * step), BLUNTEST), SHARPEST)


@helper
def uniform(generator: Ints) -> float:
    """Draw from [0, 1) with the drand48 generator, whose whole state is `generator[0]`."""
    generator[0] = (generator[0] * 0x5DEECE66D + 11) & (2**48 - 1)
    return float(generator[0] / 2.0**48)


def new_generator(seed: int | None) -> Ints:
    """Return a state for `uniform`."""
    return np.random.default_rng(seed).integers(2**48, size=1)
