"""Finds the producers' partitioner, which says where the label of a waiting row will arrive."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.compiled import Ints
from tailrace.errors import ConfigError
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Source
from tailrace.records.placement import HASHES

SAMPLED_OFFSETS = 200

Homes = Callable[[list[Any]], Ints]
"""From keys, or ids, to their partitions."""


def homes_in(topic: str, reader: PartitionReader, count: int, named: str | None) -> Homes:
    """By the partitioner that explains the topic's latest keys, each under some count that it once had."""
    keys: list[bytes] = []
    found: list[int] = []
    has_keyless = False
    sources = [Source(topic, n) for n in range(count)]
    firsts, ends = reader.firsts(sources), reader.ends(sources)
    for source, end in ends.items():
        for raw in reader.read(source, max(firsts[source], end - SAMPLED_OFFSETS), end):
            keys += filter(None, raw.keys)
            has_keyless |= not all(raw.keys)
            found += [source.partition] * (len(keys) - len(found))

    hashes = {_plain(name.split()[0]): hashed for name, hashed in HASHES.items()}
    fitting = [name for name, hashed in hashes.items() if _explains(hashed(keys), np.array(found), count)]
    chosen = [name for name in fitting if named is None or name == _plain(named)]
    if not fitting or (has_keyless and not keys):
        raise ConfigError(
            f"The keys of {topic} follow no partitioner that Tailrace knows, so it cannot tell where their "
            "labels will go. Use `--partitions 1`, or set `rekey: true` and run `tailrace rekey` first."
        )
    if len(chosen) != 1:
        raise ConfigError(
            f"Name the producers' partitioner with --partitioner. The keys fit: {', '.join(fitting)}."
        )
    return lambda keys: hashes[chosen[0]]([key or b"" for key in keys]) % count


def _explains(hashes: Ints, partitions: Ints, count: int) -> bool:
    for earlier_count in range(count, 0, -1):
        is_unexplained = hashes % earlier_count != partitions
        hashes, partitions = hashes[is_unexplained], partitions[is_unexplained]
    return not len(hashes)


def _plain(name: str) -> str:
    return name.replace("-", "").lower()
