"""What each event does to the waiting rows, the parked labels and the remembered ids.

A record has two times. Its event's time is the one that is believed, and drives every deadline. Its own
time may lie ahead of that, and goes into the outputs. A label is a number here, and NaN is a tombstone or
no label. `hold` says when a wait may end.
"""

import math
from typing import Any, NamedTuple

from tailrace.compiled import Floats, Ints, helper, lean_kernel, subroutine
from tailrace.engine.events import (
    FEATURES_READ,
    LABEL,
    LABELS_LOST,
    LABELS_READ,
    OTHER_LABEL,
    QUIET,
    ROW,
    Flags,
)
from tailrace.engine.join.early import learn_as_false, learn_as_true, note_label_arrival
from tailrace.engine.join.hold import (
    end_before_ms,
    grace_ms,
    must_leave_out,
    note_join,
    note_life,
    watch_stream,
)
from tailrace.engine.join.ledger import COUNT, NONE, OLDEST, Ledger, add, find, find_last, is_overdue, remove
from tailrace.engine.join.losses import add_loss, end_open_loss
from tailrace.engine.join.outcomes import (
    CANCELLED,
    CENSORED,
    DEFAULTED,
    DUPLICATE,
    EXPIRED,
    JOINED,
    LATE,
    MATCHED,
    NONE_MATCH,
    ORPHAN,
    REJECTED,
    REPEATED,
    REVISED,
    SKIPPED,
    STALE,
    UNLABELLED,
    UNSAMPLED,
    UNUSED,
)
from tailrace.engine.join.repeats import ids_are_reused, is_too_old, note_repeat, note_row_time
from tailrace.engine.join.skew import note_delay, offset_ms
from tailrace.engine.join.stream import has_default, notify
from tailrace.engine.join.timeline import add_row
from tailrace.engine.join.work import Work, add_step, count_bad, drop, learn, note_concern
from tailrace.records.blocks import FOREVER, NO_TIME

FULL_SAMPLE_SHARE = 0.8
PARKED_BEFORE_ALERT = 50
"""So many labels in succession that find no row are no chance."""
_TAG_BITS = 2**31 - 1

UNKNOWABLE_ROW = 251
"""A row that `labels.skip_if` names."""
# Events that are records but take no part, beside the kinds that `Events` has. The last two have an id.
SKIPPED_RECORD, REJECTED_RECORD, REJECTED_ROW, REJECTED_LABEL = 252, 253, 254, 255


class Inputs(NamedTuple):
    """A run of events as arrays. Ids are [id, half] of their hashes."""

    kinds: Flags
    read: Flags
    times_ms: Ints
    ahead_ms: Ints
    """How far each record's own time is ahead of its event's, or of the clock if that got it rejected."""
    row_ids: Ints
    places: Ints
    label_ids: Ints
    labels: Floats
    rejected_ids: Ints


@lean_kernel
def apply_events(work: Work, inputs: Inputs, most_ended: int) -> int:
    """Return how many events were finished. A jump in time can end more waits than a run may take."""
    n_rows, n_labels, n_rejected = 0, 0, 0
    for position in range(len(inputs.kinds)):
        kind, time_ms, ahead_ms = inputs.kinds[position], inputs.times_ms[position], inputs.ahead_ms[position]
        if not _end_waits(work, most_ended):
            return position
        _advance(work, inputs.read[position], time_ms)
        if not _end_waits(work, most_ended):
            work.written.began_next = True
            return position

        if kind in (ROW, UNKNOWABLE_ROW):
            high, low = inputs.row_ids[n_rows, 0], inputs.row_ids[n_rows, 1]
            _note_row_time(work, time_ms)
            _on_row(work, high, low, inputs.places[n_rows], time_ms + ahead_ms, kind == UNKNOWABLE_ROW)
            n_rows += 1
        elif kind == LABEL:
            high, low = inputs.label_ids[n_labels, 0], inputs.label_ids[n_labels, 1]
            _on_label(work, high, low, inputs.labels[n_labels], time_ms, time_ms + ahead_ms)
            n_labels += 1
        elif kind == LABELS_LOST:
            add_loss(work.stream.losses, NO_TIME, FOREVER)
        elif kind == OTHER_LABEL:
            _note_sign_of_life(work, time_ms)
        elif kind == QUIET:
            work.stream.silence.settles_ms = NO_TIME
        elif kind >= SKIPPED_RECORD:
            _count_refused(work, kind, ahead_ms)
            if kind >= REJECTED_ROW:
                _on_reject(work, inputs.rejected_ids[n_rejected, 0], inputs.rejected_ids[n_rejected, 1], kind)
                n_rejected += 1
        _review(work)
    _end_waits(work, most_ended)
    return len(inputs.kinds)


