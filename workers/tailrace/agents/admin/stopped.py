"""Reads and writes the journal of a topology whose workers are stopped."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from confluent_kafka import Consumer, KafkaException, TopicPartition

from tailrace.agents.admin.misplaced import Place, apply_misplaced
from tailrace.agents.worker.backfill import BACKFILL_S, BackfillReader
from tailrace.agents.worker.snapshotting import PAGE_BYTES_PER_TRANSACTION, RECORDS_PER_TRANSACTION
from tailrace.engine.events import LABELS_LOST, Events
from tailrace.errors import ClusterError
from tailrace.kafka.group import Source
from tailrace.kafka.journal import Journal, output_ends
from tailrace.kafka.reader import TIMEOUT_S, PartitionReader
from tailrace.kafka.restore import gap_in
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.kafka.topics import Topics
from tailrace.kafka.transactions import Transactions, Writes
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
from tailrace.state.snapshots import Mark
from tailrace.topology import Topology


class StoppedJob:
    _origin: Origin
    """What a command sets before it restores a partition."""

    def __init__(self, topology: Topology, settings: KafkaSettings, stack: ExitStack) -> None:
        self._topology, self._settings, self._stack = topology, settings, stack
        self._topics, self._keys = Topics(topology, settings), state_keys(loopback=settings.is_loopback)
        self._group = stack.enter_context(closing(connect(Consumer, settings.reader())))
        folder = stack.enter_context(TemporaryDirectory(prefix="tailrace-"))
        self._writer, self._page_store = OutputWriter(topology), DiskPageStore(Path(folder))
        self._connect()

    @classmethod
    @contextmanager
    def opened(cls, topology: Topology, brokers: str | None) -> Iterator[Self]:
        with ExitStack() as stack:
            try:
                yield cls(topology, KafkaSettings(topology, brokers), stack)
            except KafkaException as failure:
                raise ClusterError(
                    f"Kafka: {failure.args[0].str()}. Nothing is lost: run the command again."
                ) from None

    def _connect(self) -> None:
        self._reader = self._stack.enter_context(closing(PartitionReader(self._settings)))
        self._transactions = Transactions(self._settings.transactional_producer(), ())

    def _require_stopped(self) -> None:
        if self._topics.owners(self._topology.name):
            raise ClusterError(f"Workers of {self._topology.name} are running. Stop them first.")

    def _journal(self, number: int) -> Journal:
        return Journal(self._topology, number, self._keys, self._reader)

    def _sources(self, number: int) -> list[Source]:
        return [Source(topic, number) for topic in self._topology.joined_topics]

    def _tail(self, number: int) -> list[Entry] | None:
        # As in a restore: the last worker's transaction may still be open.
        self._group.committed([TopicPartition(*source) for source in self._sources(number)], 12 * TIMEOUT_S)
        return finished(self._journal(number).tail())

    def _stored_origin(self, number: int, journalled: int) -> Origin | None:
        """None for a partition that has applied nothing."""
        entries = self._tail(number)
        if not (tail := last_snapshot_onwards(entries or [])):
            return None
        replayer = self._journal(number).replayer(Origin.of(self._topology, [], journalled), self._page_store)
        return replayer.snapshot(tail[0]).origin

    def _restored(self, number: int) -> Journalled:
        journal, entries = self._journal(number), self._tail(number)
        if entries is not None:
            return finished(journal.replayer(self._origin, self._page_store).restore(entries))
        firsts = Offsets(*(self._reader.bounds(source)[0] for source in self._sources(number)))
        state = Journalled(self._topology, journal.framing, self._origin, firsts, self._page_store)
        state.commit, state.is_outdated = 1, True
        return state

    def _settle(self, number: int, place: Place | None, accept_gap: bool = False) -> None:
        """Bring a partition up to date under the old count."""
        state = self._restored(number)
        if state.is_outdated and not state.partition.lost:
            self._snapshot(number, state)
        if state.needs_redeploy(self._topology):
            state.redeploy(self._topology, self._origin, output_ends(self._topology, number, self._reader))
            self._commit_alerts(number, state, state.alerts, state.offsets)
        # New partitions have no examples of their own to learn from.
        backfill = BackfillReader(self._topology, number, state.partition, self._reader, BACKFILL_S)
        while state.partition.models.rebuilding:
            self._commit_alerts(number, state, backfill.apply_next(state), state.offsets)
        if place is None:
            return
        self._pass_gaps(number, state, accept_gap)
        encoder = Encoder(self._topology, number)
        for applied, offsets in apply_misplaced(state, number, self._reader, place):
            self._commit(number, state, list(encoder.all(applied.outputs).items()), state.segment(offsets))

    def _pass_gaps(self, number: int, state: Journalled, accepted: bool) -> None:
        firsts = [self._reader.bounds(source)[0] for source in self._sources(number)]
        start = Offsets(*map(max, state.offsets, firsts))
        for source, offset, first in zip(self._sources(number), state.offsets, firsts, strict=False):
            if offset < first and not accepted:
                raise gap_in(source, offset, first)
        if start.labels > state.offsets.labels:
            state.apply(Events.signal(LABELS_LOST), max_expirations=0)
        if start != state.offsets:
            self._commit_alerts(number, state, [], start)

    def _commit_alerts(self, number: int, state: Journalled, alerts: list[Alert], offsets: Offsets) -> None:
        encoded = self._topology.output_topics["alerts"], Encoder(self._topology, number).alerts(alerts)
        self._commit(number, state, [encoded], state.segment(offsets, state.cursor))

    def _snapshot(self, number: int, state: Journalled) -> None:
        journal = self._journal(number).source
        start = self._reader.bounds(journal)[1]
        while records := state.pages(start, PAGE_BYTES_PER_TRANSACTION):
            self._commit(number, None, [], records)
        mark = Mark(self._reader.bounds(journal)[1], time.time_ns() // 1_000_000)
        records = state.snapshot(mark, output_ends(self._topology, number, self._reader))
        while records:
            chunks, records = records[:RECORDS_PER_TRANSACTION], records[RECORDS_PER_TRANSACTION:]
            self._commit(number, None if records else state, [], chunks)

    def _commit(
        self, number: int, state: Journalled | None, outputs: list[tuple[str, Encoded]], journal: list[bytes]
    ) -> None:
        offsets = dict(zip(self._sources(number), state.offsets, strict=False)) if state else {}
        records = [
            *self._writer.written(outputs),
            (self._topology.journal_topic, Encoded([None] * len(journal), journal)),
        ]
        writes = Writes(number, state.commit if state else 0, offsets, records)
        self._transactions.commit([writes], self._group.consumer_group_metadata())
