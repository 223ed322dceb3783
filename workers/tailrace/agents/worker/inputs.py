"""One partition of one input topic: how far it has been read, and whether there is more."""

from collections.abc import Callable
from typing import Generic

from tailrace.engine.join.merge import Queue, Records
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import RawRecords

PAUSE_FROM = 60_000
RESUME_BELOW = 20_000


class Input(Generic[Records]):
    def __init__(
        self,
        source: Source,
        queue: Queue[Records],
        decode: Callable[[RawRecords, int], Records],
        start: int,
        end: int,
        now_s: float,
    ) -> None:
        self.source, self.queue = source, queue
        self.last_record_s = now_s
        self.newest_timestamp_ms = 0
        self.first_end = end
        """Where the topic ended when we were assigned it."""
        self._decode = decode
        self._next, self._end = start, end
        self._at_end = self._paused = False
        self._drained_until_s = 0.0

    @property
    def offset(self) -> int:
        """The next record to apply."""
        return int(self.queue.head(1).offsets[0]) if len(self.queue) else self._next

    @property
    def lag(self) -> int:
        return max(self._end - self.offset, 0)

    @property
    def passed(self) -> float:
        return self.offset

    @property
    def behind_open_transaction(self) -> bool:
        return self.queue.drained and self._next < self._end

    def take(self, batch: Batch, group: Group, reader: PartitionReader, now_s: float, now_ms: int) -> None:
        for raw in batch.records.get(self.source, ()):
            self.newest_timestamp_ms = max(self.newest_timestamp_ms, int(raw.timestamps_ms.max()))
            self.queue.push(self._decode(raw, now_ms))
            self._next, self._at_end, self.last_record_s = int(raw.offsets[-1]) + 1, False, now_s
        if batch.ends.get(self.source, -1) >= self._next:
            # Steps over trailing transaction markers, which would otherwise look like lag for ever.
            self._next, self._at_end = batch.ends[self.source], True

        # The consumer has one queue for all partitions. Pausing the side ahead lets the other through.
        if not self._paused and len(self.queue) >= PAUSE_FROM:
            group.set_paused(self.source, True)
            self._paused, self._at_end = True, False
        elif self._paused and len(self.queue) < RESUME_BELOW:
            self._end = reader.bounds(self.source)[1]
            group.set_paused(self.source, False)
            self._paused = False

        self._end = max(self._end, group.last_seen_end(self.source))
        reached_end = self._next >= self._end or (self._at_end and batch.emptied)
        self.queue.drained = reached_end and not self._paused

    def is_read_to_its_end(self, reader: PartitionReader) -> bool:
        """Ask the broker: a topic that cannot be reached looks just like a quiet one from here."""
        return not len(self.queue) and reader.ends_by(self.source, self._next)

    def is_surely_drained(self, reader: PartitionReader, now_s: float) -> bool:
        """An answer serves for a second: less than the age of any record in a backlog that is complete."""
        if now_s >= self._drained_until_s and reader.ends_by(self.source, self._next):
            self._drained_until_s = now_s + 1
        return now_s < self._drained_until_s
