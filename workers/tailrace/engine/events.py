"""A partition's input in the order that it is applied. This is what the journal holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.records.blocks import NO_TIME, FeatureBlock, LabelBlock

# What an event is.
ROW, LABEL, TICK, LABELS_LOST = range(4)

# Which topics are known to have been read up to the event's time.
FEATURES_READ, LABELS_READ = 1, 2
BOTH_READ = FEATURES_READ | LABELS_READ

Flags = NDArray[np.uint8]


@dataclass(slots=True)
class Events:
    """The nth `ROW` event is `features[n]`, and the nth `LABEL` event is `labels[n]`."""

    kinds: Flags
    read: Flags
    times_ms: Ints
    features: FeatureBlock
    labels: LabelBlock

    @classmethod
    def interleave(
        cls,
        is_label: NDArray[np.bool_],
        features: FeatureBlock,
        labels: LabelBlock,
        read: Flags | None = None,
    ) -> Self:
        """Put records in a given order. By default nothing earlier can still come on either topic."""
        times_ms = np.empty(len(is_label), dtype=np.int64)
        times_ms[is_label], times_ms[~is_label] = labels.times_ms, features.times_ms
        if read is None:
            read = np.full(len(is_label), BOTH_READ, dtype=np.uint8)
        return cls(is_label.astype(np.uint8), read, times_ms, features, labels)

    @classmethod
    def signal(cls, kind: int, read: int = 0, time_ms: int = NO_TIME) -> Self:
        """One event that is no record."""
        flags = np.array([[kind], [read]], dtype=np.uint8)
        return cls(flags[0], flags[1], np.array([time_ms]), FeatureBlock.empty(), LabelBlock.empty())

    def __len__(self) -> int:
        return len(self.kinds)

    def stopped_at(self, position: int) -> "Events":
        """The events before `position`, then a tick in place of the one that was begun there."""
        kinds = self.kinds[: position + 1].copy()
        kinds[position] = TICK
        return Events(
            kinds,
            self.read[: position + 1],
            self.times_ms[: position + 1],
            self.features[: np.count_nonzero(kinds == ROW)],
            self.labels[: np.count_nonzero(kinds == LABEL)],
        )
