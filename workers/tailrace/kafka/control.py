"""What the trainer and an operator read and write: the partitions' status, and commands to all of them."""

from collections.abc import Sequence

from tailrace.engine.messages import Command
from tailrace.kafka.group import Source
from tailrace.kafka.reader import PartitionReader
from tailrace.kafka.transactions import Writes
from tailrace.records.encode import Encoded
from tailrace.state.commands import seal
from tailrace.state.framing import Framing
from tailrace.state.status import PartitionStatus
from tailrace.topology import Topology


def latest_statuses(
    topology: Topology, reader: PartitionReader, partitions: int
) -> dict[int, PartitionStatus]:
    """Of each partition that has published one."""
    topic = topology.own_topics["status"]
    found = {n: PartitionStatus.from_bytes(reader.last_value(Source(topic, n))) for n in range(partitions)}
    return {n: status for n, status in found.items() if status}


def to_every_partition(
    topology: Topology, keys: list[bytes], partitions: int, commands: Sequence[Command]
) -> list[Writes]:
    """For one transaction, so that no partition is told without the others."""
    topic, writes = topology.own_topics["control"], []
    for n in range(partitions):
        records = [seal(Framing(keys, topic, n), command) for command in commands]
        writes.append(Writes(n, 0, {}, [(topic, Encoded([None] * len(records), records))]))
    return writes
