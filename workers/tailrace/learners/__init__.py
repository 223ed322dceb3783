"""Compiled learners. Each is an ordinary River estimator, and plays a whole tape in one call.

Importing this package loads nothing: an estimator's module is imported when it is first named.
"""

from importlib import import_module
from typing import Any

from tailrace.learners.first_release import resolve_old_names
from tailrace.learners.registry import MODELS

resolve_old_names()

_EXPORTS = {
    name: (module, entry.extra)
    for entry in MODELS.values()
    for path in map(entry.path, entry.tasks)
    if path is not None and path.startswith("tailrace.")
    for module, name in [path.rsplit(".", 1)]
}

# Those that need an extra can be named too, but `import *` must work without it.
__all__ = sorted(name for name, (_, extra) in _EXPORTS.items() if extra is None)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name][0]), name)


def estimator_named(name: str) -> Any:
    """The class of ours that pickles call by this name, or None."""
    if name in _EXPORTS:
        return __getattr__(name)
    packages = (import_module(f"{__name__}.{package}") for package in ("scikit", "ensembles"))
    return next((getattr(package, name) for package in packages if name in package.__all__), None)


def unpickled(name: str, settings: dict[str, Any], version: int, state: dict[str, Any]) -> Any:
    """The one function of ours that an estimator's pickle names. Its path and arguments must stay."""
    kind = estimator_named(name)
    if kind is None:
        raise ValueError(f"This pickle holds a {name}, which this version of Tailrace lacks. Upgrade it.")
    estimator = kind.__new__(kind)
    estimator.__setstate__(kind._with_defaults(settings) | state | {"_pickle_version": version})
    return estimator


def __dir__() -> list[str]:
    return __all__
