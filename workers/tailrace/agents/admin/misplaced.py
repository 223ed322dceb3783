"""After partitions were added to the inputs: where keys now go, and the records that came before that."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tailrace import clock
from tailrace.compiled import Ints
from tailrace.engine.join.merge import Merge, Records
from tailrace.engine.partition import Applied
from tailrace.errors import ConfigError
from tailrace.kafka.group import Source
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Decoder, RawRecords
from tailrace.records.placement import HASHES
from tailrace.state.journal import Journalled
from tailrace.state.segments import Offsets
from tailrace.topology import Topology

SAMPLED_OFFSETS, RUN = 200, 2_048

Place = Callable[[list[Any]], Ints]
"""From keys to their partitions."""


def placement_of(topology: Topology, reader: PartitionReader, old: int, new: int, named: str | None) -> Place:
    """By the partitioner that explains the latest features, under the old count or the new."""
    if not topology.has_labels:
        return lambda keys: np.zeros(len(keys), np.int64)  # No row waits, so none has to move.
    keys, found, keyless = list[bytes](), list[int](), 0
    for number in range(new):
        source = Source(topology.features.topic, number)
        first, end = reader.bounds(source)
        for raw in _runs(reader, source, max(first, end - SAMPLED_OFFSETS), end):
            keys += filter(None, raw.keys)
            keyless += not all(raw.keys)
            found += [number] * (len(keys) - len(found))
    hashes = {name.split()[0].replace("-", "").lower(): hashed for name, hashed in HASHES.items()}
    fitting = [name for name, hashed in hashes.items() if np.all(hashed(keys) % old == np.array(found) % old)]
    moved = np.array(found) >= old
    fitting = [name for name in fitting if np.all((hashes[name](keys) % new == found)[moved])]
    chosen = [name for name in fitting if named is None or name == named.replace("-", "").lower()]
    if not fitting or (keyless and not keys):
        raise ConfigError(
            f"The keys of {topology.features.topic} follow no partitioner that Tailrace knows, so it cannot "
            "tell where their labels will go. Start a topology of a new name, with rekey: true."
        )
    if len(chosen) != 1:
        raise ConfigError(
            f"Name the producers' partitioner with --partitioner. The keys fit: {', '.join(fitting)}."
        )
    return lambda keys: hashes[chosen[0]]([key or b"" for key in keys]) % new


def apply_misplaced(
    state: Journalled, number: int, reader: PartitionReader, place: Place
) -> Iterator[tuple[Applied, Offsets]]:
    """Apply a partition's unread records, up to the last whose key now goes elsewhere.

    No wait ends meanwhile, since a label may lie in a new partition.
    """
    topology, merge = state.partition.topology, Merge.after(state.partition)
    if not topology.has_labels:
        return
    sources = [Source(topic, number) for topic in topology.joined_topics]
    offsets, ends = list(state.offsets), [reader.bounds(source)[1] for source in sources]
    needed, read = list(offsets), list(offsets)
    for side, source in enumerate(sources):
        for raw in _runs(reader, source, offsets[side], ends[side]):
            astray = raw.offsets[(place(raw.keys) != number) & np.array(list(map(bool, raw.keys)))]
            needed[side] = int(astray.max(initial=needed[side] - 1)) + 1

    def blocks(side: int, decode: Callable[[RawRecords, int], Records]) -> Iterator[Records]:
        while read[side] < ends[side]:
            start = read[side]
            read[side] = min(start + 10 * RUN, ends[side])
            # The two sides share the reader, so a read must be over before any of it is given out.
            polls = _runs(reader, sources[side], start, read[side])
            if decoded := [decode(raw, clock.now_ms()) for raw in polls]:
                yield decoded[0].joined(decoded)

    decoder = Decoder(topology)
    rows, labels = blocks(0, decoder.features), blocks(1, decoder.labels)
    while any(offset < wanted for offset, wanted in zip(offsets, needed, strict=True)):
        merge.features.fill(rows)
        merge.labels.fill(labels)
        if events := merge.peek(RUN, drained_is_complete=False):
            events.read[:] = 0
            applied = state.apply(events, sys.maxsize)
            merge.drop(applied.events)
            offsets = [merge.features.next_offset(read[0]), merge.labels.next_offset(read[1])]
            yield applied, Offsets(*offsets)


def _runs(reader: PartitionReader, source: Source, start: int, end: int) -> Iterator[RawRecords]:
    return (raw for raw in reader.read(source, start, end) if raw.keys)
