"""What a worker does with each batch: restore what it was assigned, apply, and commit once.

Nothing uncommitted outlives a batch, so a rebalance has nothing to flush. When a commit fails, memory
may be ahead of the journal: it is dropped, and restored.
"""

import logging
from collections import deque
from collections.abc import Generator, Sequence

from confluent_kafka import KafkaException

from tailrace import clock
from tailrace.agents.pause import Pause
from tailrace.agents.worker.backfill import BACKFILL_S, SHORTEST_BACKFILL_S
from tailrace.agents.worker.intake import Intakes
from tailrace.agents.worker.live import LivePartition
from tailrace.agents.worker.watchdog import MemberHung, Watchdog
from tailrace.engine.pending.pages import PageLost
from tailrace.errors import ClusterError, TryLater
from tailrace.kafka.failures import OneLineAWhile, Unreachable, passing_reason, patiently
from tailrace.kafka.group import Batch
from tailrace.kafka.log import Log
from tailrace.kafka.restore import Restorer
from tailrace.kafka.rights import worker_rights
from tailrace.monitoring.work import CommittedWork
from tailrace.records.outputs import Notice
from tailrace.records.registry.outputs import OutputWriter
from tailrace.state.journal import Journalled
from tailrace.state.origin import Origin
from tailrace.state.page_store import clear_unused, folder_of

log = logging.getLogger(__name__)
retry_log = log.getChild("retries")
retry_log.addFilter(OneLineAWhile())

COMMIT_EVERY_S = 0.1
RETRY_AFTER_S = 0.2
JOURNAL_BYTES_PER_COMMIT = 16 * 2**20
"""Past this, the snapshots of further partitions wait for the next commit."""
RESTORE_NOTE_EVERY_S = 30
LOOKS_TO_MISS_TRAINER = 4
REPLAY_WORTH_A_LAST_SNAPSHOT_S = 0.25


