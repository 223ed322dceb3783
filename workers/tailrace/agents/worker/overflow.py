"""What a partition does between commits while its disk takes no pages.

It writes them to the journal at once, without waiting for a snapshot, so that memory need not hold them.
It also tries the disk again.
"""

import ctypes
import functools
import logging

from tailrace import clock
from tailrace.kafka.journal import Journal
from tailrace.records.outputs import Notice
from tailrace.state.journal import Journalled

log = logging.getLogger(__name__)

TRY_DISK_EVERY_S = 5.0
ALERT_EVERY_S = 3_600
LARGE_BLOCK_BYTES = 128 * 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class OverflowWriter:
    def __init__(self, state: Journalled, journal: Journal) -> None:
        self._state = state
        self._journal = journal
        self._next_alert_s = self._next_try_s = 0.0
        self.bytes_since_snapshot = 0
        """Of the pages that it has written. A replay would make them again, and hold them in memory."""

    def tend(self) -> None:
        """Call it before each commit's records are made, when all earlier ones are known to have landed."""
        store = self._state.page_store
        if store.overflow.unjournalled:
            _return_large_blocks()
            store.note_journalled(self._state.spilled.pages)
        if not store.overflow.sizes:
            return
        if clock.monotonic() >= self._next_alert_s:
            self._next_alert_s = clock.monotonic() + ALERT_EVERY_S
            self._alert(store.refusal)
        if clock.monotonic() < self._next_try_s:
            return
        if not store.retry_one():
            self._next_try_s = clock.monotonic() + TRY_DISK_EVERY_S
        elif not store.overflow.sizes:
            log.info("Partition %d: the disk holds all its pages again", self._journal.source.partition)

    def _alert(self, refusal: str) -> None:
        message = "The disk takes no more waiting rows. They are read from the journal, which is slower."
        join = self._state.partition.join
        self._state.alerts.append(Notice("disk_full", message, {"error": refusal}).at(0, join.clock_ms))

    def next_records(self, room_bytes: int) -> list[bytes]:
        state = self._state
        if not (state.commit and state.page_store.overflow.unjournalled and state.unjournalled_pages):
            return []
        records = state.pages(self._journal.end(), room_bytes)
        self.bytes_since_snapshot += sum(map(len, records))
        return records


@functools.cache
def _return_large_blocks() -> None:
    """From now on. A page is copied several times on its way to Kafka, and glibc would keep that memory."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, LARGE_BLOCK_BYTES)
        mallopt(_M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES)
