"""What a label does: to the waiting rows of its id, or to what is remembered of them."""

import math
from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.early import learn_as_true, note_label_arrival
from tailrace.engine.join.hold import grace_ms, note_join, note_life
from tailrace.engine.join.ledger import NONE, find, find_last
from tailrace.engine.join.losses import end_open_loss
from tailrace.engine.join.outcomes import (
    CANCELLED,
    JOINED,
    LATE,
    MATCHED,
    ORPHAN,
    REJECTED,
    REPEATED,
    REVISED,
    STALE,
    UNUSED,
)
from tailrace.engine.join.parking import park
from tailrace.engine.join.remembered import release
from tailrace.engine.join.repeats import note_label_of_repeat
from tailrace.engine.join.skew import note_delay, offset_ms
from tailrace.engine.join.stragglers import note_order
from tailrace.engine.join.stream import has_default
from tailrace.engine.join.work import Work, count_bad, drop, learn, note_concern
from tailrace.records.blocks import NO_TIME


@helper
def on_label(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> None:
    progress = work.progress
    progress.labels += 1
    if time_ms != NO_TIME:
        progress.timed_labels += 1
        progress.latest_label_ms = max(progress.latest_label_ms, time_ms)
        end_open_loss(work.stream.losses, time_ms)
    if own_ms - time_ms > work.settings.wait_ms:
        note_concern(work, MATCHED, progress.labels, own_ms - time_ms)

    newest = find_last(work.waiting, high, low, NONE)
    if newest != NONE:
        if math.isnan(work.waiting.entries[newest].label) and _shows_life(work, label, time_ms):
            note_order(work.stream, time_ms)
        count_label(work, _match(work, high, low, label, time_ms, own_ms), 0)
    else:
        _on_label_without_row(work, high, low, label, time_ms, own_ms)


@helper
def count_label(work: Work, outcome: int, behind_ms: int) -> None:
    if outcome == LATE:
        count_bad(work, LATE, work.progress.labels, behind_ms)
    else:
        work.tally[outcome].count += 1


@helper
def _shows_life(work: Work, label: float, time_ms: int) -> bool:
    """Declines go on while the chargebacks' producer is down, and must not hide that."""
    return time_ms != NO_TIME and not (work.settings.skips and math.isnan(label))


@helper
def note_sign_of_life(work: Work, time_ms: int) -> None:
    if work.settings.early:
        note_label_arrival(work)
    note_life(work.stream, time_ms)
    work.progress.parked_in_a_row = work.progress.said_none_match = 0


@helper
def _holds_labels(work: Work) -> bool:
    """Under a default, learning a label at once would teach clicks a whole wait before non-clicks."""
    return has_default(work.stream) or bool(work.settings.revise)


@helper
def match_earlier(work: Work, label: Any) -> int:
    """Give a row the entry of a label that came before it. That was no later than the entry was made."""
    time_ms = min(label.time_ms, label.deadline_ms - work.settings.wait_ms)
    return _match(work, label.high, label.low, label.label, time_ms, label.time_ms)


@subroutine
def _match(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> int:
    """Give a label to the waiting rows that it is for, and return its outcome."""
    waiting, match_all = work.waiting, work.settings.match_all
    shows_life = _shows_life(work, label, time_ms)
    if shows_life:
        note_sign_of_life(work, time_ms)
    node = find(waiting, high, low, NONE) if match_all else _row_for(work, high, low, time_ms)

    outcome, joined_deadline_ms = LATE, NO_TIME
    while node != NONE:
        row = waiting.entries[node]
        following = find(waiting, high, low, node) if match_all else NONE
        if shows_life and math.isnan(row.label) and following == NONE:
            row_ms = min(row.time_ms, row.deadline_ms - work.settings.wait_ms)
            note_delay(work.stream.skew, time_ms - row_ms)
        is_in_time = time_ms <= row.deadline_ms + grace_ms(work.stream)
        if is_in_time and shows_life and math.isnan(row.label) and joined_deadline_ms == NO_TIME:
            note_join(work.stream, row.deadline_ms - work.settings.wait_ms, time_ms)
        if is_in_time:
            joined_deadline_ms = row.deadline_ms
            given = give_label(work, node, label, own_ms)
            outcome = MATCHED if outcome == MATCHED else given
        elif outcome == LATE and following == NONE and not math.isnan(row.label):
            outcome = _ignore_second_label(work, row.label, label)
        node = following
    if shows_life and work.repeats.rows:
        _note_if_for_repeat(work, high, low, label, time_ms, joined_deadline_ms)
    return outcome


@helper
def _row_for(work: Work, high: int, low: int, time_ms: int) -> int:
    """The oldest row of an id whose wait reaches a label's time, or else the newest."""
    node = find_last(work.waiting, high, low, NONE)
    older = find_last(work.waiting, high, low, node)
    offset = max(offset_ms(work.stream), 0)
    while older != NONE and NO_TIME < time_ms <= work.waiting.entries[older].deadline_ms + offset:
        node, older = older, find_last(work.waiting, high, low, older)
    return node


@helper
def give_label(work: Work, node: int, label: float, own_ms: int) -> int:
    row = work.waiting.entries[node]
    if math.isnan(label):
        release(work, node, REPEATED)
        drop(work, row.tag, CANCELLED, 0)
        return MATCHED
    if not _holds_labels(work):
        row.label = label
        release(work, node, REPEATED)
        learn(work, row.tag, label, own_ms, JOINED)
        return MATCHED

    if math.isnan(row.label):
        row.label, row.time_ms = label, own_ms
        if work.settings.early and label:
            learn_as_true(work, row.tag, row.deadline_ms - work.settings.wait_ms)
        return MATCHED
    if not _replaces(work, row, label, own_ms):
        return REPEATED
    row.label, row.time_ms = label, own_ms
    if work.settings.early:
        note_concern(work, REVISED, work.progress.labels, 0)
    return REVISED


@helper
def _replaces(work: Work, held: Any, label: float, own_ms: int) -> bool:
    """Whether a second label takes the place of the one that an entry holds."""
    replaces: bool = own_ms >= held.time_ms and (label != held.label or bool(work.settings.revise))
    return replaces


@helper
def _ignore_second_label(work: Work, first: float, second: float) -> int:
    if abs(first - second) > 0:  # It is not so if either is a tombstone.
        note_concern(work, REPEATED, work.progress.labels, 0)
    return REPEATED


@subroutine
def _note_if_for_repeat(
    work: Work, high: int, low: int, label: float, time_ms: int, joined_deadline_ms: int
) -> None:
    """Count a label if it is for a row whose id came again, and not for an older row that was held."""
    node = find(work.settled, high, low, NONE)
    if node == NONE or work.settled.entries[node].tag != STALE:
        return
    repeat = work.settled.entries[node]
    began_ms = repeat.deadline_ms - work.settings.wait_ms
    if time_ms >= began_ms and joined_deadline_ms in (NO_TIME, repeat.deadline_ms):
        note_label_of_repeat(work.repeats, label, repeat.label)
        repeat.tag, repeat.label = UNUSED, label


@subroutine
def _on_label_without_row(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> None:
    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        count_label(work, _relabel(work, work.parked.entries[parked], label, own_ms), 0)
        return
    node = find(work.settled, high, low, NONE)
    if node == NONE or not _is_recent_row(work, work.settled.entries[node], time_ms):
        park(work, high, low, label, own_ms)
        return

    settled = work.settled.entries[node]
    outcome = UNUSED if settled.tag == STALE else settled.tag
    behind_ms = 0
    if _shows_life(work, label, time_ms) and work.stream.timeline.rows:
        note_sign_of_life(work, time_ms)
        _note_if_for_repeat(work, high, low, label, time_ms, NO_TIME)
        if outcome != REPEATED and settled.time_ms != NO_TIME:
            note_delay(work.stream.skew, time_ms - settled.time_ms)
        if outcome == LATE and time_ms <= settled.time_ms + work.settings.wait_ms + grace_ms(work.stream):
            note_order(work.stream, time_ms)
            behind_ms = work.progress.latest_label_ms - time_ms
    if outcome == REPEATED:
        _ignore_second_label(work, settled.label, label)
    count_label(work, outcome, behind_ms)


@helper
def _is_recent_row(work: Work, settled: Any, time_ms: int) -> bool:
    """Later than that, a label may be for a new row with the same id."""
    is_recent: bool = settled.deadline_ms >= (work.progress.labels_read_ms if time_ms == NO_TIME else time_ms)
    return is_recent and settled.tag not in (ORPHAN, REJECTED)


@helper
def _relabel(work: Work, parked: Any, label: float, own_ms: int) -> int:
    """A second label has come before the row. A tombstone is final."""
    if not _holds_labels(work) or math.isnan(parked.label):
        return _ignore_second_label(work, parked.label, label)
    if not (math.isnan(label) or _replaces(work, parked, label, own_ms)):
        return REPEATED
    parked.label, parked.time_ms = label, own_ms
    return REVISED