@helper
def _advance(work: Work, read: int, time_ms: int) -> None:
    progress = work.progress
    progress.clock_ms = max(progress.clock_ms, time_ms)
    if read & FEATURES_READ and time_ms > progress.features_read_ms:
        progress.features_read_ms = time_ms
        while is_overdue(work.parked, time_ms):
            _end_parking(work)
    if read & LABELS_READ:
        progress.labels_read_ms = max(progress.labels_read_ms, time_ms)
    _review(work)


@helper
def _review(work: Work) -> None:
    watch_stream(work.stream)
    work.progress.end_before_ms = end_before_ms(work.stream)


@helper
def _end_waits(work: Work, most_ended: int) -> bool:
    """Return whether all that may end have ended."""
    while is_overdue(work.waiting, work.progress.end_before_ms):
        if work.written.ended >= most_ended:
            return False
        _end_wait(work, work.waiting.ends[OLDEST])
    return True


@subroutine
def _end_wait(work: Work, slot: int) -> None:
    row = work.waiting.entries[slot]
    is_labelled = not math.isnan(row.label)
    _release(work, slot, REPEATED if is_labelled else LATE)
    work.written.ended += 1
    doubt = find(work.doubted, row.high, row.low, NONE)
    if doubt != NONE and find(work.waiting, row.high, row.low, NONE) == NONE:
        remove(work.doubted, doubt)

    # Under a default, labelled rows go too: keeping them alone would inflate their share.
    if must_leave_out(work.stream, row.deadline_ms) and (has_default(work.stream) or not is_labelled):
        drop(work, row.tag, CENSORED, 0)
    elif is_labelled:
        learn(work, row.tag, row.label, row.time_ms, JOINED)
    elif not has_default(work.stream):
        drop(work, row.tag, EXPIRED, 0)
    elif doubt != NONE:
        drop(work, row.tag, CENSORED, 0)
    else:
        learn(work, row.tag, work.settings.default, row.deadline_ms, DEFAULTED)


@helper
def _note_row_time(work: Work, time_ms: int) -> None:
    progress = work.progress
    progress.latest_row_ms = max(progress.latest_row_ms, time_ms)
    note_row_time(work.repeats, time_ms)
    progress.rows += 1
    if progress.parked_in_a_row >= PARKED_BEFORE_ALERT and time_ms >= progress.last_parked_ms:
        notify(work.stream, NONE_MATCH, progress.parked_in_a_row, 0, 0)
        progress.parked_in_a_row = NO_TIME  # It counts again once a label has found its row.


@helper
def _on_row(work: Work, high: int, low: int, place: int, own_ms: int, unknowable: bool) -> None:
    progress, settings = work.progress, work.settings
    add_step(work, place, math.nan, NO_TIME)
    if settings.wait_ms == 0:  # The topology has no labels.
        drop(work, place, UNLABELLED, 0)
        return
    # Under a default, a deadline must not depend on how far the labels happen to have been read.
    start_ms = progress.latest_row_ms if has_default(work.stream) else progress.clock_ms
    start_ms = max(start_ms, work.stream.timeline.last_row_ms)  # An edit may have just added the default.

    namesake = find_last(work.waiting, high, low, NONE)
    is_waiting = namesake != NONE and work.waiting.entries[namesake].deadline_ms >= start_ms
    if is_waiting and not settings.match_all:
        drop(work, place, DUPLICATE, 0)
    elif unknowable:
        _cancel(work, high, low, place)
    elif has_default(work.stream) and is_too_old(work, own_ms):
        _turn_away(work, high, low, place, STALE, start_ms - own_ms).time_ms = own_ms
    elif has_default(work.stream) and not is_waiting and _is_sent_again(work, high, low, start_ms, namesake):
        drop(work, place, STALE, 0)
        _waste_parked_label(work, high, low)
    elif not _has_room(work, high):
        _turn_away(work, high, low, place, UNSAMPLED, 0)
    else:
        _begin_wait(work, high, low, place, start_ms, own_ms)


