"""The lag of a topology with `rekey`, as seen from outside its workers."""

import math
from contextlib import closing

from tailrace.kafka.group import Source, raw_records
from tailrace.kafka.reader import PartitionReader
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.records.routed_batches import Unpacker
from tailrace.topology import Topology

POLLS = 10


def routed_lags(
    topology: Topology, settings: KafkaSettings, topics: Topics, reader: PartitionReader
) -> list[int]:
    """Each partition's share of the input records that it has yet to pass, routed or not."""
    partitions, counts = (
        topics.input_partitions(),
        zip(topology.input_topics, topics.input_counts(), strict=True),
    )
    with closing(PartitionReader(settings.in_group(topology.rekey_group))) as routers:
        unrouted = routers.lag([Source(topic, n) for topic, count in counts for n in range(count)])
    existing = topics.partition_counts(*topology.joined_topics)
    routed = [
        sum(_spanned(Source(topic, n), partitions, reader) for topic in existing) for n in range(partitions)
    ]
    return [math.ceil((unrouted + spanned) / partitions) for spanned in routed]


def _spanned(source: Source, partitions: int, reader: PartitionReader) -> float:
    """How many input records the unapplied batches span. A long backlog is estimated from its start."""
    lag, end = reader.lag([source]), reader.bounds(source)[1]
    unpacker, spanned, reached = Unpacker(source.topic, partitions), 0, end - lag
    for poll, messages in enumerate(reader.read(source, reached, end) if lag else ()):
        for _, batches in unpacker.shipments(raw_records(messages)):
            spanned += sum(routed.end - routed.start for routed in batches)
        reached = (messages[-1].offset() or 0) + 1 if messages else reached
        if poll >= POLLS and (spanned or poll >= 10 * POLLS):
            return spanned * lag / max(reached - (end - lag), 1)
    return spanned
