"""A warm start as the partition sees it: lessons of history, which come as journalled commands.

A lesson is whole in itself. Its rows are predicted and learned in the order of their times, and none
goes on waiting. So it touches no count and no score, and a restore can go on after any lesson.
"""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.compiled import Floats, Ints
from tailrace.engine.events import Events
from tailrace.engine.join import Plan
from tailrace.engine.join.work import STEP
from tailrace.engine.stages.retraining.reports import Command
from tailrace.records.blocks import FeatureBlock, LabelBlock
from tailrace.records.outputs import Notice


@dataclass(slots=True)
class Progress:
    before_ms: int | None = None
    """The time of the partition's first row. Nothing is taught that was not known before it."""
    rows: int = 0
    """How many of the file's have been gone through."""
    learned: int = 0
    too_recent: int = 0
    """The file's rows from `before_ms` on."""
    is_done: bool = False

    def notice(self) -> Notice:
        message = f"The partition learned {self.learned:,} of {self.rows:,} rows of history."
        if self.too_recent:
            message += f" Another {self.too_recent:,} are no older than its first row, and were left out."
        return Notice("warm_started", message, {"rows": self.learned, "too_recent": self.too_recent})


class Lesson(NamedTuple):
    rows: FeatureBlock
    labels: list[Any]
    """For each row, or None where it is not to be learned."""
    known_ms: Ints
    progress: Progress
    """Once it has been learned."""

    def as_events(self) -> Events:
        columns = [getattr(self.rows, name) for name in self.rows.__match_args__]
        figures = self._asdict() | {"rows": columns, "progress": list(astuple(self.progress))}
        return Events.of_commands([Command("history", figures=figures)])

    @classmethod
    def of(cls, rows: list[Any], labels: list[Any], known_ms: Ints, progress: list[Any]) -> Self:
        """From a command's figures."""
        return cls(FeatureBlock(*rows), labels, known_ms, Progress(*progress))

    @property
    def label_events(self) -> Events:
        rows = self.rows
        block = LabelBlock(rows.offsets, self.known_ms, rows.keys, rows.ids, rows.rejects, self.labels)
        return Events.interleave(np.ones(len(block), np.bool_), FeatureBlock.empty(), block)

    def plan(self, slots: Ints, labels: Floats) -> Plan:
        """`labels` has the join's number for each of ours."""
        times_ms, known = self.rows.times_ms, np.flatnonzero(np.isfinite(labels))
        steps = np.zeros(len(slots) + len(known), STEP)
        steps["slot"] = np.append(slots, slots[known])
        steps["label"] = np.append(np.full(len(slots), np.nan), labels[known])
        steps["clock_ms"] = np.append(times_ms, np.maximum(self.known_ms, times_ms)[known])
        in_order = steps[np.argsort(steps["clock_ms"], kind="stable")]
        return Plan(in_order, slots[:0], slots[:0], [], 0)
