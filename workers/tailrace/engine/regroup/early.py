"""Under `labels.early`, has the members learn adopted rows as far as their own partition's members had.

Those learned each waiting row as false, and again as true if that label had come. Our members must do the
same, or the labels that are still to come would be positives with no negatives.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.engine.join.work import EARLY
from tailrace.engine.partition import Partition
from tailrace.models.columns import tape_of

MOST_POSTPONED = 65_536
"""Positives that keep a slot until their label's time. Beyond so many, the next ones are learned sooner."""


class EarlyLearning:
    def __init__(self, result: Partition) -> None:
        self._result = result
        self._postponed = np.zeros(0, EARLY)
        """In order of time. Each has a copy of its row, which may be spilled meanwhile."""

    def learn(
        self, entries: NDArray[Any], is_adopted: NDArray[np.bool_], had_label: NDArray[np.bool_]
    ) -> None:
        """Take the next waiting rows. One that has a label and did not have it has just met a parked one."""
        if not len(entries):
            return
        table = self._result.table
        starts_ms = entries["deadline_ms"] - self._result.topology.labels.wait_ms
        is_due = ~table["deferred"][entries["tag"]]
        is_false = is_due & is_adopted
        is_true = is_due & (entries["label"] == 1) & (is_adopted | ~had_label)

        copies = table.allocate(int(np.count_nonzero(is_true)))
        table.put(copies, table.rows(entries["tag"][is_true]))
        new = _examples(copies, 1, np.maximum(entries["time_ms"], starts_ms)[is_true])
        positives = _in_time_order(self._postponed, new)
        count = int(np.searchsorted(positives["clock_ms"], starts_ms[-1], side="right"))
        count = max(count, len(positives) - MOST_POSTPONED)
        self._postponed = positives[count:]
        self._play(_examples(entries["tag"][is_false], 0, starts_ms[is_false]), positives[:count])

    def finish(self) -> None:
        self._play(self._postponed[:0], self._postponed)

    def _play(self, negatives: NDArray[Any], positives: NDArray[Any]) -> None:
        if len(negatives) or len(positives):
            table, no_slots = self._result.table, np.empty(0, np.int64)
            nothing = tape_of(table, no_slots, np.empty(0))
            self._result.models.vote(nothing, 0, no_slots, _in_time_order(negatives, positives))
            table.release(positives["slot"])


def _examples(slots: NDArray[Any], label: float, times_ms: NDArray[Any]) -> NDArray[Any]:
    examples = np.zeros(len(slots), EARLY)
    examples["slot"] = slots
    examples["label"] = label
    examples["clock_ms"] = times_ms
    return examples


def _in_time_order(*parts: NDArray[Any]) -> NDArray[Any]:
    examples = np.concatenate(parts)
    ordered: NDArray[Any] = examples[np.argsort(examples["clock_ms"], kind="stable")]
    return ordered
