"""An arm is one thing that is compared: a topology, with a value for each setting that varies."""

import sys
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tailrace.errors import ConfigError
from tailrace.experiments.definition import Experiment, Variant
from tailrace.text import shortened
from tailrace.topology.load import load_document
from tailrace.topology.sections import from_name
from tailrace.training.jobs import Params
from tailrace.training.spaces import Axis, SearchSpace, value_of

Document = dict[str, Any]


@dataclass(frozen=True)
class Arm:
    topology: str
    settings: dict[str, Any] = field(default_factory=dict)
    joint: bool = False
    """It learns the tasks mixed."""

    @property
    def name(self) -> str:
        """
        >>> Arm("forest", {"models.f.with.n_models": 10, "drift": {"use": "ddm"}}).name
        'forest n_models=10 drift=ddm'
        """
        ends = [path.rpartition(".")[2] for path in self.settings]
        keys = ends if len(set(ends)) == len(ends) else list(self.settings)
        values = (f"{key}={spelled(value)}" for key, value in zip(keys, self.settings.values(), strict=True))
        return " ".join([self.topology, *values, *["(joint)"] * self.joint])

    def name_within(self, most: int) -> str:
        """Arms differ in their values, so the keys go first.

        >>> Arm("forest", {"models.f.with.n_models": 10, "models.f.with.max_depth": 4}).name_within(24)
        'forest 10, 4'
        """
        bare = f"{self.topology} {', '.join(map(spelled, self.settings.values()))}{' (joint)' * self.joint}"
        return shortened(bare if self.settings and len(self.name) > most else self.name, most)


def spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if not isinstance(value, dict):
        return str(value)
    if "use" not in value:
        return f"({', '.join(f'{key}={spelled(inner)}' for key, inner in value.items())})"
    rest = {key: inner for key, inner in value.items() if key not in ("use", "with")}
    settings = rest | (value["with"] if isinstance(value.get("with"), dict) else {})
    return f"{value['use']}{spelled(settings) if settings else ''}"


class Arms:
    def __init__(self, experiment: Experiment, folder: Path) -> None:
        base = _document(experiment.base, folder)
        self.documents = {
            name: merged(base, _document(variant, folder)) for name, variant in experiment.topologies.items()
        }
        self.baseline = Arm(experiment.baseline_name)
        self.axes: dict[str, dict[str, Axis]] = {
            name: experiment.base.vary | variant.vary for name, variant in experiment.topologies.items()
        }
        searched = {name: axes for name, axes in self.axes.items() if axes or name != experiment.baseline}
        self.space = SearchSpace(
            {name: {f"{name}.{path}": axis for path, axis in axes.items()} for name, axes in searched.items()}
        )

    def at(self, point: Params) -> Arm:
        name = point["candidate"]
        axes = self.axes[name].items()
        return Arm(name, {path: value_of(axis, point[f"{name}.{path}"]) for path, axis in axes})

    def grid(self, joint: list[str]) -> list[Arm]:
        """The baseline comes first."""
        arms = [self.baseline, *map(self.at, self.space.grid())]
        arms += [Arm(arm.topology, arm.settings, joint=True) for arm in arms if arm.topology in joint]
        return list({arm.name: arm for arm in arms}.values())


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> Document:
    """`features` and `labels` are merged key by key. Any other key is replaced whole."""
    document = {**below, **above}
    for key in ("features", "labels"):
        if isinstance(below.get(key), dict) and isinstance(above.get(key), dict):
            document[key] = below[key] | above[key]
    return document


def with_settings(document: Document, settings: Mapping[str, Any], source: str) -> Document:
    """
    >>> with_settings({"models": {"m": ["scale", "knn"]}}, {"models.m.1.with.k": 3}, "")
    {'models': {'m': ['scale', {'use': 'knn', 'with': {'k': 3}}]}}
    """
    document = deepcopy(document)
    for path, value in settings.items():
        *outer, last = path.split(".")
        holder: Any = document
        for depth, part in enumerate(outer):
            key = _key_in(holder, part, f"{source}.vary.{path}")
            if isinstance(holder, dict) and holder.get(key) is None:
                if outer[:depth] == ["models"]:
                    raise ConfigError(f"{source}.vary.{path}: the topology has no member {part!r}.")
                holder[key] = {}
            holder[key] = from_name(holder[key])
            holder = holder[key]
        holder[_key_in(holder, last, f"{source}.vary.{path}")] = deepcopy(value)
    return document


def _key_in(holder: Any, part: str, where: str) -> Any:
    if isinstance(holder, dict):
        return part
    if not isinstance(holder, list):
        raise ConfigError(f"{where}: {part!r} follows a plain value, which has no keys.")
    if not (part.isdecimal() and int(part) < len(holder)):
        raise ConfigError(f"{where}: in a list, {part!r} should be a position from 0 to {len(holder) - 1}.")
    return int(part)


def _document(variant: Variant, folder: Path) -> Document:
    keys = variant.model_extra or {}
    if not variant.origin:
        return keys
    path = folder / variant.origin
    if not isinstance(document := load_document(path), dict):
        raise ConfigError(f"{path}: expected the keys of a topology.")
    sys.path.append(str(path.resolve().parent))
    return merged(document, keys)
