"""What the trainer and an operator read and write: the partitions' status, and commands to all of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from tailrace import clock
from tailrace.engine.commands import Command
from tailrace.kafka.reader import PartitionReader
from tailrace.kafka.transactions import Writes
from tailrace.records.decode import Source
from tailrace.records.encode import Encoded
from tailrace.records.registry.outputs import Published
from tailrace.state.commands import seal
from tailrace.state.framing import Framing
from tailrace.state.status import PartitionStatus
from tailrace.topology import Topology

LOOK_EVERY_S = 0.2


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


class ClusterAnswers:
    """To one request for the clusters. Make it before sending that: it reads from where the topic ends."""

    def __init__(self, topology: Topology, reader: PartitionReader, partitions: int) -> None:
        self._reader, self._published = reader, Published(topology)
        sources = [Source(topology.output_topics["clusters"], n) for n in range(partitions)]
        self._read_to = {source: reader.bounds(source)[1] for source in sources}

    def to(self, request: str, timeout_s: float) -> dict[int, list[dict[str, Any]]]:
        """By partition, for those that answer whole and in time."""
        found: dict[Source, list[dict[str, Any]]] = {source: [] for source in self._read_to}
        deadline_s = clock.monotonic() + timeout_s
        while not all(map(_is_whole, found.values())) and clock.monotonic() < deadline_s:
            clock.sleep(LOOK_EVERY_S)
            for source, own in found.items():
                if not _is_whole(own):
                    own += [new for new in self._next(source) if new and new.get("request") == request]
        return {source.partition: own for source, own in found.items() if _is_whole(own)}

    def _next(self, source: Source) -> Iterator[dict[str, Any] | None]:
        start, end = self._read_to[source], self._reader.bounds(source)[1]
        self._read_to[source] = max(start, end)
        for raw in self._reader.read(source, start, end):
            yield from self._published.read("clusters", raw.values)


def _is_whole(answer: list[dict[str, Any]]) -> bool:
    return bool(answer) and len(answer) >= answer[0]["clusters"]
