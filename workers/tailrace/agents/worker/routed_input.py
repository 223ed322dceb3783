"""One partition of a routed topic: hands its parcels to their lanes, in bounded memory.

Workers route at different speeds, so the lane that the merge waits for may lie far ahead in the
partition. A lane with no room lets its parcels pass, and reads them again when its turn comes.
"""

import math
import time
from collections.abc import Callable

from tailrace.engine.join.routed_merge import Lanes
from tailrace.engine.join.source_buffer import Gap, Lane
from tailrace.kafka.group import Batch, Group, Source, raw_records
from tailrace.kafka.logs import Logs
from tailrace.records.parcels import Parcel, Unpacker

HELD_BYTES = 128 * 2**20
"""For all of a worker's partitions. Lanes that have less than their share may take as much again."""
LONGEST_REREAD_S = 1.0
STAY_RESUMED_S = 1.0


class RoutedInput:
    def __init__(
        self,
        source: Source,
        lanes: Lanes,
        side: int,
        start: int,
        partitions: int,
        on_gap: Callable[[Lane, Gap], None],
    ) -> None:
        self.source = source
        self.source_ends: list[int] = []
        self.bytes_read = 0
        self._lanes, self._side, self._partitions, self._on_gap = lanes, side, partitions, on_gap
        self._own = lanes.sides[side]
        self._unpacker, self._next = Unpacker(source.topic, partitions), start
        self._room, self._paused, self._needed_s = HELD_BYTES, False, 0.0
        self._may_have_work = False

    @property
    def offset(self) -> int:
        """Nothing before it is still to be applied. The cursor says what is, of the rest."""
        needed = (at for lane in self._own if (at := lane.needed_from) is not None)
        return min([*needed, self._unpacker.whole_before(self._next)])

    @property
    def lag(self) -> int:
        """This partition's share of the input records that it has yet to pass, routed or not."""
        ends = zip(self._own, self.source_ends, strict=False)
        return math.ceil(sum(max(end - max(lane.applied, 0), 0) for lane, end in ends) / self._partitions)

    @property
    def passed(self) -> float:
        return sum(max(lane.applied, 0) for lane in self._own) / self._partitions

    @property
    def has_work(self) -> bool:
        """Most of many partitions have none at most polls, and then no lane need be looked at."""
        self._may_have_work = self._may_have_work and any(lane.needed_from is not None for lane in self._own)
        return self._may_have_work

    def take(self, batch: Batch, group: Group, now_s: float) -> None:
        self._room = HELD_BYTES // max(len(group.assignment), 1)
        for raw in batch.records.get(self.source, ()):
            for at, parcels in self._unpacker.shipments(raw):
                room = self._room - self._held_bytes
                for parcel in parcels:
                    self.bytes_read += len(parcel.packed)
                    if (lane := self._lanes.lane(self._side, parcel.source)).missed_at is None:
                        room -= self._offer(lane, parcel, at, room)
            self._next, self._may_have_work = int(raw.offsets[-1]) + 1, True
        self._next = max(self._next, batch.ends.get(self.source, 0))
        if not (self.has_work or self._paused):
            return

        blocker = self._lanes.blocker
        if blocker and blocker.is_label == self._side and blocker.is_empty and blocker.missed_at is None:
            self._needed_s = now_s
        full = self._held_bytes > self._room / (4 if self._paused else 2)
        behind = any(lane.missed_at is not None for lane in self._own)
        pause = (full or behind) and now_s > self._needed_s + STAY_RESUMED_S
        if pause != self._paused:
            group.set_paused(self.source, pause)
            self._paused = pause

    @property
    def _held_bytes(self) -> int:
        return sum(lane.held_bytes for lane in self._own)

    def _offer(self, lane: Lane, parcel: Parcel, at: int, room: int) -> int:
        """Return the bytes that the lane took."""
        before = lane.held_bytes
        if lane.needs_room_for(parcel) and room <= 0 and before > self._room // len(self._own):
            lane.missed_at = at
            return 0
        if gap := lane.gap_before(parcel):
            self._on_gap(lane, gap)
        lane.accept(parcel, at)
        return lane.held_bytes - before

    def read_again(self, start: int, wanted: Lane, logs: Logs) -> None:
        """Until the wanted lane is full. Others that were missed from here on catch up with it."""
        catching_up = {lane for lane in self._own if lane.missed_at is not None and lane.missed_at >= start}
        unpacker, reached = Unpacker(self.source.topic, self._partitions), start
        until_s = time.monotonic() + LONGEST_REREAD_S
        for lane in catching_up:
            lane.missed_at = None
        for messages in logs.read(self.source, start, self._next):
            for at, parcels in unpacker.shipments(raw_records(messages)):
                room = self._room - self._held_bytes
                for parcel in parcels:
                    lane = self._own[parcel.source]
                    if lane in catching_up and lane.missed_at is None:
                        room -= self._offer(lane, parcel, at, room)
            reached = (messages[-1].offset() or 0) + 1 if messages else reached
            # A shipment that is cut short would be begun again and again.
            out_of_time = time.monotonic() > until_s and (
                unpacker.whole_before(reached) > start or not messages
            )
            if wanted.missed_at is not None or out_of_time:
                for lane in catching_up:
                    if lane.missed_at is None:
                        lane.missed_at = unpacker.whole_before(reached)
                return
