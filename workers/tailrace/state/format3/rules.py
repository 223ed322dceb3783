"""The rules of the join of release 0.3, without its alerts on silence. They are frozen: see the package.

Three times drive it, and none goes back: the clock, which is the latest time seen, and how far each
topic is known to have been read. A row's wait starts at the clock, and ends only when the label topic
has been read past it. A label is a number here, and NaN is a tombstone or no label.
"""

import math
from typing import Any

from tailrace.compiled import helper, lean_kernel
from tailrace.engine.events import FEATURES_READ, LABEL, LABELS_LOST, LABELS_READ, ROW
from tailrace.engine.join.ledger import COUNT, NONE, OLDEST, Ledger, add, find, is_overdue, remove
from tailrace.engine.join.outcomes import (
    CANCELLED,
    CENSORED,
    DEFAULTED,
    DUPLICATE,
    EXPIRED,
    JOINED,
    LATE,
    MATCHED,
    ORPHAN,
    REJECTED,
    REPEATED,
    REVISED,
    SKIPPED,
    UNLABELLED,
    UNSAMPLED,
    UNUSED,
)
from tailrace.engine.join.rules import (
    REJECTED_LABEL,
    REJECTED_ROW,
    SKIPPED_RECORD,
    UNKNOWABLE_ROW,
    EventArrays,
)
from tailrace.engine.join.work import Work, add_step, count_bad, drop, learn
from tailrace.records.blocks import NO_TIME
from tailrace.state.format3.silence import (
    begin,
    has_begun,
    is_backlog,
    negatives_due,
    note_label,
    note_match,
    note_row,
)

FULL_SAMPLE_SHARE = 0.8
_TAG_BITS = 2**31 - 1


@lean_kernel
def apply_events(silence: Any, work: Work, inputs: EventArrays, max_expirations: int) -> int:
    """Return how many events were finished. A jump in time can end more waits than a run may take."""
    progress, n_rows, n_labels, n_rejected = work.progress, 0, 0, 0
    for position in range(len(inputs.kinds)):
        kind, time_ms = inputs.kinds[position], inputs.times_ms[position]
        _advance(work, silence, inputs.read[position], time_ms)
        while is_overdue(work.waiting, progress.labels_read_ms):
            if work.written.ended >= max_expirations:
                work.written.began_next = True
                return position
            _end_wait(work, silence, work.waiting.ends[OLDEST])

        if kind in (ROW, UNKNOWABLE_ROW):
            high, low = inputs.row_ids[n_rows, 0], inputs.row_ids[n_rows, 1]
            _on_row(work, silence, high, low, inputs.slots[n_rows], kind == UNKNOWABLE_ROW)
            n_rows += 1
        elif kind == LABEL:
            high, low = inputs.label_ids[n_labels, 0], inputs.label_ids[n_labels, 1]
            _on_label(work, silence, high, low, inputs.labels[n_labels], time_ms)
            n_labels += 1
        elif kind == LABELS_LOST:
            begin(silence)
        elif kind >= SKIPPED_RECORD:
            progress.refused += 1
            records = progress.rows + progress.labels + progress.refused
            count_bad(work, SKIPPED if kind == SKIPPED_RECORD else REJECTED, records, 0)
            if kind == REJECTED_LABEL:
                high, low = inputs.rejected_ids[n_rejected, 0], inputs.rejected_ids[n_rejected, 1]
                _keep_latest(work, work.doubted, high, low)
            n_rejected += kind >= REJECTED_ROW
    return len(inputs.kinds)


@helper
def _advance(work: Work, silence: Any, read: int, time_ms: int) -> None:
    progress, wait_ms = work.progress, work.settings.wait_ms
    progress.clock_ms = max(progress.clock_ms, time_ms)
    if read & FEATURES_READ and time_ms > progress.features_read_ms:
        progress.features_read_ms = time_ms
        while is_overdue(work.parked, time_ms):
            _end_parking(work)
    if read & LABELS_READ and time_ms > progress.labels_read_ms:
        progress.labels_read_ms = time_ms
        while is_overdue(work.settled, time_ms):
            remove(work.settled, work.settled.ends[OLDEST])
        if has_begun(silence, time_ms, progress.clock_ms, progress.rows, wait_ms):
            begin(silence)


