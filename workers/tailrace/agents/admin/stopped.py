"""Reads and writes the journal of a topology whose workers are stopped."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from confluent_kafka import KafkaException

from tailrace.agents.worker.backfill import BACKFILL_S, BackfillReader
from tailrace.agents.worker.snapshotting import Snapshotter
from tailrace.engine.events import LABELS_LOST, Events
from tailrace.errors import ClusterError
from tailrace.kafka.journal import Journal
from tailrace.kafka.log import Log, open_log
from tailrace.kafka.restore import past_gaps
from tailrace.records.encode import Encoded, Encoder
from tailrace.records.outputs import Alert
from tailrace.records.registry.outputs import OutputWriter
from tailrace.state.framing import Entry
from tailrace.state.journal import Journalled
from tailrace.state.keys import state_keys
from tailrace.state.origin import Origin
from tailrace.state.page_store import DiskPageStore
from tailrace.state.replay import finished, last_snapshot_onwards
from tailrace.state.segments import Offsets
from tailrace.topology import Topology


class StoppedJob:
    origin: Origin
    """What `prepare` sets, before any partition is restored."""

    def __init__(self, kafka: Log, stack: ExitStack) -> None:
        self.topology = kafka.settings.topology
        self.stack = stack
        self._keys = state_keys(loopback=kafka.settings.is_loopback)
        self._writer = OutputWriter(self.topology)
        self._page_store = DiskPageStore(Path(stack.enter_context(TemporaryDirectory(prefix="tailrace-"))))
        self.use(kafka)

    @classmethod
    @contextmanager
    def opened(cls, topology: Topology, brokers: str | None) -> Iterator[Self]:
        with ExitStack() as stack:
            try:
                yield cls(open_log(topology, brokers), stack)
            except KafkaException as failure:
                raise ClusterError(
                    f"Kafka: {failure.args[0].str()}. Nothing is lost: run the command again."
                ) from None

    def use(self, kafka: Log) -> None:
        self.kafka = kafka
        self.stack.callback(kafka.reader.close)

    def journalled_partitions(self) -> int:
        journal = self.topology.journal_topic
        if count := self.kafka.topics.partition_counts(journal).get(journal):
            return count
        raise ClusterError(f"{journal} does not exist, so there is no state. Just start the workers.")

    def require_stopped(self) -> None:
        if self.kafka.topics.owners(self.topology.name):
            raise ClusterError(f"Workers of {self.topology.name} are running. Stop them first.")

    def prepare(self, partitions: int) -> None:
        self._writer.register()
        self.origin = Origin.of(self.topology, self.kafka.topics.input_ids(), partitions)

    def journal(self, number: int) -> Journal:
        return Journal(self.topology, number, self._keys, self.kafka.reader)

    def _tail(self, journal: Journal) -> list[Entry] | None:
        # As in a restore: the last worker's transaction may still be open.
        self.kafka.reader.group_offsets(journal.inputs, stable=True)
        return finished(journal.tail())

    def _first_offsets(self, journal: Journal) -> Offsets:
        return Offsets(*(self.kafka.reader.bounds(source)[0] for source in journal.inputs))

    def stored_origin(self, number: int) -> Origin | None:
        """None for a partition that has applied nothing."""
        journal = self.journal(number)
        if not (tail := last_snapshot_onwards(self._tail(journal) or [])):
            return None
        return journal.replayer(Origin.of(self.topology, []), self._page_store).snapshot(tail[0]).origin

    def restored(self, number: int) -> Journalled:
        journal = self.journal(number)
        if (entries := self._tail(journal)) is not None:
            return finished(journal.replayer(self.origin, self._page_store).restore(entries))
        firsts = self._first_offsets(journal)
        state = Journalled(self.topology, journal.framing, self.origin, firsts, self._page_store)
        state.commit = 1
        state.is_outdated = True
        return state

    def settle(self, number: int) -> Journalled:
        """Bring a partition to this release's format and this topology, and finish any backfill."""
        state = self.restored(number)
        if state.is_outdated and not state.partition.lost:
            self.snapshot(number, state)
        if state.needs_redeploy(self.topology):
            state.redeploy(self.topology, self.origin, self.journal(number).output_ends())
            self._commit_alerts(number, state, state.alerts, state.offsets)
        # New partitions have no examples of their own to learn from.
        if state.partition.models.rebuilding:
            backfill = BackfillReader(self.topology, number, state.partition, self.kafka.reader, BACKFILL_S)
            while state.partition.models.rebuilding:
                self._commit_alerts(number, state, backfill.apply_next(state), state.offsets)
        return state

    def pass_gaps(self, number: int, state: Journalled, accepted: bool) -> None:
        journal = self.journal(number)
        start = past_gaps(journal.inputs, state.offsets, self._first_offsets(journal), accepted)
        if start.labels > state.offsets.labels:
            state.apply(Events.signal(LABELS_LOST), max_expirations=0)
        if start != state.offsets:
            self._commit_alerts(number, state, [], start)

    def _commit_alerts(self, number: int, state: Journalled, alerts: list[Alert], offsets: Offsets) -> None:
        encoded = self.topology.output_topics["alerts"], Encoder(self.topology, number).alerts(alerts)
        self.commit(number, state, [encoded], state.segment(offsets, state.cursor))

    def snapshot(self, number: int, state: Journalled) -> None:
        """The offsets go last: with no whole snapshot behind them, the journal would look deleted."""
        snapshots = Snapshotter(state, self.journal(number))
        snapshots.advance()
        while snapshots.is_under_way:
            records = snapshots.next_records()
            self.commit(number, None if snapshots.is_under_way else state, [], records)
            if snapshots.is_under_way and not snapshots.is_writing:
                snapshots.advance()

    def commit(
        self, number: int, state: Journalled | None, outputs: list[tuple[str, Encoded]], records: list[bytes]
    ) -> None:
        writes = self.journal(number).writes(state, self._writer.written(outputs), records)
        self.kafka.commit([writes], self.kafka.reader.generation)
