"""Writes schemas/state.json: the declared state of every part, and the fields of every journalled command.

It refuses to change an entry whose version has not risen, since what users have stored would no longer load.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np
from msgspec import Struct

import tailrace
from tailrace.engine.stages.table import command_types
from tailrace.parts import Part
from tailrace.state.framing import FORMAT
from tailrace.state.snapshots import Snapshot

PATH = Path(__file__).parents[1] / "schemas" / "state.json"
PACKAGES = ("learners", "evaluation", "models", "engine")
EXTRAS = ("torch", "keras")


def described(declared: Any) -> Any:
    origin, arguments = get_origin(declared), get_args(declared)
    if origin is Annotated:
        dtypes = [mark for mark in arguments if isinstance(mark, np.dtype)]
        return {"array": " ".join(map(str, dtypes[0].descr))} if dtypes else described(arguments[0])
    if origin is np.ndarray:
        return f"array of {getattr(get_args(arguments[1])[0], '__name__', 'Any')}"
    if origin is None and inspect.isclass(declared):
        return _described_class(declared)
    if origin is None:
        return str(declared)
    if inspect.isclass(origin) and issubclass(origin, Part):
        return "part"
    name = "one of" if "Union" in str(origin) or "Literal" in str(origin) else origin.__name__
    return {name: [described(argument) for argument in arguments]}


def _described_class(declared: type) -> Any:
    """A nested part has an entry of its own. A class's name is not stored, so it does not count."""
    if issubclass(declared, Part):
        return "part"
    if hasattr(declared, "_fields"):
        # A named tuple is stored by position.
        return [
            {name: described(kind)} for name, kind in get_type_hints(declared, include_extras=True).items()
        ]
    if issubclass(declared, Struct) or dataclasses.is_dataclass(declared):
        types = get_type_hints(declared, include_extras=True)
        return {name: described(kind) for name, kind in sorted(types.items()) if not name.startswith("__")}
    return declared.__name__


def _parts() -> tuple[list[type[Part]], bool]:
    """Also return whether that is all of them. Some need an extra that may not be installed."""
    is_complete = True
    for package in PACKAGES:
        for module in pkgutil.walk_packages([f"{tailrace.__path__[0]}/{package}"], f"tailrace.{package}."):
            try:
                importlib.import_module(module.name)
            except ModuleNotFoundError as error:
                if error.name not in EXTRAS:
                    raise
                is_complete = False
    ours = [part for part in _descendants(Part) if part.__module__.startswith("tailrace.")]
    return [part for part in ours if hasattr(part, "part_kind")], is_complete


def _descendants(parent: type[Part]) -> Iterator[type[Part]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


def current(published: dict[str, Any]) -> dict[str, Any]:
    parts, is_complete = _parts()
    entries: dict[str, Any] = {}
    for part in parts:
        data = {key: described(declared) for key, declared in sorted(part.declaration().items())}
        entry = {"version": part.part_version, "data": data}
        if entries.setdefault(part.part_kind, entry) != entry:
            raise SystemExit(
                f"{part.__name__} shares the kind {part.part_kind} with a part of another state."
            )
    # These have no version of their own. The journal's format stands for it.
    for tag, command in command_types().items():
        entries[f"command {tag}"] = {"version": FORMAT, "data": described(command)}
    entries["journal snapshot"] = {"version": FORMAT, "data": described(Snapshot)}
    return dict(sorted((entries if is_complete else published | entries).items()))


def faults(published: dict[str, Any], entries: dict[str, Any]) -> list[str]:
    return [
        f"The state of {kind} has changed, and its version has not. See Stored state in CONTRIBUTING.md."
        for kind, entry in entries.items()
        if entry != published.get(kind, entry) and entry["version"] <= published[kind]["version"]
    ]


def as_text(entries: dict[str, Any]) -> str:
    """An entry to a line, so that a diff names the part."""
    lines = [f"  {json.dumps(kind)}: {json.dumps(entry)}" for kind, entry in entries.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    before = json.loads(PATH.read_text())
    now = current(before)
    if found := faults(before, now):
        sys.exit("\n".join(found))
    PATH.write_text(as_text(now))
