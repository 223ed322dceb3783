"""A partition together with its place in the journal: what to write next, and how to come back from it."""

import time
from collections.abc import Generator
from typing import Self

from tailrace.engine.events import Events
from tailrace.engine.partition import Applied, Partition
from tailrace.errors import StateError
from tailrace.state.framing import SEGMENT, SNAPSHOT, START_AGAIN, Entry, Framing
from tailrace.state.segments import Offsets, Run, Segment
from tailrace.state.snapshots import Mark, Origin, Snapshot
from tailrace.topology import Topology

MARKS_PER_HORIZON = 24


class Journalled:
    def __init__(self, topology: Topology, framing: Framing, origin: Origin, offsets: Offsets) -> None:
        self.partition = Partition(topology)
        self.offsets = offsets
        self.commit = 0
        """The number of the last segment."""
        self.marks: list[Mark] = []
        self.records_since_snapshot = self.segments_since_snapshot = self.bytes_since_snapshot = 0
        self.seconds_since_snapshot = 0.0
        """This and the three above tell how long a restore would take."""
        self.signed_with_old_key = False
        self._framing, self._origin = framing, origin
        self._horizon_ms = topology.audit.horizon_ms
        self._runs: list[Run] = []

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def apply(self, events: Events, most_defaults: int) -> Applied:
        began = time.perf_counter()
        applied = self.partition.apply(events, most_defaults)
        self._runs.append(Run(applied.events, most_defaults, applied.outputs.predictions.answers))
        self._count(applied.events, began)
        return applied

    def _count(self, events: Events, began: float) -> None:
        self.records_since_snapshot += len(events)
        self.seconds_since_snapshot += time.perf_counter() - began

    def _count_segment(self, size: int) -> None:
        self.segments_since_snapshot += 1
        self.bytes_since_snapshot += size

    def segment(self, offsets: Offsets) -> list[bytes]:
        """The journal records for all that was applied since the last segment."""
        payload = Segment(offsets, self._runs).to_bytes()
        self.commit, self.offsets, self._runs = self.commit + 1, offsets, []
        self._count_segment(len(payload))
        return self._framing.records(SEGMENT, self.commit, payload)

    def snapshot(self, mark: Mark) -> list[bytes]:
        """The journal records of the state as of the last segment. They will lie at or after the mark."""
        assert not self._runs, "a snapshot must describe a committed position"
        self.records_since_snapshot = self.segments_since_snapshot = self.bytes_since_snapshot = 0
        self.seconds_since_snapshot = 0.0
        self.signed_with_old_key = False
        marks = [*self.marks, mark]
        if len(marks) > 3 and marks[-2].taken_ms - marks[-4].taken_ms < self._horizon_ms / MARKS_PER_HORIZON:
            del marks[-3]
        payload = Snapshot(self._origin, self.offsets, marks, self.partition.state()).to_bytes()
        self.marks = marks
        return self._framing.records(SNAPSHOT, self.commit, payload)

    def trim_offset(self, now_ms: int) -> int | None:
        """Where the journal may now start: at the older of two snapshots, and behind the audit horizon."""
        old_enough = [mark for mark in self.marks[:-1] if mark.taken_ms <= now_ms - self._horizon_ms]
        if not old_enough:
            return None
        self.marks = self.marks[self.marks.index(old_enough[-1]) :]
        return old_enough[-1].offset

    @classmethod
    def restore(
        cls, topology: Topology, framing: Framing, origin: Origin, entries: list[Entry]
    ) -> Generator[None, None, Self]:
        """Load the last snapshot and replay what followed. It yields often, so that its caller can poll."""
        tail = last_snapshot_onwards(entries)
        if tail is None:
            raise StateError(f"{framing.where} has lost records that a restore needs. {START_AGAIN}")
        snapshot = Snapshot.from_bytes(framing.verified(tail[0]))
        origin.require_same(snapshot.origin, framing.where)
        restored = cls(topology, framing, origin, snapshot.offsets)
        restored.commit, restored.marks = tail[0].commit, snapshot.marks
        try:
            restored.partition.load(snapshot.partition)
        except Exception as error:
            raise StateError(
                f"{framing.where} holds a model that cannot be loaded: {type(error).__name__}: {error}. "
                f"Install the code that wrote it. {START_AGAIN}"
            ) from error
        for entry in tail[1:]:
            payload = framing.verified(entry)
            segment = Segment.from_bytes(payload)
            for run in segment.runs:
                began = time.perf_counter()
                restored.partition.apply(*run)
                restored._count(run.events, began)
                yield
            restored.commit, restored.offsets = entry.commit, segment.offsets
            restored._count_segment(len(payload))
        restored.signed_with_old_key = framing.needed_old_key
        return restored


def last_snapshot_onwards(entries: list[Entry]) -> list[Entry] | None:
    """The last snapshot and each segment after its position, or None if any of them is missing."""
    snapshots = [entry for entry in entries if entry.kind == SNAPSHOT]
    if not snapshots:
        return None
    last = snapshots[-1]
    segments = [entry for entry in entries if entry.kind == SEGMENT and entry.commit > last.commit]
    in_sequence = all(entry.commit == commit for commit, entry in enumerate(segments, last.commit + 1))
    return [last, *segments] if in_sequence else None