@helper
def _on_row(work: Work, silence: Any, high: int, low: int, slot: int, unknowable: bool) -> None:
    progress, settings = work.progress, work.settings
    note_row(silence, progress.clock_ms, progress.rows, settings.wait_ms)
    progress.rows += 1
    add_step(work, slot, math.nan, NO_TIME)
    if settings.wait_ms == 0:  # The topology has no labels.
        drop(work, slot, UNLABELLED, 0)
        return
    if not settings.match_all and find(work.waiting, high, low, NONE) != NONE:
        drop(work, slot, DUPLICATE, 0)
        return

    parked = find(work.parked, high, low, NONE)
    if parked != NONE:
        remove(work.parked, parked)
    if unknowable or not _has_room(work, high):
        # The rows of one id share their outcome.
        node = find(work.waiting, high, low, NONE) if unknowable else NONE
        while node != NONE:
            remove(work.waiting, node)
            drop(work, work.waiting.entries[node].tag, CANCELLED, 0)
            node = find(work.waiting, high, low, NONE)
        drop(work, slot, CANCELLED if unknowable else UNSAMPLED, 0)
        _keep_latest(work, work.settled, high, low).tag = UNUSED
        work.tally[UNUSED].count += parked != NONE
        return
    row = add(work.waiting, high, low, progress.clock_ms + settings.wait_ms)
    row.tag, row.label = slot, math.nan
    for _ in range(negatives_due(silence, progress.rows) if settings.early else 0):
        _learn_early(work, slot, 0.0)
    if parked != NONE:
        label = work.parked.entries[parked]
        _match(work, silence, high, low, label.label, label.time_ms, progress.clock_ms)


@helper
def _learn_early(work: Work, slot: int, label: float) -> None:
    example = work.early[work.written.early]
    example.step, example.clock_ms = work.progress.steps, work.progress.clock_ms
    example.slot, example.label = slot, label
    work.written.early += 1


@helper
def _has_room(work: Work, id_bits: int) -> bool:
    """Near the cap, keep a shrinking share of new rows. The id's hash chooses, so labels cannot bias it."""
    waiting = work.waiting.ends[COUNT] + work.settings.spilled
    room = (1 - waiting / work.settings.max_waiting) / (1 - FULL_SAMPLE_SHARE)
    has_room: bool = (id_bits & 0xFFFFFFFF) < room * 2.0**32
    return has_room


@helper
def _on_label(work: Work, silence: Any, high: int, low: int, label: float, time_ms: int) -> None:
    progress, parked, settled = work.progress, work.parked, work.settled
    progress.labels += 1
    # A routed label may be ahead of the other label partitions, and so of how far they are all read.
    came_ms = max(progress.labels_read_ms, time_ms)
    if time_ms != NO_TIME:
        progress.timed_labels += 1
        if _shows_life(work, label):
            note_label(silence, came_ms, progress.clock_ms, progress.rows, work.settings.labels_due)
    if find(work.waiting, high, low, NONE) != NONE:
        _match(work, silence, high, low, label, time_ms, came_ms)
    elif find(parked, high, low, NONE) != NONE:
        entry = parked.entries[find(parked, high, low, NONE)]
        revises = work.settings.revise and (math.isnan(label) or time_ms >= entry.time_ms)
        if revises and not math.isnan(entry.label):
            entry.label, entry.time_ms = label, time_ms
            work.tally[REVISED].count += 1
        else:
            work.tally[REPEATED].count += 1
    elif find(settled, high, low, NONE) != NONE:
        count_bad(work, settled.entries[find(settled, high, low, NONE)].tag, progress.labels, 0)
    else:
        if parked.ends[COUNT] >= work.settings.max_parked:
            remove(parked, parked.ends[OLDEST])
            count_bad(work, ORPHAN, progress.labels, 0)
        entry = add(parked, high, low, progress.clock_ms + work.settings.wait_ms)
        entry.label, entry.time_ms, entry.tag = label, time_ms, progress.timed_labels & _TAG_BITS


