"""Runs events through the join: time moves, waits end, and `admission` or `matching` takes the record.

A record has two times. Its event's time is the one that is believed, and drives every deadline. Its own
time may lie ahead of that, and goes into the outputs. A label is a number here, and NaN is a tombstone or
no label. `hold` says when a wait may end.
"""

import math
from typing import NamedTuple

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
from tailrace.engine.join.admission import count_row, on_row
from tailrace.engine.join.hold import end_before_ms, must_leave_out, watch_stream
from tailrace.engine.join.ledger import NONE, OLDEST, find, is_overdue, remove
from tailrace.engine.join.losses import add_loss, balances_rejects, note_readable
from tailrace.engine.join.matching import note_sign_of_life, on_label
from tailrace.engine.join.outcomes import (
    CENSORED,
    DEFAULTED,
    EXPIRED,
    JOINED,
    LATE,
    REJECTED,
    REPEATED,
    SKIPPED,
)
from tailrace.engine.join.parking import end_parking
from tailrace.engine.join.remembered import release, remember
from tailrace.engine.join.stream import has_default
from tailrace.engine.join.work import Work, count_bad, drop, learn
from tailrace.records.blocks import FOREVER, NO_TIME

UNKNOWABLE_ROW = 251
"""A row that `labels.skip_if` names."""
# Events that are records but take no part, beside the kinds that `Events` has. The last two have an id.
SKIPPED_RECORD, REJECTED_RECORD, REJECTED_ROW, REJECTED_LABEL = 252, 253, 254, 255


class EventArrays(NamedTuple):
    """A run of events as arrays. Ids are [id, half] of their hashes."""

    kinds: Flags
    read: Flags
    times_ms: Ints
    ahead_ms: Ints
    """How far each record's own time is ahead of its event's, or of the clock if that got it rejected."""
    row_ids: Ints
    slots: Ints
    label_ids: Ints
    labels: Floats
    rejected_ids: Ints


@lean_kernel
def apply_events(work: Work, inputs: EventArrays, max_expirations: int) -> int:
    """Return how many events were finished. A jump in time can end more waits than a run may take."""
    n_rows, n_labels, n_rejected = 0, 0, 0
    for position in range(len(inputs.kinds)):
        kind, time_ms, ahead_ms = inputs.kinds[position], inputs.times_ms[position], inputs.ahead_ms[position]
        if not _end_waits(work, max_expirations):
            return position
        _advance(work, inputs.read[position], time_ms)
        if not _end_waits(work, max_expirations):
            work.written.began_next = True
            return position

        if kind in (ROW, UNKNOWABLE_ROW):
            high, low = inputs.row_ids[n_rows, 0], inputs.row_ids[n_rows, 1]
            count_row(work, time_ms, ahead_ms)
            on_row(work, high, low, inputs.slots[n_rows], time_ms + ahead_ms, kind == UNKNOWABLE_ROW)
            n_rows += 1
        elif kind == LABEL:
            high, low = inputs.label_ids[n_labels, 0], inputs.label_ids[n_labels, 1]
            on_label(work, high, low, inputs.labels[n_labels], time_ms, time_ms + ahead_ms)
            n_labels += 1
        elif kind == LABELS_LOST:
            add_loss(work.stream.losses, NO_TIME, FOREVER)
        elif kind == OTHER_LABEL:
            note_sign_of_life(work, time_ms)
        elif kind == QUIET:
            work.stream.silence.settles_ms = NO_TIME
        elif kind >= SKIPPED_RECORD:
            _count_refused(work, kind, ahead_ms)
            if kind >= REJECTED_ROW:
                _on_reject(work, inputs.rejected_ids[n_rejected, 0], inputs.rejected_ids[n_rejected, 1], kind)
                n_rejected += 1
        _review(work)
    _end_waits(work, max_expirations)
    return len(inputs.kinds)


@helper
def _advance(work: Work, read: int, time_ms: int) -> None:
    progress = work.progress
    progress.clock_ms = max(progress.clock_ms, time_ms)
    if read & FEATURES_READ and time_ms > progress.features_read_ms:
        progress.features_read_ms = time_ms
        while is_overdue(work.parked, time_ms):
            end_parking(work)
    if read & LABELS_READ:
        progress.labels_read_ms = max(progress.labels_read_ms, time_ms)
    _review(work)


@helper
def _review(work: Work) -> None:
    watch_stream(work.stream)
    work.progress.end_before_ms = end_before_ms(work.stream)


@helper
def _end_waits(work: Work, max_expirations: int) -> bool:
    """Return whether all that may end have ended."""
    while is_overdue(work.waiting, work.progress.end_before_ms):
        if work.written.ended >= max_expirations:
            return False
        _end_wait(work, work.waiting.ends[OLDEST])
    return True


@subroutine
def _end_wait(work: Work, node: int) -> None:
    row = work.waiting.entries[node]
    is_labelled = not math.isnan(row.label)
    release(work, node, REPEATED if is_labelled else LATE)
    work.written.ended += 1
    doubt = find(work.doubted, row.high, row.low, NONE)
    if doubt != NONE and find(work.waiting, row.high, row.low, NONE) == NONE:
        remove(work.doubted, doubt)

    # Under a default, labelled rows go too: keeping them alone would inflate their share.
    is_biased = must_leave_out(work.stream, row.deadline_ms)
    is_biased = is_biased or (doubt != NONE and work.doubted.entries[doubt].tag == CENSORED)
    if is_biased and (has_default(work.stream) or not is_labelled):
        drop(work, row.tag, CENSORED, 0)
    elif is_labelled:
        note_readable(work.stream.losses, True)
        learn(work, row.tag, row.label, row.time_ms, JOINED)
    elif not has_default(work.stream):
        drop(work, row.tag, EXPIRED, 0)
    elif doubt != NONE:
        note_readable(work.stream.losses, False)
        drop(work, row.tag, CENSORED, 0)
    elif balances_rejects(work.stream.losses, row.high):
        drop(work, row.tag, CENSORED, 0)
    else:
        learn(work, row.tag, work.settings.default, row.deadline_ms, DEFAULTED)


@helper
def _count_refused(work: Work, kind: int, ahead_ms: int) -> None:
    progress = work.progress
    progress.refused += 1
    records = progress.rows + progress.labels + progress.refused
    count_bad(work, SKIPPED if kind == SKIPPED_RECORD else REJECTED, records, ahead_ms)


@subroutine
def _on_reject(work: Work, high: int, low: int, kind: int) -> None:
    if kind == REJECTED_LABEL:
        remember(work, work.doubted, high, low, REJECTED)
    elif has_default(work.stream) and find(work.settled, high, low, NONE) == NONE:
        # It may be mended and sent again, with a new timestamp, long after its label.
        deadline_ms = work.progress.latest_row_ms + work.settings.wait_ms
        remember(work, work.settled, high, low, REJECTED).deadline_ms = deadline_ms
