"""The events that a partition applies next under `rekey`: its lanes merged by time, and ticks.

Whether a source is drained is asked of the brokers, never of a rekeyer, which may be slow or dead.
"""

import logging
import time
from typing import NamedTuple

from tailrace.agents.worker.routed_input import RoutedInput
from tailrace.agents.worker.ticks import Ticker
from tailrace.compiled import Ints
from tailrace.engine.events import LABEL, LABELS_LOST, ROW, TICK, Events
from tailrace.engine.join.routed_merge import BySource, Lanes
from tailrace.engine.join.source_buffer import UNSEEN, Gap, Lane
from tailrace.errors import ClusterError, TryLater
from tailrace.kafka.cuts import Cut, Cuts
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.logs import Logs
from tailrace.kafka.restore import Restored
from tailrace.kafka.topics import Topics
from tailrace.records.decode import Decoder
from tailrace.records.outputs import Notice
from tailrace.state.segments import Offsets
from tailrace.topology import Topology

log = logging.getLogger(__name__)

FRESH_S = 0.25
"""A cut that is this young serves every partition."""
SAVE_OFFSETS_EVERY_S = 3.0
"""Each input record moves the offsets of every partition, if only past an empty parcel."""
TRIM_AFTER_BYTES = 32 * 2**20
TRIM_AFTER_S = 3_600


class Routing(NamedTuple):
    """What a worker's routed intakes share."""

    topics: Topics
    logs: Logs
    cuts: Cuts
    partitions: int
    accepted: BySource
    """With --accept-gap: where the sources began when the worker started."""


