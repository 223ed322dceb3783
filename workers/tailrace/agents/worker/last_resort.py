"""Starts the worker again, in the same process, when a member hangs while it holds the interpreter's lock.

A regular expression that backtracks for ever is an example. No Python can run then, so compiled code keeps
watch, without that lock. All that it can do is `execve`, which is as safe as a kill. It writes the member's
identity into the new environment, and the new worker sets that member aside.
"""

import atexit
import ctypes
import logging
import os
import sys
import threading
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from tailrace.compiled import Ints, kernel

log = logging.getLogger(__name__)

VARIABLE = "TAILRACE_HUNG_MEMBERS"
_DIGITS = 10
_LOOK_EVERY_MS = 50

# The cells that the threads share.
MEMBER = 0
"""The identity of the member that is being called, or 0."""
MARK = 1
"""It rises with each step or task of a member's."""
IS_STEP = 2
STEP_MS = 3
TASK_MS = 4
LOOKS = 5
"""It rises whenever the watchdog looks, and so shows that Python still runs."""
_STOP = 6

_external: Any = types.ExternalFunction
_usleep = _external("usleep", types.int32(types.uint32))
_execve = _external("execve", types.int32(types.intp, types.intp, types.intp))


def new_cells() -> "array[int]":
    return array("q", [0] * (_STOP + 1))


def arm(cells: "array[int]") -> list[int]:
    """Begin to watch. Return the identity of the member behind each earlier start of this kind."""
    earlier = [word for word in os.environ.pop(VARIABLE, "").split(",") if word.isdecimal()]
    if earlier:
        log.error("Started again, since a member hung in native code that holds the interpreter's lock")
    compile_kernel()
    thread = threading.Thread(target=_watch, args=(cells, earlier), name="tailrace-last-resort", daemon=True)
    thread.start()

    def stop() -> None:
        cells[_STOP] = True
        thread.join()  # Compiled code must not be running while the interpreter frees it.

    atexit.register(stop)
    return list(map(int, earlier))


def compile_kernel() -> None:
    _restart_when_stuck(np.ones(_STOP + 1, np.int64), np.zeros(0, np.uint8), 0, 0, 0)


def _watch(cells: "array[int]", earlier: list[str]) -> None:
    variables = [f"{name}={value}" for name, value in os.environ.items()]
    variables.append(f"{VARIABLE}={','.join([*earlier, '0' * _DIGITS])}")
    program = _CStrings([sys.executable, *sys.orig_argv[1:]])
    environment = _CStrings(variables)
    digits = np.frombuffer(environment.strings[-1], np.uint8)[-_DIGITS - 1 : -1]
    path = ctypes.addressof(program.strings[0])
    _restart_when_stuck(np.frombuffer(cells, np.int64), digits, path, program.address, environment.address)


class _CStrings:
    """A list of strings as `execve` takes it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.strings: list[Any] = [ctypes.create_string_buffer(os.fsencode(text)) for text in texts]
        self._pointers = np.array([*map(ctypes.addressof, self.strings), 0], np.uintp)
        self.address = self._pointers.ctypes.data


@kernel
def _restart_when_stuck(
    cells: Ints, digits: NDArray[np.uint8], path: int, arguments: int, environment: int
) -> None:
    # It counts its own sleeps, so that a pause of the whole process does not count.
    seen, stalled_ms = -1, 0
    while not cells[_STOP]:
        _usleep(1000 * _LOOK_EVERY_MS)
        progress, member = cells[MARK] + cells[LOOKS], cells[MEMBER]
        stalled_ms = stalled_ms + _LOOK_EVERY_MS if member and progress == seen else 0
        seen = progress
        # The extra second leaves a short limit to the watchdog, if that can still run.
        if stalled_ms > 1000 + cells[STEP_MS if cells[IS_STEP] else TASK_MS]:
            for place in range(len(digits) - 1, -1, -1):
                digits[place] = ord("0") + member % 10
                member //= 10
            _execve(path, arguments, environment)
            stalled_ms = 0
