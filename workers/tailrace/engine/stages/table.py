"""The optional parts that follow a partition's vote. Each is imported only by a topology that uses it."""

import pkgutil
from collections.abc import Callable, Collection
from typing import NamedTuple

from tailrace.engine.stages.stage import Observer, Setting
from tailrace.topology import Topology


class Kind(NamedTuple):
    path: str
    """Of a class that is made from a `Setting`."""
    is_wanted: Callable[[Topology], object]
    rests_on: tuple[str, ...]
    """Keys of the topology. An edit of one, or of a key under it, starts the observer afresh."""
    learns_history: bool = False
    """Whether it is shown the lessons of a warm start, which must not count in any figure."""


INPUTS = ("features.fields", "features.max_categories", "order of fields")

KINDS: dict[str, Kind] = {
    "quantiles": Kind(
        "tailrace.engine.stages.quantiles.Quantiles",
        lambda topology: topology.quantiles,
        ("quantiles", "model_per", "seed", *INPUTS),
        learns_history=True,
    ),
    "segments": Kind(
        "tailrace.engine.stages.segments.Segments",
        lambda t: t.threshold or t.quantiles or t.metrics.by or t.metrics.persistence,
        ("threshold", "quantiles", "metrics.by", "metrics.max_segments", "metrics.persistence", *INPUTS),
    ),
    "model_sets": Kind(
        "tailrace.engine.stages.model_cap.ModelSets",
        lambda topology: topology.model_per,
        ("model_per", *INPUTS),
        learns_history=True,
    ),
    "anomalies": Kind(
        "tailrace.engine.stages.anomalies.AnomalyAlerts",
        lambda topology: topology.anomalies and topology.anomalies.pause_ms,
        ("anomalies",),
    ),
    "active": Kind("tailrace.engine.stages.active.Queries", lambda t: t.active, ("active", "seed")),
    "new_classes": Kind(
        "tailrace.engine.stages.new_classes.stage.Novelty", lambda t: t.new_classes, ("new_classes", *INPUTS)
    ),
    "label_shifts": Kind(
        "tailrace.engine.stages.label_shifts.stage.LabelShifts",
        lambda topology: topology.drift.label_shifts and not topology.is_unsupervised,
        # No edit starts it afresh: one of `labels.map` that inverts the labels is just what it must report.
        (),
    ),
}
"""In the order in which they run."""


def observers_for(setting: Setting) -> dict[str, Observer]:
    return {
        name: pkgutil.resolve_name(kind.path)(setting)
        for name, kind in KINDS.items()
        if kind.is_wanted(setting.topology)
    }


def outlives(name: str, edited: Collection[str]) -> bool:
    """Whether an observer's state still holds after an edit of these keys."""
    return not any(
        f"{key}.".startswith(f"{base}.") or base.startswith(f"{key}.")
        for key in edited
        for base in KINDS[name].rests_on
    )
