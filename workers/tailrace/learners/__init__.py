"""Compiled learners. Each is an ordinary River estimator, and plays a whole tape in one call.

Importing this package loads nothing: an estimator's module is imported when it is first named.
"""

from importlib import import_module
from typing import Any

from tailrace.learners.registry import MODELS

_MODULES = {
    name: module
    for entry in MODELS.values()
    for path in (entry.classifier, entry.regressor)
    if path is not None
    for module, name in [path.rsplit(".", 1)]
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
