"""Picks some of a run's records."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints
from tailrace.engine.events import LABEL, ROW, Events
from tailrace.records.blocks import Block

Records = TypeVar("Records", bound=Block)


def taken(block: Records, positions: Ints) -> Records:
    picks, columns = positions.tolist(), list[Any]()
    for name in block.__match_args__:
        values = getattr(block, name)
        columns.append(
            list(map(values.__getitem__, picks)) if isinstance(values, list) else values[positions]
        )
    return type(block)(*columns)


def selected(events: Events, keep: NDArray[np.bool_]) -> Events:
    if keep.all():
        return events
    rows, labels = (np.flatnonzero(keep[events.kinds == kind]) for kind in (ROW, LABEL))
    records = taken(events.features, rows), taken(events.labels, labels)
    return Events(events.kinds[keep], events.read[keep], events.times_ms[keep], *records)
