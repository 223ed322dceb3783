"""Labels that have come before their rows."""

import math

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.ledger import COUNT, NONE, OLDEST, add, find, remove
from tailrace.engine.join.outcomes import (
    ORPHAN,
)
from tailrace.engine.join.remembered import remember
from tailrace.engine.join.work import Work, count_bad
from tailrace.records.blocks import NO_TIME

_TAG_BITS = 2**31 - 1


@helper
def park(work: Work, high: int, low: int, label: float, own_ms: int) -> None:
    progress, parked = work.progress, work.parked
    if parked.ends[COUNT] >= work.settings.max_parked:
        _orphan_oldest(work)
    # Labels from a clock that is behind are read that much sooner than their rows.
    entry = add(
        parked, high, low, progress.clock_ms + work.settings.wait_ms - min(work.stream.skew.offset_ms, 0)
    )
    entry.label, entry.time_ms, entry.tag = label, own_ms, progress.timed_labels & _TAG_BITS
    progress.last_parked, progress.last_parked_ms = progress.labels, progress.clock_ms
    progress.parked_in_a_row += progress.rows > 0


@subroutine
def end_parking(work: Work) -> None:
    oldest = work.parked.entries[work.parked.ends[OLDEST]]
    tag = work.progress.timed_labels & _TAG_BITS
    if oldest.time_ms == NO_TIME and oldest.tag == tag:
        # A tombstone under a time field may have been read long before its row. The next label dates it.
        remove(work.parked, work.parked.ends[OLDEST])
        renewed = add(work.parked, oldest.high, oldest.low, work.progress.clock_ms + work.settings.wait_ms)
        renewed.label, renewed.time_ms, renewed.tag = math.nan, NO_TIME, tag
    else:
        _orphan_oldest(work)


@subroutine
def _orphan_oldest(work: Work) -> None:
    oldest = work.parked.entries[work.parked.ends[OLDEST]]
    remove(work.parked, work.parked.ends[OLDEST])
    count_bad(work, ORPHAN, work.progress.labels, 0)
    node = find(work.settled, oldest.high, oldest.low, NONE)
    # What is known of a row counts for more than a label that found none.
    if oldest.time_ms != NO_TIME and (node == NONE or work.settled.entries[node].tag == ORPHAN):
        orphan = remember(work, work.settled, oldest.high, oldest.low, ORPHAN)
        orphan.label, orphan.time_ms, orphan.deadline_ms = oldest.label, oldest.time_ms, oldest.deadline_ms
