"""The latest records of the input topics. It joins no group, commits nothing, and reads a bounded amount."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.errors import ClusterError
from tailrace.kafka.group import raw_records
from tailrace.kafka.settings import KafkaSettings, connect
from tailrace.records.decode import RawRecords

SAMPLED = 5_000
MOST_SEARCHED = 1_000_000
MOST_KEPT = 50_000
MOST_KEPT_BYTES = 64 * 2**20
LONGEST_READ_S = 30
TIMEOUT_S = 10

ByPartition = dict[int, RawRecords]
IdsOf = Callable[[RawRecords], list[str | None]]


class Sample(NamedTuple):
    rows: ByPartition
    """The latest rows, and the earlier ones that the sampled labels name."""
    labels: ByPartition
    cut_short: bool
    """The search for those rows ended at a limit, so the slowest labels may have none."""


class Sampler:
    def __init__(self, settings: KafkaSettings, partitions: Mapping[str, int]) -> None:
        self._settings, self._partitions = settings, partitions

    def latest(self, topic: str) -> ByPartition:
        return self._search(topic, set(), lambda raw: [])[0]

    def joined(self, features: str, labels: str, row_ids: IdsOf, label_ids: IdsOf) -> Sample:
        """Labels come late, so their rows may lie far behind the end of the features."""
        latest = self.latest(labels)
        wanted = {row_id for raw in latest.values() for row_id in label_ids(raw) if row_id}
        rows, cut_short = self._search(features, wanted, row_ids)
        return Sample(rows, latest, cut_short)

    def _search(self, topic: str, wanted: set[str], ids_of: IdsOf) -> tuple[ByPartition, bool]:
        kept, unfound, searched = _Kept(), set(wanted), 0
        deadline = time.monotonic() + LONGEST_READ_S
        try:
            with closing(connect(Consumer, self._settings.reader())) as reader:
                for spans in _backwards(reader, topic, self._partitions[topic]):
                    keep_all = kept.count < SAMPLED / 2
                    if not keep_all and not unfound:
                        break
                    for records in _read(reader, topic, spans):
                        ids: list[Any] = ids_of(raw_records(records)) if wanted and records else []
                        unfound.difference_update(ids)
                        named = [record for record, i in zip(records, ids, strict=False) if i in wanted]
                        kept.add(records if keep_all else named)
                        searched += len(records)
                        if time.monotonic() > deadline and not searched:
                            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                        if kept.full or searched >= MOST_SEARCHED or time.monotonic() > deadline:
                            return kept.by_partition(), bool(unfound)
        except KafkaException as failure:
            raise ClusterError(f"Cannot read {topic}: {failure.args[0].str()}.") from None
        return kept.by_partition(), False


class _Kept:
    def __init__(self) -> None:
        self._records: dict[Any, list[Message]] = defaultdict(list)
        self.count = self._bytes = 0

    @property
    def full(self) -> bool:
        return self.count >= MOST_KEPT or self._bytes >= MOST_KEPT_BYTES

    def add(self, records: list[Message]) -> None:
        for record in records:
            self._records[record.partition()].append(record)
            self._bytes += len(record)
        self.count += len(records)

    def by_partition(self) -> ByPartition:
        return {
            n: raw_records(sorted(records, key=lambda record: record.offset() or 0))
            for n, records in sorted(self._records.items())
        }


def _backwards(reader: Consumer, topic: str, partitions: int) -> Iterator[dict[int, range]]:
    """Growing spans of offsets, from the last committed record back to the first."""
    unread = {
        n: range(*reader.get_watermark_offsets(TopicPartition(topic, n), TIMEOUT_S))
        for n in range(partitions)
    }
    window = SAMPLED
    while unread := {n: offsets for n, offsets in unread.items() if offsets}:
        each = max(window // len(unread), 1)
        yield {n: offsets[-each:] for n, offsets in unread.items()}
        unread, window = {n: offsets[:-each] for n, offsets in unread.items()}, 2 * window


def _read(reader: Consumer, topic: str, spans: dict[int, range]) -> Iterator[list[Message]]:
    """Yield after every poll, with records or none."""
    reader.assign([TopicPartition(topic, n, span.start) for n, span in spans.items()])
    open_spans = dict(spans)
    while open_spans:
        first, records = reader.poll(0.1), []
        for message in [] if first is None else [first, *reader.consume(1_000, 0)]:
            error, n, offset = message.error(), message.partition() or 0, message.offset() or 0
            if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                continue  # The client looks its group up, though it needs none.
            # The start of a span can fall to retention while we read.
            if error and error.code() not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
                raise KafkaException(error)
            if n not in open_spans:
                continue
            if not error and offset in open_spans[n]:
                records.append(message)
            if error or offset >= open_spans[n][-1]:
                del open_spans[n]
                reader.incremental_unassign([TopicPartition(topic, n)])
        yield records
