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


def __dir__() -> list[str]:
    return __all__
