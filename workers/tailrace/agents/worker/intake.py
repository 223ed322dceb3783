"""Where a partition's next events come from: its own inputs, or their routed copies.

Either intake is handed each poll with `take`, proposes `next_events`, and is told to `drop` those that were
applied. Its `offsets` and `cursor` then say where a restore must go on from.
"""

from tailrace.agents.worker.joined_intake import JoinedIntake
from tailrace.agents.worker.placement import PlacementCheck
from tailrace.agents.worker.routed_intake import RoutedIntake, Routing
from tailrace.kafka.end_offsets import EndOffsetTracker
from tailrace.kafka.failures import patiently
from tailrace.kafka.group import Source
from tailrace.kafka.log import Log
from tailrace.kafka.restore import Restored

Intake = JoinedIntake | RoutedIntake


class Intakes:
    """Opens the intake of each partition, and holds what a worker's intakes share."""

    def __init__(self, kafka: Log, partitions: int, accept_gap: bool) -> None:
        self._kafka, self._topology = kafka, kafka.settings.topology
        self._shared: Routing | PlacementCheck
        if self._topology.rekey:
            accepted = patiently(self._first_offsets) if accept_gap else [[], []]
            end_offsets = EndOffsetTracker(kafka.topics)
            self._shared = Routing(kafka.topics, kafka.reader, end_offsets, partitions, accepted)
        else:
            self._shared = PlacementCheck(kafka, partitions)

    def _first_offsets(self) -> list[list[int]]:
        counts = zip(self._topology.input_topics, self._kafka.topics.input_counts(), strict=True)
        bounds = self._kafka.reader.bounds
        return [[bounds(Source(topic, n))[0] for n in range(count)] for topic, count in counts]

    def open(self, restored: Restored) -> Intake:
        number = restored.journal.source.partition
        if isinstance(self._shared, Routing):
            return RoutedIntake(self._topology, number, restored, self._shared)
        return JoinedIntake(self._topology, number, restored, self._kafka.reader, self._shared)
