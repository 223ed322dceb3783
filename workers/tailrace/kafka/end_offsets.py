"""Where every partition of both inputs ends. A routed partition may have records coming from any."""

import logging
import time
from dataclasses import dataclass

from confluent_kafka import IsolationLevel, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tailrace.errors import ClusterError
from tailrace.kafka.admin import Admin
from tailrace.kafka.failures import OneLineAWhile, Unreachable
from tailrace.kafka.reader import PRODUCERS_RETURN_S, TIMEOUT_S
from tailrace.kafka.rights import on_topics
from tailrace.kafka.settings import KafkaSettings
from tailrace.state.framing import START_AGAIN
from tailrace.topology import Topology

log = logging.getLogger(__name__)
log.addFilter(OneLineAWhile())

RETRY_AFTER_S = 0.5
_LEVELS = IsolationLevel.READ_COMMITTED, IsolationLevel.READ_UNCOMMITTED


@dataclass(frozen=True, slots=True)
class EndOffsets:
    """The lists are [features, labels][partition]."""

    ends: list[list[int]]
    open_ends: list[list[int]]
    """With the records of open transactions."""
    still_since_s: list[list[float]]
    """Nothing has been written since. It lies in the future while producers return from an outage."""
    asked_s: float
    asked_ms: int
    after_outage: bool = False


class EndOffsetTracker(Admin):
    def __init__(self, topology: Topology, settings: KafkaSettings) -> None:
        super().__init__(settings)
        self._topics = list(topology.input_topics)
        self._counts, self._ids = [0, 0], list[str]()
        self._seen: dict[tuple[int, int], tuple[int, float]] = {}
        self._failed = False
        self._steady_from_s = self._retry_from_s = 0.0
        self._latest: EndOffsets | None = None

    def after(self, time_s: float) -> EndOffsets | None:
        """Those asked for later than that, or None while an input cannot be reached."""
        if self._latest and self._latest.asked_s > time_s:
            return self._latest
        if time.monotonic() < self._retry_from_s:
            return None
        try:
            return self.now()
        except Unreachable as failure:
            log.warning("%s No wait ends meanwhile.", failure)
            self._retry_from_s = time.monotonic() + RETRY_AFTER_S
            return None

    def now(self) -> EndOffsets:
        asked_s, asked_ms = time.monotonic(), time.time_ns() // 1_000_000
        failed_before, self._failed = self._failed, True
        with self._explained("find where the inputs end", *on_topics("Describe", self._topics)):
            while (found := self._ask()) is None:
                pass
        self._failed, answered_s = False, time.monotonic()
        if failed_before:
            self._steady_from_s = answered_s + PRODUCERS_RETURN_S
        ends, open_ends = found
        still_since_s: list[list[float]] = [[], []]
        for side, offsets in enumerate(open_ends):
            for n, end in enumerate(offsets):
                if self._seen.get((side, n), (None,))[0] != end:
                    self._seen[side, n] = end, answered_s
                still_since_s[side].append(max(self._seen[side, n][1], self._steady_from_s))
        self._latest = EndOffsets(
            ends, open_ends, still_since_s, asked_s, asked_ms, asked_s < self._steady_from_s
        )
        return self._latest

    def _ask(self) -> list[list[list[int]]] | None:
        """The ends at each isolation level, or None if there are more partitions than were asked about."""
        sides = [
            [TopicPartition(t, n) for n in range(count)]
            for t, count in zip(self._topics, self._counts, strict=True)
        ]
        wanted = {part: OffsetSpec.latest() for parts in sides for part in parts}  # type: ignore[no-untyped-call]
        described = self._admin.describe_topics(TopicCollection(self._topics), request_timeout=TIMEOUT_S)
        answers = [
            self._admin.list_offsets(wanted, isolation_level=level, request_timeout=TIMEOUT_S)
            for level in (_LEVELS if wanted else ())
        ]
        topics = [described[topic].result() for topic in self._topics]
        ids, counts = [str(topic.topic_id) for topic in topics], [len(topic.partitions) for topic in topics]
        if ids != (self._ids or ids):
            raise ClusterError(
                f"An input was deleted and made again, so its offsets mean nothing now. {START_AGAIN}"
            )
        # A broker that is behind the others may still tell of fewer partitions.
        before, self._ids, self._counts = self._counts, ids, list(map(max, counts, self._counts))
        if self._counts != before:
            return None
        return [[[answer[part].result().offset for part in parts] for parts in sides] for answer in answers]
