"""One transaction for each commit: outputs, journal records and offsets land together or not at all."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import KafkaException, Producer, TopicPartition

from tailrace.kafka.group import Source
from tailrace.kafka.settings import connect
from tailrace.records.encode import Encoded

TRIES = 3


@dataclass(slots=True)
class Writes:
    """What one partition adds to a transaction."""

    partition: int
    commit: int
    offsets: dict[Source, int]
    records: list[tuple[str, Encoded]]
    """By topic."""


class Transactions:
    def __init__(
        self, settings: Callable[[], dict[str, Any]], topics: Iterable[str], timeout_s: float
    ) -> None:
        self._settings, self._topics, self._timeout_s = settings, list(topics), timeout_s
        self._producer: Producer | None = None

    def ready(self) -> Producer:
        if self._producer is None:
            producer = connect(Producer, self._settings())
            self._retried(producer.init_transactions)
            # Left to itself, the producer looks a topic up as late as a second after its first record.
            for topic in self._topics:
                producer.list_topics(topic, self._timeout_s)
            self._producer = producer
        return self._producer

    def commit(self, writes: list[Writes], group_metadata: object) -> None:
        """If this raises, the transaction may or may not have landed: only a restore can tell."""
        producer = self.ready()
        # Each partition that is written to sends its offsets, moved or not: that is what fences a zombie.
        offsets = [
            TopicPartition(*source, offset, str(part.commit))
            for part in writes
            for source, offset in part.offsets.items()
        ]
        try:
            producer.begin_transaction()
            for part in writes:
                for topic, records in part.records:
                    self._produce(producer, topic, part.partition, records)
            if offsets:
                self._retried(partial(producer.send_offsets_to_transaction, offsets, group_metadata))
            self._retried(producer.commit_transaction)
        except KafkaException:
            self._abort(producer)
            raise

    def _produce(self, producer: Producer, topic: str, partition: int, records: Encoded) -> None:
        produce = producer.produce
        for key, value in zip(*records, strict=True):
            try:
                produce(topic, value, key, partition)
            except BufferError:
                producer.flush()  # It ends: a record times out with its transaction.
                produce(topic, value, key, partition)

    def _retried(self, call: Callable[[float], object]) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                call(self._timeout_s)
                return
            except KafkaException as failure:
                if not (tries_left and failure.args[0].retriable()):
                    raise

    def _abort(self, producer: Producer) -> None:
        """A producer that cannot abort is replaced, and the broker times its transaction out."""
        self._producer = None
        with contextlib.suppress(KafkaException):
            producer.abort_transaction(self._timeout_s)
            self._producer = producer
            return
        producer.purge(blocking=False)