class Worker:
    def __init__(
        self,
        kafka: Log,
        keys: list[bytes],
        accept_gap: bool = False,
        accept_new_inputs: bool = False,
        watchdog: Watchdog | None = None,
    ) -> None:
        self.kafka, self._keys = kafka, keys
        self.topology = topology = kafka.settings.topology
        self.topics: Sequence[str] = topology.joined_topics
        self.partition_count = patiently(kafka.topics.prepare)
        patiently(lambda: kafka.topics.require(worker_rights(topology)))
        self._writer = OutputWriter(topology)
        patiently(kafka.ready)
        self.group = kafka.group
        self._restorer = Restorer(topology, keys, kafka.group, kafka.reader, accept_gap)
        if accept_new_inputs:  # Those of now, and not any that are made again while this worker runs.
            self._restorer.accepted_ids = patiently(kafka.topics.input_ids)
        self._intakes = Intakes(kafka, self.partition_count, accept_gap)
        self.pause = Pause()
        self._watchdog = watchdog or Watchdog(topology.state.model_timeout_ms)
        self.work = CommittedWork(topology)

        self.partitions: deque[LivePartition] = deque()
        self._kept: dict[int, Journalled] = {}
        """The memory of partitions that were revoked. It spares a replay if they come back unchanged."""
        self._restoring: Generator[None] | None = None
        self._rebalances = self._looks_without_trainer = 0

    def handle(self, batch: Batch) -> None:
        try:
            if self.group.rebalances != self._rebalances or batch.lost_position:
                self._rebalances = self.group.rebalances
                self._start_restoring(keep_memory=True)
            if self.pause.holds():
                return
            if restoring := self._restoring:
                self._watchdog.run(lambda: self._go_on_restoring(restoring))
            else:
                self._watchdog.run(lambda: self._learn(batch))
        except MemberHung:
            self._start_restoring(keep_memory=False)
        except (KafkaException, Unreachable) as failure:
            retry_log.warning("%s Restoring from the journal.", passing_reason(failure))
            self.kafka.reconnect_after(failure)
            self._start_restoring(keep_memory=False)
            clock.sleep(RETRY_AFTER_S)
        except PageLost as loss:
            log.warning("Restoring from the journal, since %s.", loss)
            self._restorer.doubt_disk()
            self._start_restoring(keep_memory=False)
            clock.sleep(RETRY_AFTER_S)
        except TryLater as cause:
            # It comes before anything of a batch is applied, so memory is as committed.
            self.pause.begin(cause)
            self._start_restoring(keep_memory=True)
            self.group.read_from({})
        except BaseException:
            self.partitions.clear()  # Memory may be ahead of the journal, so no last snapshot may hold it.
            raise

    def _learn(self, batch: Batch) -> None:
        for live in self.partitions:
            live.take(batch, self.group)
        until, idle = clock.monotonic() + COMMIT_EVERY_S, 0
        while idle < len(self.partitions) and clock.monotonic() < until:
            idle = 0 if self.partitions[0].advance() else idle + 1
            self.partitions.rotate(-1)
        self.commit()
        begun = [live for live in self.partitions if live.snapshots.is_under_way]
        for live in begun or self.partitions:
            if live.snapshots.is_due:
                live.snapshot()
                break
        if idle < len(self.partitions):
            self.group.hurry(only_to_stay=True)  # Until what was read has been applied.
        elif any(live.has_more_to_write for live in self.partitions):
            self.group.hurry()

    def commit(self) -> None:
        snapshotting = [live for live in self.partitions if live.snapshots.is_writing]
        writes, room = [], JOURNAL_BYTES_PER_COMMIT
        for live in sorted(self.partitions, key=lambda live: not live.snapshots.is_under_way):
            if part := live.writes(with_snapshot=room > 0):
                writes.append(part)
                room -= sum(map(len, part.records[-1][1].values))
        if writes:
            for part in writes:
                part.records = self._writer.written(part.records)
            with self.work.committing([live.uncommitted for live in self.partitions]):
                self.kafka.commit(writes, self.group.generation)
        for live in snapshotting:
            if not live.snapshots.is_writing:
                self._trim(live)

    def _trim(self, live: LivePartition) -> None:
        if offset := live.state.trim_offset(clock.now_ms()):
            try:
                self.kafka.topics.trim(self.topology.journal_topic, live.number, offset)
            except ClusterError as error:
                log.warning("%s The journal grows until the next try.", error)

    def _start_restoring(self, *, keep_memory: bool) -> None:
        # A snapshot that is half written is given up, and so are the marks that counted on it.
        self._kept |= {live.number: live.state for live in self.partitions if not live.snapshots.is_writing}
        if not keep_memory:
            self._kept.clear()
        self.partitions.clear()
        self._next_restore_note_s = clock.monotonic() + RESTORE_NOTE_EVERY_S
        self._restoring = self._restore(sorted({source.partition for source in self.group.assignment}))

    def _go_on_restoring(self, restoring: Generator[None]) -> None:
        self.group.hurry()
        until = clock.monotonic() + COMMIT_EVERY_S
        for _ in restoring:
            if clock.monotonic() >= until:
                self._say_if_stuck()
                return
        self._restoring = None

    def _say_if_stuck(self) -> None:
        if clock.monotonic() >= self._next_restore_note_s:
            self._next_restore_note_s = clock.monotonic() + RESTORE_NOTE_EVERY_S
            log.warning(
                "Still restoring, with partitions %s done. A restore waits for open transactions: "
                "if this goes on, look for one with `kafka-transactions.sh find-hanging`, and abort it.",
                sorted(self._kept),
            )

    def stand_by(self) -> None:
        self.partitions.clear()
        self._kept.clear()
        self._restoring = None

    def _restore(self, numbers: list[int]) -> Generator[None]:
        began = clock.monotonic()
        self.group.read_from({})
        self._writer.register()
        self.kafka.ready()
        self.kafka.topics.require_partitions(self.partition_count, self.kafka.topics.input_partitions())
        origin = Origin.of(self.topology, self.kafka.topics.input_ids(), self.partition_count)
        clear_unused(folder_of(self.topology.name, origin.input_ids), numbers)
        memory_bytes = self.topology.state.memory // max(len(numbers), 1)
        backfill_s = max(BACKFILL_S / max(len(numbers), 1), SHORTEST_BACKFILL_S)
        self._kept = {number: state for number, state in self._kept.items() if number in numbers}
        restored = {}
        for number in numbers:
            restored[number] = yield from self._restorer.restore(
                number, origin, self._kept.get(number), memory_bytes
            )
            self._kept[number] = restored[number].state
        self._kept.clear()
        self._restorer.served.update(numbers)
        for own in restored.values():
            intake = self._intakes.open(own)
            self.partitions.append(
                LivePartition(self.topology, own, intake, self.kafka.reader, self._keys, backfill_s)
            )
        self.group.read_from(
            {source: offset for live in self.partitions for source, offset in live.starts.items()}
        )
        self.work.restored(clock.monotonic() - began, [live.uncommitted for live in self.partitions])
        log.info("Serving partitions %s, restored in %.1f s", numbers, clock.monotonic() - began)

    def look_for_trainer(self) -> None:
        """The owner of the first partition says so, once, when there has been no trainer for a while."""
        for live in self.partitions:
            if live.number == 0:
                try:
                    absent = not self.kafka.topics.has_members(group := self.topology.own_topics["trainer"])
                except ClusterError:
                    return
                self._looks_without_trainer = self._looks_without_trainer + 1 if absent else 0
                if self._looks_without_trainer == LOOKS_TO_MISS_TRAINER:
                    message = (
                        "No trainer is running, so retraining waits. Predictions go on. "
                        f"If one is running, this worker lacks Describe on the group {group}."
                    )
                    live.alert(Notice("trainer_absent", message, {}))

    def leave(self) -> None:
        """Save the next owner a long replay, and leave the group so that it takes over at once."""
        try:
            if self.group.rebalances == self._rebalances:
                self._write_last_snapshots()
        except (KafkaException, PageLost) as failure:
            log.warning("No last snapshot: %s", failure)
        finally:
            self.group.leave()
            self.kafka.reader.close()
        log.info("Left the group")

    def _write_last_snapshots(self) -> None:
        self.commit()  # A redeploy may not be committed yet.
        for live in self.partitions:
            if (
                not live.snapshots.is_writing
                and live.state.seconds_since_snapshot >= REPLAY_WORTH_A_LAST_SNAPSHOT_S
            ):
                live.snapshot()
            live.report_now()
        self.commit()
        while begun := [live for live in self.partitions if live.snapshots.is_under_way]:
            for live in begun:
                if live.snapshots.is_due:
                    live.snapshot()
            self.commit()
