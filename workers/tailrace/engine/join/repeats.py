"""Under a default label, tells rows that come too late to wait from rows that can.

A row's label comes once. If the row is sent again, or backfilled, the label is gone, and the default would
contradict it. Such a row is stale. Some streams do use an id anew, as when the key is a machine. That shows
when rows that come again get labels of their own.
"""

from typing import Any

from tailrace.compiled import helper
from tailrace.engine.join.work import Work

BACKFILL_ROWS = 3
FEWEST_NEW_LABELS, SHARE_OF_NEW_LABELS = 3, 0.02
SHARE_OF_USUAL_RATE = 1 / 3
HALVE_AT_LABELS = 200

REPEATS = [
    # Rows whose id had been seen before, the labels that came for them, and those that the id had not had.
    *[(name, "<f8") for name in ("rows", "labels", "new_labels")],
    # The time of the last row, and the latest time that two rows in succession have reached.
    *[(name, "<i8") for name in ("previous_row_ms", "rows_reached_ms")],
    # The latest time of a label that found no row and is no longer remembered.
    ("forgotten_label_ms", "<i8"),
    # How many rows in succession have been too old.
    ("old_in_a_row", "<i8"),
]


@helper
def note_row_time(repeats: Any, time_ms: int) -> None:
    repeats.rows_reached_ms = max(repeats.rows_reached_ms, min(time_ms, repeats.previous_row_ms))
    repeats.previous_row_ms = time_ms


@helper
def is_too_old(work: Work, time_ms: int) -> bool:
    """Whether a row's label may have come and gone. Ask once for each row."""
    repeats, wait_ms = work.repeats, work.settings.wait_ms
    # A backfill, or a clock that was set back, is not over until its rows have caught up.
    oldest_ms = wait_ms // 10 if repeats.old_in_a_row >= BACKFILL_ROWS else wait_ms
    is_old: bool = repeats.rows_reached_ms - time_ms > oldest_ms
    repeats.old_in_a_row = repeats.old_in_a_row + 1 if is_old else 0
    return is_old or time_ms + work.stream.skew.offset_ms <= repeats.forgotten_label_ms


@helper
def note_repeat(work: Work) -> None:
    repeats = work.repeats
    repeats.rows += 1
    if repeats.rows * work.stream.flow.rate > HALVE_AT_LABELS:
        repeats.rows /= 2
        repeats.labels /= 2
        repeats.new_labels /= 2


@helper
def note_label_of_repeat(repeats: Any, label: float, earlier_label: float) -> None:
    repeats.labels += 1
    repeats.new_labels += label != earlier_label


@helper
def ids_are_reused(work: Work) -> bool:
    repeats = work.repeats
    if repeats.new_labels < max(FEWEST_NEW_LABELS, SHARE_OF_NEW_LABELS * repeats.labels):
        return False  # Both topics may have been replayed, which repeats the labels too.
    reused: bool = repeats.labels >= SHARE_OF_USUAL_RATE * work.stream.flow.rate * repeats.rows
    return reused
