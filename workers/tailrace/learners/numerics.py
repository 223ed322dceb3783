"""What the learners' kernels share.

Numba compiles these functions into their callers, and its cache watches only the caller's file. So no
kernel calls into any module but this one, and after editing this one you must delete the `*.nbi` files.

Nothing uses fast maths or BLAS, which may add in any order. Inner loops instead run along rows that do not
depend on each other, which vectorises and keeps every bit.
"""

import math
from typing import cast

import numba

from tailrace.compiled import Floats, Function, Ints


def lean_kernel(function: Function) -> Function:
    """Compile like `kernel`, for code that allocates no array.

    Such code needs no reference counts, which otherwise cost more than a small model's arithmetic.
    """
    options = {"cache": True, "nogil": True, "error_model": "numpy", "_nrt": False}
    return cast(Function, numba.njit(**options)(function))  # type: ignore[call-overload]


@lean_kernel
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


@lean_kernel
def uniform(generator: Ints) -> float:
    """Draw from [0, 1) with the drand48 generator, whose whole state is `generator[0]`."""
    generator[0] = (generator[0] * 0x5DEECE66D + 11) & (2**48 - 1)
    return float(generator[0] / 2.0**48)
