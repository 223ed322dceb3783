"""Reads partitions by hand, outside the consumer group."""

import logging
import time
from collections.abc import Generator, Iterator

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.failures import OneLineAWhile, passing_reason, raise_if_denied, raise_if_permanent
from tailrace.kafka.group import RECORDS_AT_ONCE, Source
from tailrace.kafka.rights import Right
from tailrace.kafka.settings import KafkaSettings, connect

log = logging.getLogger(__name__)
log.addFilter(OneLineAWhile())

TIMEOUT_S = 5
POLL_S = 0.05
GIVE_UP_AFTER_S = 30
PRODUCERS_RETURN_S = 15
"""After an outage, producers hold records back until they next try: librdkafka's for up to 10 seconds."""


class PartitionReader:
    def __init__(self, settings: KafkaSettings) -> None:
        self._group = settings.reader()["group.id"]
        self._records = connect(Consumer, settings.reader())
        self._ends = connect(Consumer, settings.reader(uncommitted=True) | {"error_cb": self._note_error})
        # None stands for the whole cluster.
        self._away: set[Source | None] = set()
        self._steady_from_s: dict[Source | None, float] = {}

    def _note_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._away.add(None)

    def bounds(self, source: Source) -> tuple[int, int]:
        """The first offset and the end, open transactions included, as the broker has them now."""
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

    def _require_leader(self, source: Source) -> None:
        """Any broker says at once that there is none. Waiting for it would hold up the other partitions."""
        partitions = self._ends.list_topics(source.topic, TIMEOUT_S).topics[source.topic].partitions
        if source.partition in partitions and partitions[source.partition].leader < 0:
            raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))

    def ends_by(self, source: Source, offset: int) -> bool:
        """Whether it is sure that nothing lies beyond the offset, and that no outage holds records back."""
        try:
            end = self.bounds(source)[1]
        except KafkaException as failure:
            log.warning("%s No wait ends meanwhile.", passing_reason(failure))
            return False
        steady_from_s = max(self._steady_from_s.get(what, 0) for what in (source, None))
        return offset >= end and time.monotonic() >= steady_from_s

    def resume_at(self, source: Source, offset: int) -> int:
        """A stored offset, or the partition's first if it no longer has that one."""
        first, end = self.bounds(source)
        return offset if first <= offset <= end else first

    def read(self, source: Source, start: int, end: int) -> Iterator[list[Message]]:
        """Yield the committed records between two offsets, a poll at a time.

        It waits for as long as a transaction is open, and raises if the partition stays out of reach.
        """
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
            yield records if position <= end else [r for r in records if (r.offset() or 0) < end]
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

    def values(self, source: Source, start: int, end: int) -> Generator[None, None, list[bytes]]:
        values = []
        for records in self.read(source, start, end):
            values += [record.value() or b"" for record in records]
            yield
        return values

    def last_value(self, source: Source) -> bytes | None:
        """Of the last committed record. It does not wait for open transactions."""
        first, end = self._records.get_watermark_offsets(TopicPartition(*source), TIMEOUT_S)
        window, deadline = 4, time.monotonic() + 6 * TIMEOUT_S
        while end > first:
            start, last = max(first, end - window), None
            for records in self.read(source, start, end):
                last = records[-1] if records else last
                if time.monotonic() > deadline:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            if last is not None:
                return last.value()
            end, window = start, 2 * window
        return None

    def lag(self, sources: list[Source]) -> int:
        """How many offsets of these partitions lie beyond the group's."""
        try:
            committed = self._ends.committed([TopicPartition(*source) for source in sources], TIMEOUT_S)
        except KafkaException as failure:
            raise_if_denied(failure.args[0], [Right("Describe", "group", self._group)])
            raise
        bounds = map(self.bounds, sources)
        return sum(
            end - max(part.offset, first) for part, (first, end) in zip(committed, bounds, strict=True)
        )

    def close(self) -> None:
        self._records.close()
        self._ends.close()
