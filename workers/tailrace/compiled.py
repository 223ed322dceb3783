"""One set of Numba options for all compiled code, and the array types that it takes."""

import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]

Function = TypeVar("Function", bound=Callable[..., Any])

_NO_REFERENCE_COUNTS = {"_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk."""
    return _cached(function)


def lean_kernel(function: Function) -> Function:
    """Compile like `kernel`, for code that allocates no array.

    Such code needs no reference counts, which otherwise cost more than a small model's arithmetic.
    """
    return _cached(function, **_NO_REFERENCE_COUNTS)


def helper(function: Function) -> Function:
    """Compile into the kernels that call it. It allocates no array."""
    return _registered(function, forceinline=True)


def subroutine(function: Function) -> Function:
    """Compile like `helper`, but as a call: for long or seldom-run code, which is slow to compile inline."""
    return _registered(function, forceinline=False)


def _registered(function: Function, **options: Any) -> Function:
    # Unlike `njit`, this does not compile a copy for each constant that it is called with.
    register: Any = register_jitable
    return cast(Function, register(error_model="numpy", **options, **_NO_REFERENCE_COUNTS)(function))


def _cached(function: Function, **options: Any) -> Function:
    # Numba's cache watches only a kernel's own file, but is named after the function.
    function.__qualname__ += f"_{_checksum(function.__module__):08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))


@functools.cache
def _checksum(module: str) -> int:
    """Of a module of ours and all that it imports from: their helpers and constants are compiled in."""
    path = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    if not path.is_file():
        return 0
    source = path.read_text(encoding="utf-8")
    imported = re.findall(r"^from (tailrace\.[\w.]+) import", source, re.MULTILINE)
    return zlib.crc32(f"{source}{[_checksum(name) for name in imported]}".encode())
