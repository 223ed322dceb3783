"""Reads partitions by hand, outside the consumer group."""

import time
from collections.abc import Generator, Iterator

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.group import Source
from tailrace.kafka.settings import KafkaSettings, connect

TIMEOUT_S = 5


class Logs:
    def __init__(self, settings: KafkaSettings) -> None:
        self._reader = connect(Consumer, settings.reader())
        self._ends = connect(Consumer, settings.reader(uncommitted=True))

    def bounds(self, source: Source) -> tuple[int, int]:
        """The first offset and the end, open transactions included, as the broker has them now."""
        return self._ends.get_watermark_offsets(TopicPartition(*source), TIMEOUT_S)

    def read(self, source: Source, start: int, end: int) -> Iterator[list[Message]]:
        """Yield the committed records between two offsets, a poll at a time, waiting out transactions."""
        self._reader.assign([TopicPartition(*source, start)])
        # A log can end in markers and aborted records, which are never delivered; its end is announced.
        position = start
        while position < end:
            first, records = self._reader.poll(0.05), []
            for message in [] if first is None else [first, *self._reader.consume(1_000, 0)]:
                error, offset = message.error(), message.offset() or 0
                if error is None:
                    position = offset + 1
                    records += [message] if offset < end else []
                elif error.code() == KafkaError._PARTITION_EOF:
                    position = max(position, offset)
                else:
                    raise KafkaException(error)
            yield records
        self._reader.unassign()

    def values(self, source: Source, start: int, end: int) -> Generator[None, None, list[bytes]]:
        values = []
        for records in self.read(source, start, end):
            values += [record.value() or b"" for record in records]
            yield
        return values

    def last_value(self, source: Source) -> bytes | None:
        """Of the last committed record. It does not wait for open transactions."""
        first, end = self._reader.get_watermark_offsets(TopicPartition(*source), TIMEOUT_S)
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
        committed = self._ends.committed([TopicPartition(*source) for source in sources], TIMEOUT_S)
        bounds = map(self.bounds, sources)
        return sum(
            end - max(part.offset, first) for part, (first, end) in zip(committed, bounds, strict=True)
        )

    def close(self) -> None:
        self._reader.close()
        self._ends.close()
