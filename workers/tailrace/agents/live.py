"""One owned partition while it runs: reads its inputs, applies them, and gathers what must be committed."""

import logging
import time

from tailrace.agents.control import Control
from tailrace.agents.intake import Intake
from tailrace.agents.snapshotting import Snapshotter
from tailrace.engine.events import TICK, Events
from tailrace.engine.messages import Command
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.logs import Logs
from tailrace.kafka.restore import Restored
from tailrace.kafka.transactions import Writes
from tailrace.monitoring.work import Uncommitted
from tailrace.records.encode import Encoded, Encoder
from tailrace.records.outputs import Notice
from tailrace.state.keys import key_print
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
        self,
        topology: Topology,
        number: int,
        restored: Restored,
        intake: Intake,
        logs: Logs,
        keys: list[bytes],
    ) -> None:
        self.number, self.state = number, restored.state
        self.snapshots = Snapshotter(self.state, topology.state.snapshot_every)
        self._topology, self._logs = topology, logs
        self._intake, self._encoder = intake, Encoder(topology, number)
        self._run_size = FIRST_RUN
        self._outputs: list[tuple[str, Encoded]] = []
        self.inputs = intake.inputs
        self.uncommitted = Uncommitted(self.state, [side.source for side in self.inputs])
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
        self._intake.take(batch, group)
        self.uncommitted.take(batch)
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
        self._intake.drop(applied.events)
        self.uncommitted.note(applied)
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
        if self._withdrawals:
            commands, self._withdrawals = self._withdrawals, []
            return Events.of_commands(commands)
        if self._control and self._control.has_commands and not self._obeyed:
            self._obeyed = True
            return self._control.next_events()
        return self._intake.next_events(self._run_size)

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
        self.uncommitted.alerts.append(notice.kind)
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
        state, intake = self.state, self._intake
        while intake.notices:
            self.alert(intake.notices.pop(0))
        self._report()
        journal = self.snapshots.next_records(whole=state.commit == 0)
        if state.has_runs or intake.offsets_are_due or (self._outputs and intake.offsets != state.offsets):
            journal += state.segment(intake.offsets)
        outputs, self._outputs, intake.offsets_are_due = self._outputs, [], False
        if not journal and not outputs:
            return None
        if not state.commit:
            # Offsets with no journal behind them would look like a journal that was deleted.
            self.snapshots.take(self._mark())
            journal = self.snapshots.next_records(whole=True) + state.segment(intake.offsets)
        offsets = {side.source: offset for side, offset in zip(self.inputs, state.offsets, strict=True)}
        outputs.append((self._topology.journal_topic, Encoded([None] * len(journal), journal)))
        return Writes(self.number, state.commit, offsets, outputs)
