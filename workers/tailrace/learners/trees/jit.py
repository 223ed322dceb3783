"""Compiles the trees as one unit, so that an edit to any of their files renews the cache."""

import zlib
from pathlib import Path
from typing import Any, cast

import numba

from tailrace.compiled import Function, kernel

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def entry(function: Function) -> Function:
    """A kernel that Python calls.

    Numba checks only the kernel's own file before it reuses cached code. It names the cache
    after the function, so the name carries a checksum of the files of the callees too.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"
    return kernel(function)


def helper(function: Function) -> Function:
    """A function that only compiled code calls. It may not allocate."""
    return _compile(function, forceinline=False)


def inlined(function: Function) -> Function:
    """A helper that runs for every row, where passing the arrays would cost more than the work."""
    return _compile(function, forceinline=True)


def _compile(function: Function, *, forceinline: bool) -> Function:
    # Without Numba's runtime there is no reference counting, an atomic operation an array a call.
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", forceinline=forceinline, **options)(function))
