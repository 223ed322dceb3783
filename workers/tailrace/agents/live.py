"""One owned partition while it runs: reads its inputs, applies them, and gathers what must be committed."""

import logging
import time
from typing import Any

from confluent_kafka import KafkaException

from tailrace.agents.control import Control
from tailrace.agents.inputs import Input
from tailrace.agents.snapshotting import Snapshotter
from tailrace.agents.ticks import Ticker
from tailrace.engine.events import FEATURES_READ, LABELS_LOST, LABELS_READ, TICK, Events
from tailrace.engine.merge import Merge
from tailrace.engine.messages import Command
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.logs import Logs
from tailrace.kafka.restore import Restored
from tailrace.kafka.transactions import Writes
from tailrace.records.decode import Decoder
from tailrace.records.encode import Encoded, Encoder
from tailrace.records.outputs import Notice
from tailrace.state.keys import key_print
from tailrace.state.segments import Offsets
from tailrace.state.snapshots import Mark
from tailrace.state.status import PartitionStatus
from tailrace.topology import Topology

log = logging.getLogger(__name__)

# A run's size follows the models' speed, so that a slow model still commits and polls often.
FIRST_RUN, LONGEST_RUN = 8, 4_096
RUN_S = 0.05

STATUS_EVERY_S = 5.0
REPORT_EVERY_S = 1.0
"""The trainer acts on the status, so with retraining it is published more often."""


