"""The events that a partition applies next: its two inputs merged by time, and ticks when they are quiet."""

from collections.abc import Callable
from typing import Any, Generic

from tailrace import clock
from tailrace.agents.worker.placement import PlacementCheck, labels_unfound
from tailrace.agents.worker.ticks import Ticker
from tailrace.engine.events import FEATURES_READ, LABELS_LOST, LABELS_READ, Events
from tailrace.engine.join.merge import Merge, Queue, Records
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.reader import PartitionReader
from tailrace.kafka.restore import Restored
from tailrace.records.blocks import FOREVER, NO_TIME
from tailrace.records.decode import Decoder, RawRecords
from tailrace.records.outputs import Notice
from tailrace.state.segments import Offsets
from tailrace.topology import Topology

PAUSE_FROM = 60_000
RESUME_BELOW = 20_000


class Input(Generic[Records]):
    """One partition of one input topic: how far it has been read, and whether there is more."""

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
        return self.queue.next_offset(self._next)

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


class JoinedIntake:
    """For inputs whose producers put a row and its label in the same partition number."""

    def __init__(
        self,
        topology: Topology,
        number: int,
        restored: Restored,
        reader: PartitionReader,
        placement: PlacementCheck,
    ) -> None:
        placement.opened(restored.state.partition.join)
        self._placement, self._unfound = placement, labels_unfound(restored.state.partition.join)
        self._state, self._reader, self._merge = restored.state, reader, Merge.after(restored.state.partition)
        decoder, now_s, start, ends = Decoder(topology), clock.monotonic(), restored.start, restored.ends
        features, labels = Source(topology.features.topic, number), Source(topology.labels.topic, number)
        self.inputs: tuple[Input[Any], ...] = (
            Input(features, self._merge.features, decoder.features, start.features, ends.features, now_s),
            Input(labels, self._merge.labels, decoder.labels, start.labels, ends.labels, now_s),
        )
        if not topology.has_labels:
            self.inputs, self._merge.labels.drained = self.inputs[:1], True
        self._ticker = Ticker(topology, self._state.partition.join, now_s)
        self._labels_lost = restored.labels_lost
        first_start = not self._state.commit and topology.labels.default is not None
        self._first_start_until_s = now_s + first_start * self._ticker.grace_s
        self.offsets_are_due = False
        """Offsets can move with no event, past transaction markers."""
        self.cursor: list[list[int]] = []
        self.routed_stamps_ms = None
        self.notices: list[Notice] = []
        for side, offset, first in zip(self.inputs, self._state.offsets, start, strict=False):
            if first > offset:
                message = f"Offsets {offset} to {first - 1} of {side.source.topic} were deleted unread."
                figures = {"topic": side.source.topic, "records": first - offset}
                self.notices.append(Notice("records_lost", message, figures))

    @property
    def offsets(self) -> Offsets:
        # The journal must not step over a gap before it holds the event that says so.
        return self._state.offsets if self._labels_lost else Offsets(*(side.offset for side in self.inputs))

    def take(self, batch: Batch, group: Group) -> None:
        now_s, now_ms = clock.monotonic(), clock.now_ms()
        for side in self.inputs:
            side.take(batch, group, self._reader, now_s, now_ms)

    def next_events(self, count: int) -> Events | None:
        if self._labels_lost:
            self._labels_lost = False
            return Events.signal(LABELS_LOST)
        return self._tick() or self._records(count)

    def drop(self, applied: Events) -> None:
        self._merge.drop(applied)
        self._placement.spread.saw(len(applied.features))
        before, self._unfound = self._unfound, labels_unfound(self._state.partition.join)
        self._placement.applied(len(applied.labels), self._unfound - before)

    def _records(self, count: int) -> Events | None:
        """A drained topic counts as complete only in a backlog that its producers have left for a while."""
        backlog = any(side.offset < side.first_end for side in self.inputs)
        age_s = (clock.now_ms() - max(side.newest_timestamp_ms for side in self.inputs)) / 1000
        complete = age_s >= self._ticker.grace_s and not any(
            side.behind_open_transaction for side in self.inputs
        )
        if backlog and complete:
            drained = (side for side in self.inputs if side.queue.drained)
            complete = all(side.is_surely_drained(self._reader, clock.monotonic()) for side in drained)
        if backlog and not complete and clock.monotonic() < self._first_start_until_s:
            # A file that was just fed must give what its backtest gives, up to the last default label.
            return self._merge.peek(count, drained_is_complete=False, to_the_end=False)
        return self._merge.peek(count, drained_is_complete=backlog and complete)

    def _tick(self) -> Events | None:
        now_s, state = clock.monotonic(), self._state
        if not self._ticker.is_time_to_look(now_s):
            return None
        self.offsets_are_due = bool(state.marks) and self.offsets != state.offsets
        if len(self.inputs) == 1:
            return None  # Nothing waits.
        quiet = [not side.lag and now_s - side.last_record_s >= self._ticker.grace_s for side in self.inputs]
        tick = self._ticker.propose(now_s, *(FOREVER if is_quiet else NO_TIME for is_quiet in quiet))
        if tick is None:
            return None
        moves_clock = tick.times_ms[0] > state.partition.join.clock_ms
        for side, flag in zip(self.inputs, (FEATURES_READ, LABELS_READ), strict=False):
            if (moves_clock or tick.read[0] & flag) and not side.is_read_to_its_end(self._reader):
                return None
        return tick
