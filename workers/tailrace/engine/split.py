"""Splits a partition. Each share has its models, and the waiting rows that are now its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.engine.partition import Partition

IsOwn = Callable[[list[Any]], NDArray[np.bool_]]


def keep_share(partition: Partition, column: str, is_own: IsOwn, *, is_new: bool) -> None:
    """Make a restored partition one of its shares. `is_own` is given rows' `ids` or `keys`.

    A parked label is known only by the hash of its id, so every share keeps it.
    """
    partition.pending.keep_only(lambda slots: is_own(partition.table[column][slots].tolist()))
    if is_new:
        # Figures add up over partitions, so only the share that keeps its number keeps them.
        partition.join.forget_totals()
        partition.scores.forget_totals()
        partition.stages.forget_totals()
        partition.control_offset = 0
