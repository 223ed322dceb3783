"""Decides when a partition is snapshotted, and spreads a large snapshot over transactions."""

import time

from tailrace.state.journal import Journalled
from tailrace.state.snapshots import Mark

RECORDS_PER_TRANSACTION = 16

# A snapshot is due once replaying the journal would be slow or long, and it would cost little beside that.
REPLAY_S = 5.0
TIMES_ITS_SECONDS = 50
REPLAY_BYTES = 16 * 2**20
TIMES_ITS_BYTES = 4
REPLAY_SEGMENTS = 5_000


class Snapshotter:
    def __init__(self, state: Journalled, every_records: int | None) -> None:
        self._state, self._every_records = state, every_records
        self._unwritten: list[bytes] = []
        self._last_seconds, self._last_bytes = 0.0, 0

    @property
    def is_writing(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_due(self) -> bool:
        state = self._state
        if self._unwritten:
            return False
        if state.signed_with_old_key:
            return True
        if self._every_records:
            return state.records_since_snapshot >= self._every_records
        return (
            state.seconds_since_snapshot >= max(REPLAY_S, TIMES_ITS_SECONDS * self._last_seconds)
            or state.bytes_since_snapshot >= max(REPLAY_BYTES, TIMES_ITS_BYTES * self._last_bytes)
            or (
                state.segments_since_snapshot >= REPLAY_SEGMENTS
                and state.bytes_since_snapshot >= self._last_bytes
            )
        )

    def take(self, mark: Mark) -> None:
        began = time.perf_counter()
        try:
            self._unwritten = self._state.snapshot(mark)
            self._last_bytes = sum(map(len, self._unwritten))
        finally:
            self._last_seconds = time.perf_counter() - began

    def next_records(self, *, whole: bool) -> list[bytes]:
        count = len(self._unwritten) if whole else RECORDS_PER_TRANSACTION
        records, self._unwritten = self._unwritten[:count], self._unwritten[count:]
        return records
