"""How release 0.3 told a label outage from a quiet topic. It is frozen: see the package.

A topic is silent once enough labels were due and none came. Labels are due at the recent rate of
labels to rows, and only for rows that have reached the usual delay: the first departures of a
morning have no arrivals yet, and that is no outage.

Labels that were held up come in a flood once the outage is over. Those beyond the usual rate are a
*backlog*, and say nothing about the rate.
"""

import math
from typing import Any

from tailrace.compiled import helper
from tailrace.records.blocks import FOREVER

MATCHES_REMEMBERED = 200
FEWEST_MATCHES = 5
MARKS_PER_WAIT = 500
MOST_MARKS = 4 * MARKS_PER_WAIT
TRUSTED_SHARE = 0.15
"""Of the gap between labels that makes a silence. So much of any gap is put down to chance."""

SILENCE = [
    # Rows that began to wait before this time lost part of their wait to a silence.
    ("censor_before_ms", "<i8"),
    # Fewer rows than this cannot have made enough labels due.
    ("check_from_row", "<f8"),
    ("rows_needed", "<f8"),
    ("last_label_ms", "<i8"),
    ("rows_at_last_label", "<i8"),
    ("matches", "<i8"),
    ("rows_at_last_match", "<i8"),
    ("rows_per_label", "<f8"),
    ("delay_ms", "<f8"),
    # How many rows had come before some times.
    ("marks", "<i8"),
    ("next_mark_ms", "<i8"),
    ("mark_times_ms", "<i8", (MOST_MARKS,)),
    ("mark_rows", "<i8", (MOST_MARKS,)),
    # When labels last came back, and how many more the usual rate accounts for since.
    ("resumed_ms", "<i8"),
    ("credit", "<f8"),
    # With `labels.early`, the negatives that were put off while a label was overdue.
    ("owed", "<i8"),
]


@helper
def begin(silence: Any) -> None:
    silence.censor_before_ms, silence.check_from_row = FOREVER, math.inf


@helper
def is_quiet(silence: Any, rows: int) -> bool:
    """Whether the topic is silent, or would be if it had been read up to the rows."""
    quiet: bool = silence.censor_before_ms == FOREVER or rows >= silence.check_from_row
    return quiet


@helper
def note_label(silence: Any, time_ms: int, clock_ms: int, rows: int, labels_due: float) -> None:
    """Any label shows that the topic is alive, whether or not it finds a row."""
    if is_quiet(silence, rows):
        silence.resumed_ms, silence.credit, silence.owed = clock_ms, TRUSTED_SHARE * labels_due, 0
    if silence.censor_before_ms == FOREVER:
        silence.censor_before_ms = time_ms
        silence.rows_at_last_match = rows  # An outage says nothing about the usual rate.
    silence.last_label_ms, silence.rows_at_last_label = time_ms, rows
    silence.check_from_row = rows + silence.rows_needed


@helper
def negatives_due(silence: Any, rows: int) -> int:
    """How many times to teach a new row as false, under `labels.early`.

    Negatives with no positives pull the probability down, by a sixth before a silence is certain. So they
    are put off as soon as a gap grows long. If it was only chance, the next rows make up for them.
    """
    if is_quiet(silence, rows):
        return 0
    if rows - silence.rows_at_last_label > TRUSTED_SHARE * silence.rows_needed:
        silence.owed += silence.owed < silence.rows_needed
        return 0
    made_up: int = min(silence.owed, 1)
    silence.owed -= made_up
    return 1 + made_up


@helper
def is_backlog(silence: Any, waited_from_ms: int) -> bool:
    """Of a label that has just found its row."""
    backlog: bool = waited_from_ms <= silence.resumed_ms and silence.credit < 1
    return backlog


@helper
def note_match(silence: Any, rows: int, delay_ms: int, labels_due: float) -> None:
    """A label and its row have met. A parked label counts from here, as if it had just come."""
    silence.matches += 1
    silence.credit -= 1
    weight = 1 / min(silence.matches, MATCHES_REMEMBERED)
    silence.rows_per_label += weight * (rows - silence.rows_at_last_match - silence.rows_per_label)
    silence.delay_ms += weight * (delay_ms - silence.delay_ms)
    silence.rows_at_last_match = rows
    if silence.matches >= FEWEST_MATCHES:
        silence.rows_needed = labels_due * max(silence.rows_per_label, 1.0)
    if silence.censor_before_ms != FOREVER:
        silence.rows_at_last_label, silence.check_from_row = rows, rows + silence.rows_needed


@helper
def note_row(silence: Any, clock_ms: int, rows_before: int, wait_ms: int) -> None:
    silence.credit += 1 / max(silence.rows_per_label, 1.0)
    if clock_ms < silence.next_mark_ms:
        return
    if silence.marks == MOST_MARKS:
        # The older half lies beyond any wait, where every other mark will do.
        silence.marks -= MARKS_PER_WAIT
        for n in range(silence.marks):
            kept = n + min(n, MARKS_PER_WAIT)
            silence.mark_times_ms[n], silence.mark_rows[n] = (
                silence.mark_times_ms[kept],
                silence.mark_rows[kept],
            )
    silence.mark_times_ms[silence.marks], silence.mark_rows[silence.marks] = clock_ms, rows_before
    silence.marks += 1
    silence.next_mark_ms = clock_ms + 1 + wait_ms // MARKS_PER_WAIT


@helper
def has_begun(silence: Any, labels_read_ms: int, clock_ms: int, rows: int, wait_ms: int) -> bool:
    """Judge the time from the last label up to where the label topic has been read."""
    if rows < silence.check_from_row:
        return False
    for lag_ms in (silence.delay_ms, 0.0):
        before = _rows_by(silence, silence.last_label_ms - lag_ms, clock_ms, rows, wait_ms)
        if _rows_by(silence, labels_read_ms - lag_ms, clock_ms, rows, wait_ms) - before < silence.rows_needed:
            return False
    return True


@helper
def _rows_by(silence: Any, time_ms: float, clock_ms: int, rows: int, wait_ms: int) -> float:
    """Estimate how many rows had come by a time, from the mark before it and the one after."""
    n, rows_after = silence.marks - 1, rows
    while n >= 0 and silence.mark_times_ms[n] > time_ms:
        n, rows_after = n - 1, silence.mark_rows[n]
    if n < 0:
        return 0.0
    start_ms = silence.mark_times_ms[n]
    end_ms = min(start_ms + wait_ms // MARKS_PER_WAIT, clock_ms)
    share = min((time_ms + 1 - start_ms) / (end_ms + 1 - start_ms), 1.0)
    estimate: float = silence.mark_rows[n] + share * (rows_after - silence.mark_rows[n])
    return estimate
