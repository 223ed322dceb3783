"""What the learners' kernels share.

Numba's cache watches only a kernel's own file, so a kernel calls only into that file and this one.

Nothing uses fast maths or BLAS, which may add in any order. Inner loops instead run along rows that do not
depend on each other, which vectorises and keeps every bit.
"""

import math
import zlib
from pathlib import Path
from typing import cast

import numba
import numpy as np

from tailrace.compiled import Floats, Function, Ints

_CHECKSUM = zlib.crc32(Path(__file__).read_bytes())
_LEAN = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def lean_kernel(function: Function) -> Function:
    """Compile like `kernel`, for code that allocates no array.

    Such code needs no reference counts, which otherwise cost more than a small model's arithmetic.
    """
    # The cache is named after the function: this renews it when the helpers below change.
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_LEAN)(function))  # type: ignore[call-overload]


def helper(function: Function) -> Function:
    """Compile into the kernels that call it. Python must not call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, **_LEAN}
    return cast(Function, numba.njit(**options)(function))  # type: ignore[call-overload]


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
