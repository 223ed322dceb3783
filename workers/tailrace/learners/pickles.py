"""Saves the models of other libraries, which have no plain state."""

import functools
import io
import pickle
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

_DEEPEST_PICKLE = 200_000
_PYTHON_FRAMES_PER_C_CALL = 2
_PICKLE_STACK_BYTES = 200 * 2**20

_version = functools.cache(version)


def pickled(model: object) -> bytes:
    """With room to go deep: River's regression trees link a node for each value of a rising feature."""
    limit, stack = sys.getrecursionlimit(), threading.stack_size(_PICKLE_STACK_BYTES)
    sys.setrecursionlimit(_DEEPEST_PICKLE)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_dumps, model).result()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(stack)


def _dumps(model: object) -> bytes:
    try:
        return pickle.dumps(model, protocol=5)
    except RecursionError:
        # Python 3.12 and 3.13 give C code a fixed recursion limit, which no setting raises.
        return _dumps_in_python(model)


def _dumps_in_python(model: object) -> bytes:
    """Slower, but Python's own frames count only against the limit that we can set."""
    file = io.BytesIO()
    # Under protocol 5, some versions of this pickler fail on a second empty array.
    pickler: Any = pickle._Pickler(file, protocol=4)

    def save_reduce(*parts: Any, obj: object = None) -> None:
        pickle._Pickler.save_reduce(pickler, *parts, obj=obj)  # type: ignore[attr-defined]

    # It is called with `*parts`. Such a call goes through C for a bound method, but not for a function.
    pickler.save_reduce = save_reduce
    sys.setrecursionlimit(_DEEPEST_PICKLE * _PYTHON_FRAMES_PER_C_CALL)
    pickler.dump(model)
    return file.getvalue()


def saved(model: object, library: str) -> dict[str, Any]:
    return {"pickle": pickled(model), "version": _version(library)}


def loaded(state: Mapping[str, Any], library: str) -> Any:
    # Such a pickle may well load, and then fail on use or answer wrongly.
    if state["version"] != _version(library):
        raise ValueError(f"it was saved under {library} {state['version']}, and this is {_version(library)}")
    return pickle.loads(state["pickle"])
