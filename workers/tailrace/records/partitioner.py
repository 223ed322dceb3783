"""Java's partitioner, which librdkafka calls murmur2: it decides which rows share a model."""

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Ints, kernel

_SEED, _MULTIPLIER, _LOW_32_BITS = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


def partitions_of(keys: list[bytes | None], partitions: int) -> Ints:
    """A record with no key goes where an empty key does.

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