@helper
def _is_sent_again(work: Work, high: int, low: int, start_ms: int, held_namesake: int) -> bool:
    if held_namesake == NONE:
        slot = find(work.settled, high, low, NONE)
        if slot == NONE or work.settled.entries[slot].tag == ORPHAN:
            return False
        known = work.settled.entries[slot]
        if known.tag == REJECTED and known.deadline_ms >= start_ms:
            return False  # It was mended within its wait, so any label is still parked.
    note_repeat(work)
    _remember(work, work.settled, high, low, STALE).deadline_ms = start_ms + work.settings.wait_ms
    work.repeats.labels += find(work.parked, high, low, NONE) != NONE
    return not ids_are_reused(work)


@helper
def _has_room(work: Work, id_bits: int) -> bool:
    """Near the cap, keep a shrinking share of new rows. The id's hash chooses, so labels cannot bias it."""
    waiting = work.waiting.ends[COUNT] + work.settings.shelved
    room = (1 - waiting / work.settings.max_waiting) / (1 - FULL_SAMPLE_SHARE)
    has_room: bool = (id_bits & 0xFFFFFFFF) < room * 2.0**32
    return has_room


@subroutine
def _cancel(work: Work, high: int, low: int, place: int) -> None:
    """The rows of one id share their outcome."""
    slot = find(work.waiting, high, low, NONE) if work.settings.match_all else NONE
    while slot != NONE:
        remove(work.waiting, slot)
        drop(work, work.waiting.entries[slot].tag, CANCELLED, 0)
        slot = find(work.waiting, high, low, NONE)
    _turn_away(work, high, low, place, CANCELLED, 0)


@subroutine
def _turn_away(work: Work, high: int, low: int, place: int, outcome: int, age_ms: int) -> Any:
    """A row will not wait, so its label is of no use. Return the entry that remembers it."""
    drop(work, place, outcome, age_ms)
    _waste_parked_label(work, high, low)
    return _remember(work, work.settled, high, low, UNUSED)


@helper
def _waste_parked_label(work: Work, high: int, low: int) -> None:
    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        remove(work.parked, parked)
        work.tally[UNUSED].count += 1


@helper
def _begin_wait(work: Work, high: int, low: int, place: int, start_ms: int, own_ms: int) -> None:
    wait_ms = work.settings.wait_ms
    row = add(work.waiting, high, low, start_ms + wait_ms)
    row.tag, row.label, row.time_ms = place, math.nan, own_ms
    add_row(work.stream.timeline, start_ms, wait_ms)
    if work.settings.early:
        learn_as_false(work, place)

    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        remove(work.parked, parked)
        _count_label(work, _match_earlier(work, work.parked.entries[parked]))
    elif work.tally[ORPHAN].count:
        _recall_orphan(work, high, low, own_ms)


@subroutine
def _recall_orphan(work: Work, high: int, low: int, own_ms: int) -> None:
    """A label came over a wait before its row: the rows were held up, or one of the clocks is off."""
    slot = find(work.settled, high, low, NONE)
    if slot == NONE or work.settled.entries[slot].tag != ORPHAN:
        return
    remove(work.settled, slot)
    orphan = work.settled.entries[slot]
    if has_default(work.stream) and not ids_are_reused(work):
        _match_earlier(work, orphan)
    else:
        note_life(work.stream, orphan.time_ms)
        note_delay(work.stream, orphan.time_ms - own_ms, orphan.time_ms - own_ms)


@helper
def _match_earlier(work: Work, label: Any) -> int:
    """Give a row the entry of a label that came before it. That was no later than the entry was made."""
    time_ms = min(label.time_ms, label.deadline_ms - work.settings.wait_ms)
    return _match(work, label.high, label.low, label.label, time_ms, label.time_ms)


