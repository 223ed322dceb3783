"""Where a worker's input partitions end, by the brokers' own word. One request serves them all."""

import math
from collections.abc import Iterable

from tailrace import clock
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Source

FRESH_S = 0.5
"""An answer serves for this long. A tick speaks of a time that is at least two seconds ago."""


class SureEnds:
    def __init__(self, reader: PartitionReader) -> None:
        self._reader = reader
        self._sources: set[Source] = set()
        self._ends: dict[Source, int] = {}
        self._asked_s = -math.inf

    def watch(self, sources: Iterable[Source]) -> None:
        self._sources.update(sources)
        self._asked_s = -math.inf

    def forget_all(self) -> None:
        self._sources.clear()

    def ends_by(self, source: Source, offset: int) -> bool:
        """Whether it is sure that nothing lies beyond the offset, and that no outage holds records back."""
        if clock.monotonic() >= self._asked_s + FRESH_S:
            self._ends = self._reader.sure_ends(sorted(self._sources))
            self._asked_s = clock.monotonic()
        return offset >= self._ends.get(source, math.inf)
