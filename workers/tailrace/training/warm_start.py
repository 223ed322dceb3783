"""When a partition learns the history of its `warm_start`: once, just before its first row.

That row's time is where history must end, so nothing can be taught sooner. Workers and backtests share this.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from tailrace.engine.events import Events
from tailrace.engine.partition import Partition
from tailrace.engine.stages.warm_start import HistoryProgress, WarmStartStage
from tailrace.topology import Topology

if TYPE_CHECKING:
    from tailrace.training.history_file import HistoryFile

Spans = Iterator[list[tuple[int, Events]]]

_open: "WeakValueDictionary[int, HistoryFile]" = WeakValueDictionary()
"""By the topology's identity. A worker's partitions share one reading, until the last has done with it."""


def progress_of(partition: Partition) -> HistoryProgress:
    stage = partition.stages.get(WarmStartStage)
    assert stage
    return stage.progress


class Warmer:
    def __init__(self, topology: Topology, progress: HistoryProgress) -> None:
        from tailrace.training.history_file import HistoryFile  # Arrow is slow to import.

        self._file = _open.get(id(topology)) or _open.setdefault(id(topology), HistoryFile(topology))
        self._progress = progress
        self._batches: Iterator[Events] | None = None

    @classmethod
    def if_due(cls, topology: Topology, partition: Partition) -> "Warmer | None":
        # Not its count of rows: the new parts of a split have none, and have learned all the same.
        is_due = topology.warm_start and not partition.join.steps and not progress_of(partition).is_done
        return cls(topology, progress_of(partition)) if is_due else None

    def history_before(self, events: Events) -> Events | None:
        """The next batch of history, if these events must wait for one."""
        if self._batches is None:
            if not len(rows := events.features.accepted()):
                return None
            self._batches = self._file.batches(int(rows.times_ms[0]), self._progress)
        return next(self._batches, None)


def with_history(topology: Topology, spans: Spans) -> Spans:
    """A backtest's runs, with each partition's history in its place."""
    warmers: dict[int, Warmer] = {}
    for runs in spans:
        for number, events in runs if topology.warm_start else ():
            if number not in warmers:
                warmers[number] = Warmer(topology, HistoryProgress())
            while batch := warmers[number].history_before(events):
                yield [(number, batch)]
        yield runs
