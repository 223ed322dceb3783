"""Where `rekey: true` sends a record, and its place in time there. Workers and backtests share it.

A routed partition applies its records by rank; on a tie labels first, then by source partition and offset.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints, kernel
from tailrace.records.blocks import Block
from tailrace.records.ranks import ranked, trusted_jump_ms

_SEED, _MULTIPLIER, _LOW_32_BITS = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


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


def destinations_of(block: Block, source: int | Ints, partitions: int) -> Ints:
    """Route by murmur2 of the id. A record with none keeps its partition's number, as far as it can."""
    ids = block.ids
    if not all(ids):
        # A rejected label must reach its row, which would otherwise get the default one.
        ids = [reject.row_id if reject else row_id for row_id, reject in zip(ids, block.rejects, strict=True)]
    destinations = partitions_of([row_id.encode() if row_id else None for row_id in ids], partitions)
    if not all(ids):
        return np.where(list(map(bool, ids)), destinations, source % partitions)
    return destinations


def partitions_of(keys: list[bytes | None], partitions: int) -> Ints:
    """Java's partitioner, which librdkafka calls murmur2. A record with no key goes where an empty key does.

    >>> partitions_of([b"0", b"1", b"foobar"], 4).tolist()
    [0, 3, 2]
    """
    ends = np.cumsum([len(key or b"") for key in keys], dtype=np.int64)
    joined = np.frombuffer(b"".join(filter(None, keys)), dtype=np.uint8)
    return (_murmur2(joined, ends) & 0x7FFFFFFF) % partitions


@kernel
def _murmur2(joined: NDArray[np.uint8], ends: Ints) -> Ints:
    hashes = np.empty(len(ends), dtype=np.int64)
    start = 0
    for n, end in enumerate(ends):
        mixed = _SEED ^ (end - start)
        for at in range(start, end, 4):
            word = 0
            for byte in range(min(4, end - at)):
                word |= int(joined[at + byte]) << (8 * byte)
            if end - at >= 4:
                word = word * _MULTIPLIER & _LOW_32_BITS
                word = (word ^ word >> 24) * _MULTIPLIER & _LOW_32_BITS
                mixed = (mixed * _MULTIPLIER & _LOW_32_BITS) ^ word
            else:
                mixed = (mixed ^ word) * _MULTIPLIER & _LOW_32_BITS
        mixed = (mixed ^ mixed >> 13) * _MULTIPLIER & _LOW_32_BITS
        hashes[n] = mixed ^ mixed >> 15
        start = end
    return hashes
