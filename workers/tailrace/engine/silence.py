"""Tells a label outage from a quiet topic, so that lost labels are not learned as default ones.

A topic is silent once enough labels were due and none came. Labels are due at the recent rate of
labels to rows, and only for rows that have reached the usual delay: the first departures of a
morning have no arrivals yet, and that is no outage.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, field

from tailrace.records.blocks import NO_TIME

FOREVER = -NO_TIME
MATCHES_REMEMBERED = 200
FEWEST_MATCHES = 5
MARKS_PER_WAIT = 500


@dataclass(slots=True)
class Silence:
    labels_due: float
    wait_ms: int

    censor_before_ms: int = NO_TIME
    """Rows that began to wait before this time lost part of their wait to a silence."""
    check_from_row: float = math.inf
    """Fewer rows than this cannot have made enough labels due."""
    next_mark_ms: int = NO_TIME

    matches: int = 0
    rows_at_last_match: int = 0
    rows_needed: float = math.inf
    last_label_ms: int = NO_TIME
    rows_at_last_label: int = 0
    rows_per_label: float = 0.0
    delay_ms: float = 0.0
    mark_times_ms: list[int] = field(default_factory=list)
    mark_rows: list[int] = field(default_factory=list)

    def begin(self) -> None:
        self.censor_before_ms, self.check_from_row = FOREVER, math.inf

    def on_label(self, time_ms: int, rows: int) -> None:
        """Any label shows that the topic is alive, whether or not it finds a row."""
        if self.censor_before_ms == FOREVER:
            self.censor_before_ms = time_ms
            self.rows_at_last_match = rows  # An outage says nothing about the usual rate.
        self.last_label_ms, self.rows_at_last_label = time_ms, rows
        self.check_from_row = rows + self.rows_needed

    def on_match(self, rows: int, delay_ms: int) -> None:
        """A label and its row have met. A parked label counts from here, as if it had just come."""
        self.matches += 1
        weight = 1 / self.matches if self.matches < MATCHES_REMEMBERED else 1 / MATCHES_REMEMBERED
        self.rows_per_label += weight * (rows - self.rows_at_last_match - self.rows_per_label)
        self.delay_ms += weight * (delay_ms - self.delay_ms)
        self.rows_at_last_match = rows
        if self.matches >= FEWEST_MATCHES:
            self.rows_needed = self.labels_due * (self.rows_per_label if self.rows_per_label > 1 else 1)
        if self.censor_before_ms != FOREVER:
            self.rows_at_last_label, self.check_from_row = rows, rows + self.rows_needed

    def mark(self, clock_ms: int, rows: int) -> None:
        """Note how many rows had come before this time."""
        self.mark_times_ms.append(clock_ms)
        self.mark_rows.append(rows)
        self.next_mark_ms = clock_ms + 1 + self.wait_ms // MARKS_PER_WAIT
        if len(self.mark_rows) > 4 * MARKS_PER_WAIT:
            # The older half lies beyond any wait, where only a rough count is needed.
            older = slice(1, 2 * MARKS_PER_WAIT, 2)
            del self.mark_times_ms[older], self.mark_rows[older]

    def has_begun(self, labels_read_ms: int, clock_ms: int, rows: int) -> bool:
        """Judge the time from the last label up to where the label topic has been read."""
        if labels_read_ms <= self.last_label_ms:
            return False
        return all(
            self._rows_by(labels_read_ms - lag_ms, clock_ms, rows)
            - self._rows_by(self.last_label_ms - lag_ms, clock_ms, rows)
            >= self.rows_needed
            for lag_ms in (self.delay_ms, 0)
        )

    def _rows_by(self, time_ms: float, clock_ms: int, rows: int) -> float:
        """Estimate how many rows had come by a time, from the mark before it and the one after."""
        n = bisect_right(self.mark_times_ms, time_ms) - 1
        if n < 0:
            return 0
        start_ms, rows_before = self.mark_times_ms[n], self.mark_rows[n]
        rows_after = self.mark_rows[n + 1] if n + 1 < len(self.mark_rows) else rows
        end_ms = min(start_ms + self.wait_ms // MARKS_PER_WAIT, clock_ms)
        share = min((time_ms + 1 - start_ms) / (end_ms + 1 - start_ms), 1)
        return rows_before + share * (rows_after - rows_before)
