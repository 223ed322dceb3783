"""Where `rekey: true` sends a record, and its place in time there. Workers and backtests share it.

A routed partition applies its records by rank; on a tie labels first, then by source partition and offset.
"""

from typing import NamedTuple

import numpy as np

from tailrace.compiled import Ints
from tailrace.records.blocks import Block
from tailrace.records.partitioner import partitions_of
from tailrace.records.ranks import ranked, trusted_jump_ms


class Routes(NamedTuple):
    destinations: Ints
    ranks_ms: Ints
    """See `ranks_of`."""
    windows: Ints | None = None
    """What the records carry, if they have windows. See `Carried`."""


def ranks_of(times_ms: Ints, rank_before_ms: int, wait_ms: int, *, are_labels: bool) -> Ints:
    """For the next records of a source partition. Ranks never go back."""
    own_ms = ranked(np.array(times_ms), rank_before_ms, trusted_jump_ms(wait_ms), are_labels, True)
    ranks_ms: Ints = np.maximum(np.maximum.accumulate(own_ms), rank_before_ms)
    return ranks_ms


def destinations_of(block: Block, source: int, partitions: int) -> Ints:
    """Route by murmur2 of the id. A record with none keeps its partition's number, as far as it can."""
    ids = block.ids
    if not all(ids):
        # A rejected label must reach its row, which would otherwise get the default one.
        ids = [reject.row_id if reject else row_id for row_id, reject in zip(ids, block.rejects, strict=True)]
    destinations = partitions_of([row_id.encode() if row_id else None for row_id in ids], partitions)
    if not all(ids):
        destinations[[not row_id for row_id in ids]] = source % partitions
    return destinations
