"""The ids that the join remembers after their rows have ended, or their labels have found none."""

import math
from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.ledger import COUNT, NONE, OLDEST, Ledger, add, find, remove
from tailrace.engine.join.outcomes import (
    ORPHAN,
    STALE,
)
from tailrace.engine.join.work import Work
from tailrace.records.blocks import NO_TIME


@helper
def release(work: Work, node: int, further_label: int) -> None:
    """A row stops waiting. `further_label` is the outcome of any label that comes for it afterwards."""
    row = work.waiting.entries[node]
    remove(work.waiting, node)
    if work.repeats.rows and _has_come_again(work, row):
        return
    settled = remember(work, work.settled, row.high, row.low, further_label)
    settled.label, settled.time_ms = row.label, row.time_ms


@helper
def _has_come_again(work: Work, row: Any) -> bool:
    """Whether a row's id is remembered for a later row, which came while this one was held."""
    node = find(work.settled, row.high, row.low, NONE)
    if node == NONE:
        return False
    later: bool = work.settled.entries[node].deadline_ms > row.deadline_ms
    return later and work.settled.entries[node].tag == STALE


@subroutine
def remember(work: Work, ids: Ledger, high: int, low: int, tag: int) -> Any:
    """Put an id last in a ledger of the latest `max_remembered`, and return its entry."""
    progress = work.progress
    node = find(ids, high, low, NONE)
    if node == NONE and ids.ends[COUNT] >= work.settings.max_remembered:
        node = ids.ends[OLDEST]
        oldest = ids.entries[node]
        progress.forgotten += oldest.deadline_ms >= progress.labels_read_ms
        if oldest.tag == ORPHAN:
            time_ms = min(oldest.time_ms, oldest.deadline_ms - work.settings.wait_ms)
            work.repeats.forgotten_label_ms = max(work.repeats.forgotten_label_ms, time_ms)
    if node != NONE:
        remove(ids, node)
    entry = add(ids, high, low, progress.clock_ms + work.settings.wait_ms)
    entry.tag, entry.label, entry.time_ms = tag, math.nan, NO_TIME
    return entry
