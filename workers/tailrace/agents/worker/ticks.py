"""Ends waits on quiet topics, where no record comes to show that their time is over.

A tick says that a topic has been read up to a time. It names the clock of a little while ago, and
only for a topic that has had no record since: a producer that is a moment behind loses nothing.
"""

from collections import Counter, deque
from dataclasses import replace

import numpy as np

from tailrace.engine.events import BOTH_READ, FEATURES_READ, LABELS_READ, QUIET, TICK, Events
from tailrace.engine.join import Join
from tailrace.records.blocks import FOREVER, NO_TIME
from tailrace.topology import Topology

GRACE_S = 2.0
GRACE_WITH_TIME_FIELD_S = 10.0
"""Producers that catch up after a stall race each other, with times far apart."""
LOOK_EVERY_S = 0.5
SAVE_CLOCK_EVERY_S = 60.0


class Ticker:
    def __init__(self, topology: Topology, join: Join, now_s: float, label_partitions: int = 1) -> None:
        self._join = join
        self._labels_need_ticks = topology.rekey or label_partitions > 1
        """A label does not show that the other label partitions are read up to it. Ticks do."""
        self._time_passes = not (topology.features.time_field or topology.labels.time_field)
        self.grace_s = GRACE_S if self._time_passes else GRACE_WITH_TIME_FIELD_S
        self._clocks = deque([(now_s, join.clock_ms)])
        """When records were applied, and the clock that they left."""
        self._records = join.rows + join.labels
        self._next_look_s, self._next_save_s = now_s, now_s + SAVE_CLOCK_EVERY_S

    def is_time_to_look(self, now_s: float) -> bool:
        if now_s < self._next_look_s:
            return False
        self._next_look_s = now_s + LOOK_EVERY_S
        return True

    def propose(self, now_s: float, features_to_ms: int, labels_to_ms: int) -> Events | None:
        """Ticks that would change something, given how far each topic can be said to be read.

        That is `FOREVER` for one that has been drained and quiet for the grace.
        """
        join, clocks, then_s = self._join, self._clocks, now_s - self.grace_s
        if self._records != join.rows + join.labels:
            self._records = join.rows + join.labels
            clocks.append((now_s, join.clock_ms))
        while len(clocks) > 1 and clocks[1][0] <= then_s:
            clocks.popleft()
        at_s, time_ms = clocks[0]
        if at_s > then_s or time_ms == NO_TIME:
            return None

        if self._time_passes and len(clocks) == 1:
            time_ms = max(time_ms, min(time_ms + int(1000 * (then_s - at_s)), features_to_ms, labels_to_ms))
        features_ms, labels_ms = min(time_ms, features_to_ms), min(time_ms, labels_to_ms)

        # Time that has passed is saved now and then, so that restarts cannot keep a row waiting for ever.
        save = now_s >= self._next_save_s and join.counts["waiting"]
        behind = (join.may_be_silent or self._labels_need_ticks) and join.labels_read_ms < clocks[0][1]
        read_at: Counter[int] = Counter()
        if labels_ms > join.labels_read_ms and (labels_ms > join.next_change_ms or behind or save):
            read_at[labels_ms] += LABELS_READ
        if features_ms > join.next_label_deadline_ms:
            read_at[features_ms] += FEATURES_READ
        if not read_at:
            # Where only records move the clock, it cannot show that the last burst of labels is over.
            all_quiet = features_to_ms == labels_to_ms == FOREVER and not self._time_passes
            return Events.signal(QUIET, BOTH_READ) if all_quiet and join.is_settling else None
        self._next_save_s = now_s + SAVE_CLOCK_EVERY_S
        return replace(
            Events.signal(TICK),
            kinds=np.full(len(read_at), TICK, dtype=np.uint8),
            read=np.array(list(read_at.values()), dtype=np.uint8),
            times_ms=np.array(list(read_at)),
        )