class LivePartition:
    def __init__(
        self, topology: Topology, number: int, restored: Restored, logs: Logs, keys: list[bytes]
    ) -> None:
        self.number, self.state = number, restored.state
        self.snapshots = Snapshotter(self.state, topology.state.snapshot_every)
        self._topology, self._logs = topology, logs
        self._merge, self._encoder = Merge(), Encoder(topology, number)
        self._run_size = FIRST_RUN
        self._outputs: list[tuple[str, Encoded]] = []
        self._save_offsets = False

        decoder, now_s, start, ends = Decoder(topology), time.monotonic(), restored.start, restored.ends
        features, labels = Source(topology.features.topic, number), Source(topology.labels.topic, number)
        self.inputs: tuple[Input[Any], ...] = (
            Input(features, self._merge.features, decoder.features, start.features, ends.features, now_s),
            Input(labels, self._merge.labels, decoder.labels, start.labels, ends.labels, now_s),
        )
        self._ticker = Ticker(topology, self.state.partition.join, now_s)
        self._labels_lost = restored.labels_lost
        first_start = not self.state.commit and topology.labels.default is not None
        self._first_start_until_s = now_s + first_start * self._ticker.grace_s
        for side, offset, first in zip(self.inputs, self.state.offsets, start, strict=True):
            if first > offset:
                message = f"Offsets {offset} to {first - 1} of {side.source.topic} were deleted unread."
                self.alert(
                    Notice("records_lost", message, {"topic": side.source.topic, "records": first - offset})
                )
        self.starts = {side.source: side.offset for side in self.inputs}
        self._control, self._obeyed = None, False
        retrained, self._withdrawals = self.state.partition.retrained, list[Command]()
        if retrained and topology.retrain:
            self._control = Control(
                Source(topology.own_topics["control"], number), keys, logs, retrained.next_offset
            )
            self.starts[self._control.source] = self._control.offset
        elif retrained:
            self._withdrawals = retrained.withdrawals()
        self._key_prints = [key_print(key, topology.name) for key in keys]
        self._status_is_stale, self._next_status_s = self.state.commit > 0, 0.0

    @property
    def has_more_to_write(self) -> bool:
        return self.snapshots.is_writing or bool(self._control and self._control.has_commands)

    def take(self, batch: Batch, group: Group) -> None:
        now_s, now_ms = time.monotonic(), time.time_ns() // 1_000_000
        for side in self.inputs:
            side.take(batch, group, self._logs, now_s, now_ms)
        if self._control:
            self._control.take(batch)
        self._obeyed = False

    def advance(self) -> bool:
        """Apply one run of events, if any can be applied."""
        events = self._next_events()
        if events is None:
            return False
        if not self.state.marks:
            self.snapshots.take(self._mark())  # Every restore starts from a snapshot.
        began = time.perf_counter()
        applied = self.state.apply(events, most_defaults=self._run_size)
        self._merge.drop(applied.events)
        self._status_is_stale = True
        self._outputs += self._encoder.all(applied.outputs).items()
        for alert in applied.outputs.alerts:
            log.warning("Partition %d: %s: %s", self.number, alert.kind, alert.message)
        fits = self._run_size * RUN_S / (time.perf_counter() - began)
        self._run_size = max(
            1, int(min(fits, 2 * self._run_size, max(self._run_size, 4 * applied.steps), LONGEST_RUN))
        )
        return True

    def _next_events(self) -> Events | None:
        join = self.state.partition.join
        if join.labels_read_ms > join.next_row_deadline_ms:
            return Events.signal(TICK)  # Waits that the last run had no time to end.
        if self._labels_lost:
            self._labels_lost = False
            return Events.signal(LABELS_LOST)
        if self._withdrawals:
            commands, self._withdrawals = self._withdrawals, []
            return Events.of_commands(commands)
        if self._control and self._control.has_commands and not self._obeyed:
            self._obeyed = True
            return self._control.next_events()
        return self._tick() or self._records()

    def _records(self) -> Events | None:
        """A drained topic counts as complete only in a backlog that its producers have left for a while."""
        backlog = any(side.offset < side.first_end for side in self.inputs)
        age_s = time.time() - max(side.newest_timestamp_ms for side in self.inputs) / 1000
        complete = age_s >= self._ticker.grace_s and not any(
            side.behind_open_transaction for side in self.inputs
        )
        if backlog and not complete and time.monotonic() < self._first_start_until_s:
            # A file that was just fed must give what its backtest gives, up to the last default label.
            return self._merge.peek(self._run_size, drained_is_complete=False, to_the_end=False)
        return self._merge.peek(self._run_size, drained_is_complete=backlog and complete)

    def _tick(self) -> Events | None:
        now_s = time.monotonic()
        if not self._ticker.is_time_to_look(now_s):
            return None
        # Offsets can move with no event, past transaction markers.
        self._save_offsets = bool(self.state.marks) and self._offsets != self.state.offsets
        quiet_s = [now_s - side.last_record_s if side.lag == 0 else 0 for side in self.inputs]
        tick = self._ticker.propose(now_s, *quiet_s)
        if tick is None:
            return None
        moves_clock = tick.times_ms[0] > self.state.partition.join.clock_ms
        try:
            for side, flag in zip(self.inputs, (FEATURES_READ, LABELS_READ), strict=True):
                if (moves_clock or tick.read[0] & flag) and not side.is_read_to_its_end(self._logs):
                    return None
        except KafkaException as failure:
            log.warning(
                "Partition %d: no wait ends while an input cannot be read: %s",
                self.number,
                failure.args[0].str(),
            )
            return None
        return tick

    @property
    def _offsets(self) -> Offsets:
        # The journal must not step over a gap before it holds the event that says so.
        return self.state.offsets if self._labels_lost else Offsets(*(side.offset for side in self.inputs))

    def _mark(self) -> Mark:
        journal_end = self._logs.bounds(Source(self._topology.journal_topic, self.number))[1]
        return Mark(journal_end, time.time_ns() // 1_000_000)

    def snapshot(self) -> None:
        """Start a snapshot of the committed state. The next transactions write it."""
        mark = self._mark()
        if self.state.signed_with_old_key:
            log.info("Partition %d: signing its state with the first key", self.number)
        try:
            self.snapshots.take(mark)
        except Exception as error:
            # The journal alone still restores the partition, only more slowly.
            message = "A member cannot be snapshotted, so the journal grows and restores take longer."
            self.alert(
                Notice("snapshot_failed", message, {"error": f"{type(error).__name__}: {error}"[:300]})
            )

    def alert(self, notice: Notice) -> None:
        log.warning("Partition %d: %s: %s", self.number, notice.kind, notice.message)
        encoded = self._encoder.alerts([notice.at(0, self.state.partition.join.clock_ms)])
        self._outputs.append((self._topology.output_topics["alerts"], encoded))

    def report_now(self) -> None:
        self._next_status_s = 0.0

    def _report(self) -> None:
        if self._status_is_stale and time.monotonic() >= self._next_status_s:
            self._status_is_stale = False
            self._next_status_s = time.monotonic() + (REPORT_EVERY_S if self._control else STATUS_EVERY_S)
            record = Encoded(
                [b"%d" % self.number], [PartitionStatus.of(self.state.partition, self._key_prints).to_bytes()]
            )
            self._outputs.append((self._topology.own_topics["status"], record))

    def writes(self) -> Writes | None:
        """Hand over all that is to be committed. If that commit fails, this partition must be dropped."""
        state = self.state
        self._report()
        journal = self.snapshots.next_records(whole=state.commit == 0)
        if state.has_runs or self._save_offsets or (self._outputs and self._offsets != state.offsets):
            journal += state.segment(self._offsets)
        outputs, self._outputs, self._save_offsets = self._outputs, [], False
        if not journal and not outputs:
            return None
        if not state.commit:
            # Offsets with no journal behind them would look like a journal that was deleted.
            self.snapshots.take(self._mark())
            journal = self.snapshots.next_records(whole=True) + state.segment(self._offsets)
        offsets = {side.source: offset for side, offset in zip(self.inputs, state.offsets, strict=True)}
        outputs.append((self._topology.journal_topic, Encoded([None] * len(journal), journal)))
        return Writes(self.number, state.commit, offsets, outputs)
