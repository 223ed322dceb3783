"""Opens the pickles of release 0.3.0, which hold our classes by name and their attributes as they were.

Users load them with plain `pickle.load`, so the old names must resolve by import.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class Attributes:
    """Stands in for a class that is gone. Only its attributes are read."""


GONE = "tailrace.learners.first_release:Attributes"

OLD_NAMES: dict[str, dict[str, str]] = {
    "tailrace.engine.unsupervised": {},
    "tailrace.engine.unsupervised.imported": {"_Unlabelled": GONE},
    "tailrace.learners.unsupervised.isolation": {"_Arrays": GONE},
}
"""By module of 0.3.0: where each name that has left it is now."""


class _Finder:
    """Gives each of those modules its old names, and makes up the modules that are gone."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in OLD_NAMES:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _Loader(name, ""), is_package=True)
        spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = self._find_old_name

    def _find_old_name(self, name: str) -> Any:
        if name not in OLD_NAMES[self.name]:
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        return pkgutil.resolve_name(OLD_NAMES[self.name][name])


def resolve_old_names() -> None:
    sys.meta_path.insert(0, _Finder())
