"""How many bytes a transaction may carry, so that it lands in time even over a slow link."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from tailrace import clock

FEWEST_BYTES, FIRST_BYTES, MOST_BYTES = 32 * 2**10, 2 * 2**20, 16 * 2**20
SHARE_OF_TIMEOUT = 0.2
"""That a full transaction should take. The rest is room for a link that varies."""


class TransactionSize:
    def __init__(self, timeout_ms: int) -> None:
        self.bytes = FIRST_BYTES
        self._aim_s = SHARE_OF_TIMEOUT * timeout_ms / 1000

    @contextmanager
    def committing(self, size: int) -> Iterator[None]:
        """Around a commit of so many bytes."""
        began = clock.monotonic()
        try:
            yield
        except KafkaException:
            if clock.monotonic() - began > self._aim_s:
                self._set(min(self.bytes, size) / 4)
            raise
        # A small transaction takes the time of its round trips, which says nothing about the link's speed.
        if size >= self.bytes / 2:
            fits = size * self._aim_s / max(clock.monotonic() - began, 1e-6)
            self._set(min(fits, 2 * self.bytes))

    def _set(self, size: float) -> None:
        self.bytes = int(min(max(size, FEWEST_BYTES), MOST_BYTES))
