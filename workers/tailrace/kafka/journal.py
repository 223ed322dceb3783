"""One partition of the journal, as Kafka holds it."""

import sys
from collections.abc import Generator, Iterator

from tailrace.kafka.group import Source
from tailrace.kafka.reader import PartitionReader
from tailrace.state.framing import Entry, Framing, is_of_page
from tailrace.state.origin import Origin
from tailrace.state.page_store import DiskPageStore
from tailrace.state.replay import Replayer, last_snapshot_onwards
from tailrace.state.segments import Published
from tailrace.topology import Topology

FIRST_WINDOW, LONGEST_WINDOW = 64, 256
AUDITED = ("predictions", "votes", "examples", "queries")


class Journal:
    def __init__(self, topology: Topology, number: int, keys: list[bytes], reader: PartitionReader) -> None:
        self.source = Source(topology.journal_topic, number)
        self.framing = Framing(keys, *self.source)
        self._topology, self._reader = topology, reader

    def replayer(
        self, origin: Origin, page_store: DiskPageStore, memory_bytes: int | None = None
    ) -> Replayer:
        return Replayer(self._topology, origin, self.framing, page_store, self.entries_between, memory_bytes)

    def entries_between(self, start: int, end: int) -> Iterator[list[Entry]]:
        begun: dict[bytes, list[bytes]] = {}
        first, last = self._reader.bounds(self.source)
        for records in self._reader.read(self.source, max(start, first), last if end == sys.maxsize else end):
            yield self.framing.entries([record.value() or b"" for record in records], begun)

    def tail(self) -> Generator[None, None, list[Entry] | None]:
        """Read back from the end, only as far as the last whole snapshot. None if it was never written to."""
        first, end = self._reader.bounds(self.source)
        records: list[bytes] = []
        entries: list[Entry] = []
        window, empty = FIRST_WINDOW, first == 0
        while end > first and last_snapshot_onwards(entries) is None:
            start = max(first, end - window)
            values = yield from self._reader.values(self.source, start, end)
            records[:0], empty = [value for value in values if not is_of_page(value)], empty and not values
            # Small records can be read in long windows. Of large ones, little may be read in vain.
            longest = LONGEST_WINDOW if sum(map(len, values)) > 2**24 else 16 * LONGEST_WINDOW
            entries, end, window = self.framing.entries(records), start, min(2 * window, longest)
        return None if empty else entries


def output_ends(topology: Topology, number: int, reader: PartitionReader) -> Published:
    topics = [topic for output, topic in topology.output_topics.items() if output in AUDITED]
    return {topic: reader.bounds(Source(topic, number))[1] for topic in topics}
