"""How many rows had begun to wait by any time, in fixed memory.

A mark sums up the rows of one span of time. Old marks are merged, so a span is short beside its age.
"""

from typing import Any

from tailrace.compiled import helper, subroutine

MARKS_PER_WAIT = 256
MOST_MARKS = 1_024
AGE_PER_SPAN = 16
"""With this ratio, even a century of rows merges into fewer than `MOST_MARKS`."""

TIMELINE = [
    *[(name, "<i8") for name in ("rows", "marks", "first_row_ms", "last_row_ms")],
    *[(name, "<i8", (MOST_MARKS,)) for name in ("starts_ms", "ends_ms", "rows_before")],
]


@helper
def add_row(timeline: Any, start_ms: int, wait_ms: int) -> None:
    if not timeline.rows:
        timeline.first_row_ms = start_ms
    if not timeline.rows or start_ms - timeline.starts_ms[timeline.marks - 1] > wait_ms // MARKS_PER_WAIT:
        _add_mark(timeline, start_ms)
    timeline.ends_ms[timeline.marks - 1] = start_ms
    timeline.last_row_ms = start_ms
    timeline.rows += 1


@subroutine
def _add_mark(timeline: Any, start_ms: int) -> None:
    if timeline.marks == MOST_MARKS:
        _merge_old_marks(timeline)
    timeline.starts_ms[timeline.marks] = start_ms
    timeline.rows_before[timeline.marks] = timeline.rows
    timeline.marks += 1


@helper
def _merge_old_marks(timeline: Any) -> None:
    kept = 0
    for mark in range(1, timeline.marks):
        end_ms = timeline.ends_ms[mark]
        if end_ms - timeline.starts_ms[kept] > (timeline.last_row_ms - end_ms) // AGE_PER_SPAN:
            kept += 1
            timeline.starts_ms[kept] = timeline.starts_ms[mark]
            timeline.rows_before[kept] = timeline.rows_before[mark]
        timeline.ends_ms[kept] = end_ms
    timeline.marks = kept + 1


@subroutine
def rows_by(timeline: Any, time_ms: int) -> float:
    """An estimate, which takes the rows of a mark to be evenly spread."""
    if not timeline.rows or time_ms < timeline.first_row_ms:
        return 0.0
    mark, later = 0, timeline.marks
    while later - mark > 1:
        middle = (mark + later) // 2
        if timeline.starts_ms[middle] <= time_ms:
            mark = middle
        else:
            later = middle
    before = timeline.rows_before[mark]
    after = timeline.rows if later == timeline.marks else timeline.rows_before[later]
    share = (time_ms + 1 - timeline.starts_ms[mark]) / (timeline.ends_ms[mark] + 1 - timeline.starts_ms[mark])
    estimate: float = before + min(share, 1.0) * (after - before)
    return estimate
