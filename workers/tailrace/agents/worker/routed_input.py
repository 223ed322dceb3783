"""One partition of a routed topic: hands its batches to their buffers, in bounded memory.

Workers route at different speeds, so the buffer that the merge waits for may lie far ahead in the
partition. A buffer with no room lets its batches pass, and reads them again when its turn comes.
"""

import math
from collections.abc import Callable

from tailrace import clock
from tailrace.engine.join.source_buffer import Gap, SourceBuffer
from tailrace.engine.join.source_buffers import SourceBuffers
from tailrace.kafka.group import Batch, Group
from tailrace.kafka.reader import PartitionReader
from tailrace.records.decode import Source
from tailrace.records.routed_batches import RoutedBatch, Unpacker

HELD_BYTES = 128 * 2**20
"""For all of a worker's partitions. Buffers that have less than their share may take as much again."""
LONGEST_REREAD_S = 1.0
STAY_RESUMED_S = 1.0


class RoutedInput:
    def __init__(
        self,
        source: Source,
        buffers: SourceBuffers,
        side: int,
        start: int,
        partitions: int,
        on_gap: Callable[[SourceBuffer, Gap], None],
    ) -> None:
        self.source = source
        self.source_ends: list[int] = []
        self.bytes_read = 0
        self._buffers, self._side, self._partitions, self._on_gap = buffers, side, partitions, on_gap
        self._own = buffers.sides[side]
        self._unpacker, self._next = Unpacker(source.topic, partitions), start
        self._room, self._paused, self._needed_s = HELD_BYTES, False, 0.0
        self._may_have_work = False

    @property
    def offset(self) -> int:
        """Nothing before it is still to be applied. The cursor says what is, of the rest."""
        needed = (at for buffer in self._own if (at := buffer.needed_from) is not None)
        return min([*needed, self._unpacker.whole_before(self._next)])

    @property
    def lag(self) -> int:
        """This partition's share of the input records that it has yet to pass, routed or not."""
        ends = zip(self._own, self.source_ends, strict=False)
        return math.ceil(
            sum(max(end - max(buffer.next_offset, 0), 0) for buffer, end in ends) / self._partitions
        )

    @property
    def passed(self) -> float:
        """What lies behind it, counted as `lag` counts what lies ahead."""
        return sum(max(buffer.next_offset, 0) for buffer in self._own) / self._partitions

    @property
    def has_work(self) -> bool:
        """Most of many partitions have none at most polls, and then no buffer need be looked at."""
        self._may_have_work = self._may_have_work and any(
            buffer.needed_from is not None for buffer in self._own
        )
        return self._may_have_work

    def take(self, batch: Batch, group: Group, now_s: float) -> None:
        self._room = HELD_BYTES // max(2 * len(group.assignment), 1)
        for raw in batch.records.get(self.source, ()):
            for at, batches in self._unpacker.shipments(raw):
                room = self._room - self._held_bytes
                for routed in batches:
                    self.bytes_read += len(routed.packed)
                    if (buffer := self._buffers.buffer(self._side, routed.source)).missed_at is None:
                        room -= self._offer(buffer, routed, at, room)
            self._next, self._may_have_work = int(raw.offsets[-1]) + 1, True
        self._next = max(self._next, batch.ends.get(self.source, 0))
        if not (self.has_work or self._paused):
            return

        blocker = self._buffers.merge.blocker
        if blocker and blocker.is_label == self._side and blocker.is_empty and blocker.missed_at is None:
            self._needed_s = now_s
        full = self._held_bytes > self._room / (4 if self._paused else 2)
        behind = any(buffer.missed_at is not None for buffer in self._own)
        pause = (full or behind) and now_s > self._needed_s + STAY_RESUMED_S
        if pause != self._paused:
            group.set_paused(self.source, pause)
            self._paused = pause

    def read_by_hand(self, end: int) -> None:
        """With no group to poll: every buffer is to read the partition by `read_again`, up to this offset."""
        for buffer in self._own:
            buffer.missed_at = self._next
        self._next = end
        self._may_have_work = True

    @property
    def _held_bytes(self) -> int:
        return sum(buffer.held_bytes for buffer in self._own)

    def _offer(self, buffer: SourceBuffer, routed: RoutedBatch, at: int, room: int) -> int:
        """Return the bytes that the buffer took."""
        before = buffer.held_bytes
        if buffer.needs_room_for(routed) and room <= 0 and before > self._room // len(self._own):
            buffer.missed_at = at
            return 0
        if gap := buffer.gap_before(routed):
            self._on_gap(buffer, gap)
        buffer.accept(routed, at)
        return buffer.held_bytes - before

    def read_again(self, start: int, wanted: SourceBuffer, reader: PartitionReader) -> None:
        """Until the wanted buffer is full. Others that were missed from here on catch up with it."""
        catching_up = {
            buffer for buffer in self._own if buffer.missed_at is not None and buffer.missed_at >= start
        }
        unpacker, reached = Unpacker(self.source.topic, self._partitions), start
        until_s = clock.monotonic() + LONGEST_REREAD_S
        for buffer in catching_up:
            buffer.missed_at = None
        for raw in reader.read(self.source, start, self._next):
            for at, batches in unpacker.shipments(raw):
                room = self._room - self._held_bytes
                for routed in batches:
                    buffer = self._own[routed.source]
                    if buffer in catching_up and buffer.missed_at is None:
                        room -= self._offer(buffer, routed, at, room)
            reached = int(raw.offsets[-1]) + 1 if raw.keys else reached
            # A shipment that is cut short would be begun again and again.
            out_of_time = clock.monotonic() > until_s and (
                unpacker.whole_before(reached) > start or not raw.keys
            )
            if wanted.missed_at is not None or out_of_time:
                for buffer in catching_up:
                    if buffer.missed_at is None:
                        buffer.missed_at = unpacker.whole_before(reached)
                return