@helper
def _on_label(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> None:
    progress = work.progress
    progress.labels += 1
    if time_ms != NO_TIME:
        progress.timed_labels += 1
        progress.latest_label_ms = max(progress.latest_label_ms, time_ms)
        end_open_loss(work.stream.losses, time_ms)

    if find(work.waiting, high, low, NONE) != NONE:
        _count_label(work, _match(work, high, low, label, time_ms, own_ms))
    else:
        _on_label_without_row(work, high, low, label, time_ms, own_ms)


@helper
def _count_label(work: Work, outcome: int) -> None:
    if outcome == LATE:
        count_bad(work, LATE, work.progress.labels, 0)
    else:
        work.tally[outcome].count += 1


@helper
def _shows_life(work: Work, label: float, time_ms: int) -> bool:
    """Declines go on while the chargebacks' producer is down, and must not hide that."""
    return time_ms != NO_TIME and not (work.settings.skips and math.isnan(label))


@helper
def _note_sign_of_life(work: Work, time_ms: int) -> None:
    if work.settings.early:
        note_label_arrival(work)
    note_life(work.stream, time_ms)


@helper
def _holds_labels(work: Work) -> bool:
    """Under a default, learning a label at once would teach clicks a whole wait before non-clicks."""
    return has_default(work.stream) or bool(work.settings.revise)


@subroutine
def _match(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> int:
    """Give a label to the waiting rows that it is for, and return its outcome."""
    waiting, match_all = work.waiting, work.settings.match_all
    shows_life = _shows_life(work, label, time_ms)
    if shows_life:
        _note_sign_of_life(work, time_ms)
    # Of the rows of one id, all but the last are only held, unless `match: all` keeps them together.
    slot = find(waiting, high, low, NONE) if match_all else _row_for(work, high, low, time_ms)

    outcome, joined_deadline_ms = LATE, NO_TIME
    while slot != NONE:
        row = waiting.entries[slot]
        following = find(waiting, high, low, slot) if match_all else NONE
        if shows_life and math.isnan(row.label) and following == NONE:
            row_ms = min(row.time_ms, row.deadline_ms - work.settings.wait_ms)
            note_delay(work.stream, time_ms - row_ms, own_ms - row.time_ms)
        is_in_time = time_ms <= row.deadline_ms + grace_ms(work.stream)
        if is_in_time and shows_life and math.isnan(row.label) and joined_deadline_ms == NO_TIME:
            note_join(work.stream, row.deadline_ms - work.settings.wait_ms, time_ms)
        if is_in_time:
            joined_deadline_ms = row.deadline_ms
            given = _give_label(work, slot, label, own_ms)
            outcome = MATCHED if outcome == MATCHED else given
        elif outcome == LATE and following == NONE and not math.isnan(row.label):
            outcome = _ignore_second_label(work, row.label, label)
        slot = following
    if shows_life and work.repeats.rows:
        _note_label_of_repeat(work, high, low, time_ms, joined_deadline_ms)
    return outcome


@helper
def _row_for(work: Work, high: int, low: int, time_ms: int) -> int:
    """The oldest row of an id whose wait reaches a label's time, or else the newest."""
    slot = find_last(work.waiting, high, low, NONE)
    older = find_last(work.waiting, high, low, slot)
    while older != NONE and NO_TIME < time_ms <= work.waiting.entries[older].deadline_ms + max(
        offset_ms(work.stream), 0
    ):
        slot, older = older, find_last(work.waiting, high, low, older)
    return slot


@helper
def _give_label(work: Work, slot: int, label: float, own_ms: int) -> int:
    row = work.waiting.entries[slot]
    if math.isnan(label):
        _release(work, slot, REPEATED)
        drop(work, row.tag, CANCELLED, 0)
        return MATCHED
    if not _holds_labels(work):
        row.label = label
        _release(work, slot, REPEATED)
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
def _note_label_of_repeat(work: Work, high: int, low: int, time_ms: int, joined_deadline_ms: int) -> None:
    """Count a label if it is for a row whose id came again, and not for an older row that was held."""
    slot = find(work.settled, high, low, NONE)
    if slot == NONE or work.settled.entries[slot].tag != STALE:
        return
    repeat = work.settled.entries[slot]
    began_ms = repeat.deadline_ms - work.settings.wait_ms
    if time_ms >= began_ms and joined_deadline_ms in (NO_TIME, repeat.deadline_ms):
        repeat.tag = UNUSED
        work.repeats.labels += 1


@subroutine
def _on_label_without_row(work: Work, high: int, low: int, label: float, time_ms: int, own_ms: int) -> None:
    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        _count_label(work, _relabel(work, work.parked.entries[parked], label, own_ms))
        return
    slot = find(work.settled, high, low, NONE)
    if slot == NONE or not _is_recent_row(work, work.settled.entries[slot], time_ms):
        _park(work, high, low, label, own_ms)
        return

    settled = work.settled.entries[slot]
    outcome = UNUSED if settled.tag == STALE else settled.tag
    if _shows_life(work, label, time_ms) and work.stream.timeline.rows:
        _note_sign_of_life(work, time_ms)
        _note_label_of_repeat(work, high, low, time_ms, NO_TIME)
        if outcome != REPEATED and settled.time_ms != NO_TIME:
            note_delay(work.stream, time_ms - settled.time_ms, own_ms - settled.time_ms)
    _count_label(work, _ignore_second_label(work, settled.label, label) if outcome == REPEATED else outcome)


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


@helper
def _park(work: Work, high: int, low: int, label: float, own_ms: int) -> None:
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
def _end_parking(work: Work) -> None:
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
    slot = find(work.settled, oldest.high, oldest.low, NONE)
    # What is known of a row counts for more than a label that found none.
    if oldest.time_ms != NO_TIME and (slot == NONE or work.settled.entries[slot].tag == ORPHAN):
        orphan = _remember(work, work.settled, oldest.high, oldest.low, ORPHAN)
        orphan.label, orphan.time_ms, orphan.deadline_ms = oldest.label, oldest.time_ms, oldest.deadline_ms


@helper
def _count_refused(work: Work, kind: int, ahead_ms: int) -> None:
    progress = work.progress
    progress.refused += 1
    records = progress.rows + progress.labels + progress.refused
    count_bad(work, SKIPPED if kind == SKIPPED_RECORD else REJECTED, records, ahead_ms)


@subroutine
def _on_reject(work: Work, high: int, low: int, kind: int) -> None:
    if kind == REJECTED_LABEL:
        _remember(work, work.doubted, high, low, REJECTED)
    elif has_default(work.stream) and find(work.settled, high, low, NONE) == NONE:
        # It may be mended and sent again, with a new timestamp, long after its label.
        deadline_ms = work.progress.latest_row_ms + work.settings.wait_ms
        _remember(work, work.settled, high, low, REJECTED).deadline_ms = deadline_ms


@helper
def _release(work: Work, slot: int, further_label: int) -> None:
    """A row stops waiting. `further_label` is the outcome of any label that comes for it afterwards."""
    row = work.waiting.entries[slot]
    remove(work.waiting, slot)
    if work.repeats.rows and _has_come_again(work, row):
        return
    settled = _remember(work, work.settled, row.high, row.low, further_label)
    settled.label, settled.time_ms = row.label, row.time_ms


@helper
def _has_come_again(work: Work, row: Any) -> bool:
    """Whether a row's id is remembered for a later row, which came while this one was held."""
    slot = find(work.settled, row.high, row.low, NONE)
    if slot == NONE:
        return False
    later: bool = work.settled.entries[slot].deadline_ms > row.deadline_ms
    return later and work.settled.entries[slot].tag == STALE


@subroutine
def _remember(work: Work, ids: Ledger, high: int, low: int, tag: int) -> Any:
    """Put an id last in a ledger of the latest `max_remembered`, and return its entry."""
    progress = work.progress
    slot = find(ids, high, low, NONE)
    if slot == NONE and ids.ends[COUNT] >= work.settings.max_remembered:
        slot = ids.ends[OLDEST]
        oldest = ids.entries[slot]
        progress.forgotten += oldest.deadline_ms >= progress.labels_read_ms
        if oldest.tag == ORPHAN:
            time_ms = min(oldest.time_ms, oldest.deadline_ms - work.settings.wait_ms)
            work.repeats.forgotten_label_ms = max(work.repeats.forgotten_label_ms, time_ms)
    if slot != NONE:
        remove(ids, slot)
    entry = add(ids, high, low, progress.clock_ms + work.settings.wait_ms)
    entry.tag, entry.label, entry.time_ms = tag, math.nan, NO_TIME
    return entry