class RoutedIntake:
    def __init__(self, topology: Topology, number: int, restored: Restored, routing: Routing) -> None:
        self._state, self._routing, now_s = restored.state, routing, time.monotonic()
        self._sources = topology.input_topics
        self._cut = self._first_cut = self._latest = routing.cuts.after(now_s - FRESH_S) or routing.cuts.now()
        cursor = self._state.cursor or [[UNSEEN if end else 0 for end in ends] for ends in self._cut.ends]
        self._lanes = Lanes(Decoder(topology), cursor)
        self.inputs = tuple(
            RoutedInput(Source(topic, number), self._lanes, side, start, routing.partitions, self._judge_gap)
            for side, (topic, start) in enumerate(zip(topology.joined_topics, restored.start, strict=True))
        )
        self._note(self._cut)
        self._ticker = Ticker(topology, self._state.partition.join, now_s)
        self._holds_back = not self._state.commit and topology.labels.default is not None
        self._routed_records_lost = restored.start != self._state.offsets
        self._trimmed = [(now_s, 0), (now_s, 0)]
        self._try_later: TryLater | None = None
        self.offsets_are_due, self._save_offsets_s = False, now_s
        self.routed_stamps_ms: tuple[Ints, Ints] | None = None
        self.notices: list[Notice] = []

    @property
    def offsets(self) -> Offsets:
        return Offsets(*(side.offset for side in self.inputs))

    @property
    def cursor(self) -> list[list[int]]:
        return self._lanes.cursor

    def take(self, batch: Batch, group: Group) -> None:
        if self._try_later:
            raise self._try_later
        now_s = time.monotonic()
        for side in self.inputs:
            side.take(batch, group, now_s)
        self._trim(now_s)

    def next_events(self, count: int) -> Events | None:
        if self._try_later:
            return None
        try:
            return self._lanes.peek(count) or self._tick() or self._records(count)
        except TryLater as reason:
            self._try_later = reason  # It is raised once all that was applied has been committed.
            return None

    def drop(self, applied: Events) -> None:
        stamps_ms, kinds = self._lanes.drop(applied), applied.kinds[applied.kinds <= LABEL]
        self.routed_stamps_ms = stamps_ms[kinds == ROW], stamps_ms[kinds == LABEL]

    def _records(self, count: int) -> Events | None:
        lanes = self._lanes
        # The next cut may be one that another partition has asked for. The one after that is new.
        for _ in range(3):
            if not any(side.has_work for side in self.inputs):
                break
            self._merge()
            if events := lanes.peek(count):
                return events
            if lanes.blocker:
                return self._unblock(lanes.blocker, count)
            if not (cut := self._routing.cuts.after(self._cut.asked_s)):
                break
            self._cut = self._note(cut)
        return None

    def _unblock(self, lane: Lane, count: int) -> Events | None:
        if lane.is_open_to(self._cut.ends[lane.is_label][lane.source]):
            return None
        if lane.gap:
            return self._pass(lane, lane.gap)
        if lane.missed_at is None:
            return None
        self.inputs[lane.is_label].read_again(lane.missed_at, lane, self._routing.logs)
        self._merge()
        # An empty tick counts as work, so the worker comes straight back for the next lane.
        return self._lanes.peek(count) or Events.signal(TICK)

    def _merge(self) -> None:
        cut, latest, grace_s = self._cut, self._latest, self._ticker.grace_s
        newest_ms = max(lane.newest_timestamp_ms for side in self._lanes.sides for lane in side)
        in_backlog, had_grace = cut is self._first_cut, latest.asked_s >= cut.asked_s + grace_s
        producers_have_left = had_grace or (in_backlog and latest.asked_ms >= newest_ms + 1000 * grace_s)

        def is_complete(lane: Lane) -> bool:
            if not producers_have_left or latest.after_outage or lane.source >= len(cut.ends[lane.is_label]):
                return False
            end = latest.open_ends[lane.is_label][lane.source]
            return end == cut.ends[lane.is_label][lane.source] and lane.is_open_to(end)

        # A file that was just fed must give what its backtest gives, up to the last default label.
        hold_back = self._holds_back and in_backlog and not producers_have_left
        self._lanes.merge(cut.ends, time.time_ns() // 1_000_000, is_complete, to_the_end=not hold_back)

    def _note(self, cut: Cut) -> Cut:
        self._latest = cut
        for side, ends in enumerate(cut.ends):
            self._lanes.lane(side, len(ends) - 1)
            self.inputs[side].source_ends = ends
        return cut

    def _tick(self) -> Events | None:
        now_s, state = time.monotonic(), self._state
        if not self._ticker.is_time_to_look(now_s):
            return None
        if now_s >= self._save_offsets_s and state.marks and self.offsets != state.offsets:
            self.offsets_are_due, self._save_offsets_s = True, now_s + SAVE_OFFSETS_EVERY_S
        if (cut := self._routing.cuts.after(now_s - FRESH_S)) is None:
            return None
        self._note(cut)

        def is_quiet(lane: Lane) -> bool:
            side, n = lane.is_label, lane.source
            return (
                n < len(cut.ends[side])
                and max(lane.applied, 0) >= cut.open_ends[side][n]
                and lane.is_empty
                and cut.still_since_s[side][n] <= now_s - self._ticker.grace_s
            )

        return self._ticker.propose(now_s, *self._lanes.read_to_ms(is_quiet))

    def _judge_gap(self, lane: Lane, gap: Gap) -> None:
        firsts = self._routing.accepted[lane.is_label]
        accepted = lane.source < len(firsts) and gap.end <= firsts[lane.source]
        if not (gap.start == UNSEEN or accepted or self._routed_records_lost):
            raise ClusterError(
                f"{self._sources[lane.is_label]} partition {lane.source} has a gap: offsets {gap.start} to "
                f"{gap.end - 1} were deleted before they were read. Lengthen its retention. To go on "
                "without them, start once with --accept-gap: rows whose labels may be among them are "
                "censored, and never get the default label."
            )

    def _pass(self, lane: Lane, gap: Gap) -> Events:
        lane.pass_gap()
        if gap.start != UNSEEN:
            topic = self._sources[lane.is_label]
            where = f"{topic} partition {lane.source}"
            message = f"Offsets {gap.start} to {gap.end - 1} of {where} were deleted unread."
            self.notices.append(
                Notice("records_lost", message, {"topic": topic, "records": gap.end - gap.start})
            )
        return Events.signal(LABELS_LOST if lane.is_label else TICK)

    def _trim(self, now_s: float) -> None:
        """The routed topics have no retention, so nothing unread can age out of them."""
        for n, (side, committed) in enumerate(zip(self.inputs, self._state.offsets, strict=True)):
            at_s, bytes_read = self._trimmed[n]
            if side.bytes_read >= bytes_read + TRIM_AFTER_BYTES or now_s >= at_s + TRIM_AFTER_S:
                self._trimmed[n] = now_s, side.bytes_read
                try:
                    self._routing.topics.trim(*side.source, committed)
                except ClusterError as error:
                    log.warning("%s It grows until the next try.", error)
