"""What a row does: it is predicted, and then it waits or is turned away."""

import math
from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.early import learn_as_false
from tailrace.engine.join.ledger import COUNT, NONE, add, find, find_last, remove
from tailrace.engine.join.matching import count_label, give_label, match_earlier, note_sign_of_life
from tailrace.engine.join.outcomes import (
    CANCELLED,
    DUPLICATE,
    JOINED,
    NONE_MATCH,
    ORPHAN,
    REJECTED,
    STALE,
    UNLABELLED,
    UNSAMPLED,
    UNUSED,
)
from tailrace.engine.join.remembered import remember
from tailrace.engine.join.repeats import (
    ids_are_reused,
    is_too_old,
    note_label_of_repeat,
    note_repeat,
    note_row_time,
)
from tailrace.engine.join.skew import lead_ms, note_delay
from tailrace.engine.join.stream import has_default, notify
from tailrace.engine.join.timeline import add_row
from tailrace.engine.join.work import Work, add_step, drop, note_concern
from tailrace.records.blocks import NO_TIME

FULL_SAMPLE_SHARE = 0.8
PARKED_BEFORE_ALERT = 50
"""So many labels in succession that find no row are no chance."""


@helper
def count_row(work: Work, time_ms: int, ahead_ms: int) -> None:
    progress = work.progress
    progress.latest_row_ms = max(progress.latest_row_ms, time_ms)
    note_row_time(work.repeats, time_ms)
    progress.rows += 1
    if ahead_ms > work.settings.wait_ms > 0:
        note_concern(work, JOINED, progress.rows, ahead_ms)

    # Until the rows have caught up with them, parked labels may only be early.
    have_caught_up = time_ms - lead_ms(work.stream.skew) > progress.last_parked_ms
    if progress.parked_in_a_row >= PARKED_BEFORE_ALERT and have_caught_up and not progress.said_none_match:
        progress.said_none_match = True
        notify(work.stream, NONE_MATCH, progress.parked_in_a_row, 0, 0)


@helper
def on_row(work: Work, high: int, low: int, slot: int, own_ms: int, unknowable: bool) -> None:
    progress, settings = work.progress, work.settings
    add_step(work, slot, math.nan, NO_TIME)
    if settings.wait_ms == 0:  # The topology has no labels.
        drop(work, slot, UNLABELLED, 0)
        return
    # Under a default, a deadline must not depend on how far the labels happen to have been read.
    start_ms = progress.latest_row_ms if has_default(work.stream) else progress.clock_ms
    start_ms = max(start_ms, work.stream.timeline.last_row_ms)  # An edit may have just added the default.

    namesake = find_last(work.waiting, high, low, NONE)
    is_waiting = namesake != NONE and work.waiting.entries[namesake].deadline_ms >= start_ms
    if is_waiting and not settings.match_all:
        drop(work, slot, DUPLICATE, 0)
    elif unknowable:
        _cancel(work, high, low, slot)
    elif has_default(work.stream) and is_too_old(work, own_ms):
        _turn_away(work, high, low, slot, STALE, start_ms - own_ms).time_ms = own_ms
    elif has_default(work.stream) and not is_waiting and _is_sent_again(work, high, low, start_ms, namesake):
        drop(work, slot, STALE, 0)
        _waste_parked_label(work, high, low)
    elif not _has_room(work, high):
        _turn_away(work, high, low, slot, UNSAMPLED, 0)
    else:
        _begin_wait(work, high, low, slot, start_ms, own_ms)


@helper
def _is_sent_again(work: Work, high: int, low: int, start_ms: int, held_namesake: int) -> bool:
    if held_namesake != NONE:
        earlier_label = work.waiting.entries[held_namesake].label
    else:
        node = find(work.settled, high, low, NONE)
        if node == NONE or work.settled.entries[node].tag == ORPHAN:
            return False
        known = work.settled.entries[node]
        if known.tag == REJECTED and known.deadline_ms >= start_ms:
            return False  # It was mended within its wait, so any label is still parked.
        earlier_label = known.label

    note_repeat(work)
    repeat = remember(work, work.settled, high, low, STALE)
    repeat.deadline_ms, repeat.label = start_ms + work.settings.wait_ms, earlier_label
    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        note_label_of_repeat(work.repeats, work.parked.entries[parked].label, earlier_label)
    return not ids_are_reused(work)


@helper
def _has_room(work: Work, id_bits: int) -> bool:
    """Near the cap, keep a shrinking share of new rows. The id's hash chooses, so labels cannot bias it."""
    waiting = work.waiting.ends[COUNT] + work.settings.spilled
    room = (1 - waiting / work.settings.max_waiting) / (1 - FULL_SAMPLE_SHARE)
    has_room: bool = (id_bits & 0xFFFFFFFF) < room * 2.0**32
    return has_room


@subroutine
def _cancel(work: Work, high: int, low: int, slot: int) -> None:
    """The rows of one id share their outcome."""
    node = find(work.waiting, high, low, NONE) if work.settings.match_all else NONE
    while node != NONE:
        remove(work.waiting, node)
        drop(work, work.waiting.entries[node].tag, CANCELLED, 0)
        node = find(work.waiting, high, low, NONE)
    _turn_away(work, high, low, slot, CANCELLED, 0)


@subroutine
def _turn_away(work: Work, high: int, low: int, slot: int, outcome: int, age_ms: int) -> Any:
    """A row will not wait, so its label is of no use. Return the entry that remembers it."""
    drop(work, slot, outcome, age_ms)
    _waste_parked_label(work, high, low)
    return remember(work, work.settled, high, low, UNUSED)


@helper
def _waste_parked_label(work: Work, high: int, low: int) -> None:
    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        remove(work.parked, parked)
        work.tally[UNUSED].count += 1


@helper
def _begin_wait(work: Work, high: int, low: int, slot: int, start_ms: int, own_ms: int) -> None:
    wait_ms = work.settings.wait_ms
    namesake = find_last(work.waiting, high, low, NONE) if work.settings.match_all else NONE
    row = add(work.waiting, high, low, start_ms + wait_ms)
    row.tag, row.label, row.time_ms = slot, math.nan, own_ms
    add_row(work.stream.timeline, start_ms, wait_ms)
    if work.settings.early:
        learn_as_false(work, slot)

    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        remove(work.parked, parked)
        count_label(work, match_earlier(work, work.parked.entries[parked]), 0)
        if not work.parked.ends[COUNT]:
            work.progress.last_parked_ms = NO_TIME
    elif namesake != NONE and _came_after_its_label(work.waiting.entries[namesake], own_ms):
        held = work.waiting.entries[namesake]
        give_label(work, find_last(work.waiting, high, low, NONE), held.label, held.time_ms)
    elif work.tally[ORPHAN].count:
        _recall_orphan(work, high, low, own_ms)


@helper
def _came_after_its_label(namesake: Any, own_ms: int) -> bool:
    """Under `match: all`, a label is for every row of its id from before it, in whatever order they come."""
    return not math.isnan(namesake.label) and own_ms < namesake.time_ms


@subroutine
def _recall_orphan(work: Work, high: int, low: int, own_ms: int) -> None:
    """A label came over a wait before its row: the rows were held up, or one of the clocks is off."""
    node = find(work.settled, high, low, NONE)
    if node == NONE or work.settled.entries[node].tag != ORPHAN:
        return
    remove(work.settled, node)
    orphan = work.settled.entries[node]
    if has_default(work.stream) and not ids_are_reused(work):
        match_earlier(work, orphan)
    else:
        note_sign_of_life(work, orphan.time_ms)
        note_delay(work.stream.skew, orphan.time_ms - own_ms)
