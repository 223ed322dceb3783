"""Reads partitions by hand, outside the consumer group."""

import logging
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.failures import OneLineAWhile, passing_reason, raise_if_denied, raise_if_permanent
from tailrace.kafka.group import RECORDS_AT_ONCE, Source, raw_records
from tailrace.kafka.rights import Right
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.records.decode import RawRecords

log = logging.getLogger(__name__)
log.addFilter(OneLineAWhile())

TIMEOUT_S = 5
POLL_S = 0.05
GIVE_UP_AFTER_S = 30
LARGE_WINDOW_BYTES, WINDOW_OF_LARGE_RECORDS = 16 * 2**20, 256
PRODUCERS_RETURN_S = 15
"""After an outage, producers hold records back until they next try: librdkafka's for up to 10 seconds."""


class PartitionReader(ABC):
    """It reads one span at a time: beginning another read ends the last."""

    generation: object
    """With which to commit the offsets of a group that has no members."""

    @abstractmethod
    def bounds(self, source: Source) -> tuple[int, int]:
        """The first offset and the end, open transactions included, as the broker has them now."""

    @abstractmethod
    def stable_bounds(self, source: Source) -> tuple[int, int]:
        """These end where the first open transaction begins, so a read between them waits for none."""

    @abstractmethod
    def ends_by(self, source: Source, offset: int) -> bool:
        """Whether it is sure that nothing lies beyond the offset, and that no outage holds records back."""

    @abstractmethod
    def read(self, source: Source, start: int, end: int) -> Iterator[RawRecords]:
        """Yield the committed records between two offsets after each poll, even if it gave none.

        It waits for as long as a transaction is open, and raises if the partition stays out of reach.
        """

    @abstractmethod
    def group_offsets(self, sources: list[Source], *, stable: bool) -> list[int]:
        """Negative where there is none. `stable` waits for any transaction that would move them."""

    @abstractmethod
    def set_group_offsets(self, offsets: list[TopicPartition]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def read_backwards(
        self, source: Source, start: int, end: int, window: int, longest: int = sys.maxsize
    ) -> Iterator[Iterator[RawRecords]]:
        """Yield a `read` of the last `window` offsets, and then of ever longer windows before them."""

        def measured(polls: Iterator[RawRecords]) -> Iterator[RawRecords]:
            for raw in polls:
                sizes.append(sum(map(len, filter(None, raw.values))))
                yield raw

        while end > start:
            sizes: list[int] = []
            yield measured(self.read(source, max(start, end - window), end))
            end -= window
            # Of large records, a long window could read a great deal in vain.
            window = min(2 * window, WINDOW_OF_LARGE_RECORDS if sum(sizes) > LARGE_WINDOW_BYTES else longest)

    def last_value(self, source: Source) -> bytes | None:
        """Of the last committed record."""
        deadline = time.monotonic() + GIVE_UP_AFTER_S
        for window in self.read_backwards(source, *self.stable_bounds(source), window=4):
            values = []
            for raw in window:
                values += raw.values
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if values:
                return values[-1]
        return None

    def resume_at(self, source: Source, offset: int) -> int:
        """A stored offset, or the partition's first if it no longer has that one."""
        first, end = self.bounds(source)
        return offset if first <= offset <= end else first

    def lag(self, sources: list[Source]) -> int:
        """How many offsets of these partitions lie beyond the group's."""
        places = zip(self.group_offsets(sources, stable=False), map(self.bounds, sources), strict=True)
        return sum(end - max(offset, first) for offset, (first, end) in places)


class KafkaReader(PartitionReader):
    def __init__(self, settings: KafkaSettings) -> None:
        self._group = settings.reader()["group.id"]
        self._settings = settings
        self._records, self._ends = self._new_consumers()
        self.generation = self._records.consumer_group_metadata()
        # None stands for the whole cluster.
        self._away: set[Source | None] = set()
        self._steady_from_s: dict[Source | None, float] = {}

    def _new_consumers(self) -> tuple[Consumer, Consumer]:
        for_ends = self._settings.reader(uncommitted=True) | {"error_cb": self._note_error}
        return connect(Consumer, self._settings.reader()), connect(Consumer, for_ends)

    def reconnect(self) -> None:
        old = self._records, self._ends
        self._records, self._ends = self._new_consumers()
        for consumer in old:
            threading.Thread(target=consumer.close, daemon=True).start()  # It may wait for a dead connection.

    def _note_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._away.add(None)

    def bounds(self, source: Source) -> tuple[int, int]:
        try:
            if source in self._away:
                self._require_leader(source)
            bounds = self._ends.get_watermark_offsets(TopicPartition(*source), TIMEOUT_S)
        except KafkaException as failure:
            self._away.add(source)
            error = failure.args[0]
            raise_if_denied(error, [Right("Describe", "topic", source.topic)])
            reason = f"{source.topic} partition {source.partition} cannot be read: {error.str()}"
            raise KafkaException(KafkaError(error.code(), reason)) from None
        finally:
            self._ends.poll(0)
        for back in self._away & {source, None}:
            self._away.remove(back)
            self._steady_from_s[back] = time.monotonic() + PRODUCERS_RETURN_S
        return bounds

    def stable_bounds(self, source: Source) -> tuple[int, int]:
        return self._records.get_watermark_offsets(TopicPartition(*source), TIMEOUT_S)

    def _require_leader(self, source: Source) -> None:
        """Any broker says at once that there is none. Waiting for it would hold up the other partitions."""
        partitions = self._ends.list_topics(source.topic, TIMEOUT_S).topics[source.topic].partitions
        if source.partition in partitions and partitions[source.partition].leader < 0:
            raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))

    def ends_by(self, source: Source, offset: int) -> bool:
        try:
            end = self.bounds(source)[1]
        except KafkaException as failure:
            log.warning("%s No wait ends meanwhile.", passing_reason(failure))
            return False
        steady_from_s = max(self._steady_from_s.get(what, 0) for what in (source, None))
        return offset >= end and time.monotonic() >= steady_from_s

    def offset_at(self, source: Source, time_ms: int) -> int | None:
        """Of the first record that is stamped with this time or a later one."""
        (found,) = self._records.offsets_for_times([TopicPartition(*source, time_ms)], TIMEOUT_S)
        if found.error:
            raise KafkaException(found.error)
        return found.offset if found.offset >= 0 else None

    def read(self, source: Source, start: int, end: int) -> Iterator[RawRecords]:
        self._records.assign([TopicPartition(*source, start)])
        # A log can end in markers and aborted records, which are never delivered; its end is announced.
        position, idle_s = start, 0.0
        while position < end:
            first = self._records.poll(POLL_S)
            records = [] if first is None else [first, *self._records.consume(RECORDS_AT_ONCE, 0)]
            if any(map(Message.error, records)):
                position = max(position, *(self._announced_end(source, record) for record in records))
                records = [record for record in records if record.error() is None]
            if records:
                position, idle_s = max(position, (records[-1].offset() or 0) + 1), 0
            elif (idle_s := idle_s + POLL_S) >= GIVE_UP_AFTER_S:
                idle_s = 0
                if self.bounds(source)[1] < end:
                    raise KafkaException(KafkaError(KafkaError.OFFSET_OUT_OF_RANGE))
            if position > end:
                records = [record for record in records if (record.offset() or 0) < end]
            yield raw_records(records)
        self._records.unassign()

    def _announced_end(self, source: Source, message: Message) -> int:
        error = message.error()
        # The client looks for its group's coordinator, though reading needs no right to the group.
        if error is None or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return 0
        if error.code() == KafkaError._PARTITION_EOF:
            return message.offset() or 0
        raise_if_denied(error, [Right("Read", "topic", source.topic)])
        raise_if_permanent(error, consumer=True)
        raise KafkaException(error)

    def group_offsets(self, sources: list[Source], *, stable: bool) -> list[int]:
        consumer, timeout_s = (self._records, 12 * TIMEOUT_S) if stable else (self._ends, TIMEOUT_S)
        try:
            committed = consumer.committed([TopicPartition(*source) for source in sources], timeout_s)
        except KafkaException as failure:
            raise_if_denied(failure.args[0], [Right("Describe", "group", self._group)])
            raise
        return [part.offset for part in committed]

    def set_group_offsets(self, offsets: list[TopicPartition]) -> None:
        self._records.commit(offsets=offsets, asynchronous=False)

    def close(self) -> None:
        self._records.close()
        self._ends.close()
