"""Stops a worker whose windows would be wrong, because an entity's rows are spread over partitions."""

import logging
import time

from tailrace.errors import ClusterError, TryLater
from tailrace.kafka.sampling import Sampler
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.records.decode import Decoder
from tailrace.records.spread import spread
from tailrace.topology import Topology

log = logging.getLogger(__name__)

FEWEST_ROWS_BETWEEN_LOOKS = 20
LOOK_AGAIN_S = 600


class SpreadCheck:
    """It looks before its first row is committed. A look holds up predictions, so later ones grow rare."""

    def __init__(self, topology: Topology, settings: KafkaSettings) -> None:
        self._topology, self._settings = topology, settings
        self._is_needed = bool(topology.features.windows) and topology.check_placement
        self._rows, self._look_at_row, self._look_at_s = 0, 0, 0.0

    def saw(self, rows: int) -> None:
        if not (self._is_needed and rows):
            return
        self._rows += rows
        if self._rows >= self._look_at_row or time.monotonic() >= self._look_at_s:
            verdict = self._look()
            self._look_at_row = 4 * self._rows + FEWEST_ROWS_BETWEEN_LOOKS
            self._look_at_s = time.monotonic() + LOOK_AGAIN_S
            if verdict:
                raise ClusterError(verdict)

    def _look(self) -> str | None:
        topology, topic = self._topology, self._topology.features.topic
        try:
            counts = Topics(topology, self._settings).partition_counts(topic)
            if counts.get(topic, 1) == 1:
                return None
            decode, latest = Decoder(topology).features, Sampler(self._settings, counts).latest(topic)
            sample = {n: decode(raw, time.time_ns() // 1_000_000) for n, raw in latest.items()}
        except (ClusterError, TryLater) as failure:
            log.warning("Whether each entity's rows share a partition cannot be told just now. %s", failure)
            return None
        return spread(topology, sample, counts[topic])
