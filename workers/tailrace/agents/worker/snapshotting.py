"""Decides when a partition is snapshotted, and spreads a large snapshot over transactions.

New pages of waiting rows go first, all together, so that a restore can read them without the rest.
"""

from tailrace import clock
from tailrace.agents.worker.overflow import OverflowWriter
from tailrace.kafka.journal import Journal
from tailrace.state.framing import CHUNK_BYTES
from tailrace.state.journal import Journalled
from tailrace.state.snapshots import Mark

RECORDS_PER_TRANSACTION = 16
PAGE_BYTES_PER_TRANSACTION = 8 * 2**20
PAGE_BYTES_PER_SEGMENT_BYTE = 8
"""More than new rows can add, so that the pages are caught up with however wide the rows."""

# A snapshot is due once replaying a worker's journals would be slow or long, and it costs little beside that.
REPLAY_S = 5.0
TIMES_ITS_SECONDS, FEWEST_TIMES_ITS_SECONDS = 50, 10
REPLAY_BYTES = 16 * 2**20
TIMES_ITS_BYTES = 4
REPLAY_SEGMENTS = 5_000


class Snapshotter:
    def __init__(
        self, state: Journalled, journal: Journal, every_records: int | None = None, sharers: int = 1
    ) -> None:
        """`sharers` is how many partitions the worker holds. A restore replays them all."""
        self._sharers = sharers
        self._state, self._journal = state, journal
        self._every_records = every_records
        self._unwritten: list[bytes] = []
        self._last_seconds, self._last_bytes = 0.0, 0
        self._pages_from: int | None = None
        """While pages are being written: where the journal ended before the first."""
        self._bytes_at_last_pages = 0
        self._overflow = OverflowWriter(state, journal)

    @property
    def is_under_way(self) -> bool:
        return self.is_writing or self._pages_from is not None

    @property
    def is_writing(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_due(self) -> bool:
        state = self._state
        if self._unwritten or state.has_runs:
            return False
        if state.is_outdated or self._pages_from is not None:
            return True
        if self._overflow.bytes_since_snapshot >= TIMES_ITS_BYTES * max(state.memory_bytes, self._last_bytes):
            return True
        if self._every_records:
            return state.records_since_snapshot >= self._every_records
        sharers = self._sharers
        worthwhile_s = max(TIMES_ITS_SECONDS / sharers, FEWEST_TIMES_ITS_SECONDS) * self._last_seconds
        return (
            state.seconds_since_snapshot >= max(REPLAY_S / sharers, worthwhile_s)
            or state.bytes_since_snapshot >= max(REPLAY_BYTES / sharers, TIMES_ITS_BYTES * self._last_bytes)
            or (
                state.segments_since_snapshot >= REPLAY_SEGMENTS / sharers
                and state.bytes_since_snapshot >= self._last_bytes
            )
        )

    def advance(self) -> None:
        """Start on the new pages, or once they are written, take the snapshot. Commit the state first."""
        if self._pages_from is None:
            self._state.renew_old_pages()
        if not self._state.unjournalled_pages:
            self.take()
        elif self._pages_from is None:
            self._pages_from = self._journal.end()
            self._bytes_at_last_pages = self._state.bytes_since_snapshot

    def take(self) -> None:
        mark = Mark(self._journal.end(), clock.now_ms())
        published = self._journal.output_ends(
            self._state.origin.partitions, self._state.prediction_partitions
        )
        self._pages_from = None
        self._overflow.bytes_since_snapshot = 0
        began = clock.monotonic()
        try:
            self._unwritten = self._state.snapshot(mark, published)
            self._last_bytes = sum(map(len, self._unwritten))
        finally:
            self._last_seconds = clock.monotonic() - began

    def next_records(
        self, most_bytes: int = PAGE_BYTES_PER_TRANSACTION, *, whole: bool = False
    ) -> list[bytes]:
        self._overflow.tend()
        if not self._unwritten:
            return self._next_pages(min(most_bytes, PAGE_BYTES_PER_TRANSACTION))
        fitting = min(max(most_bytes // CHUNK_BYTES, 1), RECORDS_PER_TRANSACTION)
        count = len(self._unwritten) if whole else fitting
        records, self._unwritten = self._unwritten[:count], self._unwritten[count:]
        return records

    def _next_pages(self, most_bytes: int) -> list[bytes]:
        added = self._state.bytes_since_snapshot - self._bytes_at_last_pages
        room = max(most_bytes, PAGE_BYTES_PER_SEGMENT_BYTE * added)
        if self._pages_from is None:
            records = self._overflow.next_records(room)
        else:
            records = self._state.pages(self._pages_from, room)
        self._bytes_at_last_pages = self._state.bytes_since_snapshot
        return records
