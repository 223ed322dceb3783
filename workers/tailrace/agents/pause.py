"""Waits for the schema registry between polls, so that the process stays in its group."""

import logging

from tailrace import clock
from tailrace.errors import TryLater
from tailrace.records.registry.client import patience_s

log = logging.getLogger(__name__)

REMIND_EVERY_S = 30
PATIENCE_S = 2.0
"""For the unknown schema ids of one batch."""


class Pause:
    def __init__(self) -> None:
        self.cause: TryLater | None = None
        self._next_reminder_s = 0.0

    def begin(self, cause: TryLater) -> None:
        """The caller stops fetching, and afterwards reads again from what it has committed."""
        self.cause = cause
        if clock.monotonic() >= self._next_reminder_s:
            self._next_reminder_s = clock.monotonic() + REMIND_EVERY_S
            log.warning("%s Paused: nothing is rejected, and no wait ends.", cause)

    def holds(self) -> bool:
        """Call it before each batch, on the thread that decodes."""
        patience_s.set(PATIENCE_S)
        if self.cause:
            try:
                self.cause.retry()
            except TryLater as cause:
                self.begin(cause)
                return True
            self.cause = None
            log.info("The schema registry answers. Going on")
        return False
