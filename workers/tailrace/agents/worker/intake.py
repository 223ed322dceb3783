"""Where a partition's next events come from: its own inputs, or their routed copies."""

from collections.abc import Sequence
from typing import Protocol

from tailrace.agents.worker.joined_intake import JoinedIntake
from tailrace.agents.worker.placement import PlacementCheck
from tailrace.agents.worker.routed_intake import RoutedIntake, Routing
from tailrace.compiled import Ints
from tailrace.engine.events import Events
from tailrace.kafka.end_offsets import EndOffsetTracker
from tailrace.kafka.failures import patiently
from tailrace.kafka.group import Batch, Group, Source
from tailrace.kafka.reader import PartitionReader
from tailrace.kafka.restore import Restored
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.records.outputs import Notice
from tailrace.state.segments import Offsets
from tailrace.topology import Topology


class Side(Protocol):
    source: Source

    @property
    def offset(self) -> int: ...

    @property
    def lag(self) -> int: ...

    @property
    def passed(self) -> float:
        """What lies behind it, counted as `lag` counts what lies ahead."""


class Intake(Protocol):
    offsets_are_due: bool
    """Offsets can move with no event, past transaction markers."""
    notices: list[Notice]

    @property
    def routed_stamps_ms(self) -> tuple[Ints, Ints] | None:
        """Under `rekey`, the original Kafka timestamps of the rows and labels that were last dropped."""

    @property
    def inputs(self) -> Sequence[Side]:
        """The features and the labels."""

    @property
    def offsets(self) -> Offsets: ...

    @property
    def cursor(self) -> list[list[int]]:
        """What the journal must hold beside the offsets. Only routed inputs have one."""

    def take(self, batch: Batch, group: Group) -> None: ...

    def next_events(self, count: int) -> Events | None: ...

    def drop(self, applied: Events) -> None: ...


class Intakes:
    """Opens the intake of each partition, and holds what a worker's intakes share."""

    def __init__(
        self,
        topology: Topology,
        settings: KafkaSettings,
        topics: Topics,
        reader: PartitionReader,
        accept_gap: bool,
    ) -> None:
        def firsts() -> list[list[int]]:
            counts = zip(topology.input_topics, topics.input_counts(), strict=True)
            return [[reader.bounds(Source(topic, n))[0] for n in range(count)] for topic, count in counts]

        self._topology, self._reader, partitions = topology, reader, patiently(topics.input_partitions)
        self._shared: Routing | PlacementCheck
        if topology.rekey:
            accepted = patiently(firsts) if accept_gap else [[], []]
            self._shared = Routing(topics, reader, EndOffsetTracker(topology, settings), partitions, accepted)
        else:
            self._shared = PlacementCheck(topology, settings, partitions)

    def open(self, number: int, restored: Restored) -> Intake:
        if isinstance(self._shared, Routing):
            return RoutedIntake(self._topology, number, restored, self._shared)
        return JoinedIntake(self._topology, number, restored, self._reader, self._shared)