@helper
def _shows_life(work: Work, label: float) -> bool:
    """Declines go on while the chargebacks' producer is down, and must not hide that."""
    return not (work.settings.skips and math.isnan(label))


@helper
def _match(work: Work, silence: Any, high: int, low: int, label: float, time_ms: int, met_ms: int) -> None:
    """Give a label to the waiting rows of its id."""
    waiting, settings, outcome = work.waiting, work.settings, REPEATED
    node = find(waiting, high, low, NONE)
    from_ms = waiting.entries[node].deadline_ms - settings.wait_ms
    backlog, holds = is_backlog(silence, from_ms), settings.revise or not math.isnan(settings.default)
    if _shows_life(work, label) and not backlog:
        note_match(silence, work.progress.rows, max(met_ms - from_ms, 0), settings.labels_due)
    while node != NONE:
        row, following = waiting.entries[node], find(waiting, high, low, node)
        if math.isnan(label) or (math.isnan(row.label) and not holds):
            outcome = MATCHED
            _release(work, node, REPEATED)
            if math.isnan(label):
                drop(work, row.tag, CANCELLED, 0)
            else:
                learn(work, row.tag, label, time_ms, JOINED)
        elif math.isnan(row.label):
            # Learning it now would teach clicks a whole wait before non-clicks.
            outcome, row.label, row.time_ms = MATCHED, label, time_ms
            # The negatives that would balance a backlog were never taught.
            if settings.early and label and not backlog:
                _learn_early(work, row.tag, label)
        elif settings.revise and time_ms >= row.time_ms:
            row.label, row.time_ms = label, time_ms
            outcome = MATCHED if outcome == MATCHED else REVISED
        node = following
    work.tally[outcome].count += 1


@helper
def _end_wait(work: Work, silence: Any, node: int) -> None:
    row, settings = work.waiting.entries[node], work.settings
    _release(work, node, LATE if math.isnan(row.label) else REPEATED)
    work.written.ended += 1
    doubt = find(work.doubted, row.high, row.low, NONE)
    if doubt != NONE and find(work.waiting, row.high, row.low, NONE) == NONE:
        remove(work.doubted, doubt)
    if row.deadline_ms - settings.wait_ms < silence.censor_before_ms:
        # Labelled rows go too: keeping them alone would inflate their share.
        drop(work, row.tag, CENSORED, 0)
    elif not math.isnan(row.label):
        learn(work, row.tag, row.label, row.time_ms, JOINED)
    elif math.isnan(settings.default):
        drop(work, row.tag, EXPIRED, 0)
    elif doubt != NONE:
        drop(work, row.tag, CENSORED, 0)
    else:
        learn(work, row.tag, settings.default, row.deadline_ms, DEFAULTED)


@helper
def _end_parking(work: Work) -> None:
    oldest = work.parked.entries[work.parked.ends[OLDEST]]
    remove(work.parked, work.parked.ends[OLDEST])
    tag = work.progress.timed_labels & _TAG_BITS
    if oldest.time_ms == NO_TIME and oldest.tag == tag:
        # A tombstone under a time field may have been read long before its row. The next label dates it.
        renewed = add(work.parked, oldest.high, oldest.low, work.progress.clock_ms + work.settings.wait_ms)
        renewed.label, renewed.time_ms, renewed.tag = math.nan, NO_TIME, tag
    else:
        count_bad(work, ORPHAN, work.progress.labels, 0)


@helper
def _release(work: Work, node: int, further_label: int) -> None:
    row = work.waiting.entries[node]
    remove(work.waiting, node)
    _keep_latest(work, work.settled, row.high, row.low).tag = further_label


@helper
def _keep_latest(work: Work, ids: Ledger, high: int, low: int) -> Any:
    """Put an id last in a ledger of the latest `max_remembered`, and return its entry."""
    node = find(ids, high, low, NONE)
    if node == NONE and ids.ends[COUNT] >= work.settings.max_remembered:
        node = ids.ends[OLDEST]
        work.progress.forgotten += 1
    if node != NONE:
        remove(ids, node)
    return add(ids, high, low, work.progress.clock_ms + work.settings.wait_ms)
