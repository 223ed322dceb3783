"""Tells labels that were held up from labels that were lost.

A silence is an unusually long gap in the times of the labels. Once they resume, the labels that have come
are compared with those that were due. A batch or a pause makes up for its silence, and a loss does not.
"""

import math

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.flow import rows_due_between
from tailrace.engine.join.losses import add_loss
from tailrace.engine.join.outcomes import LOSS_FOUND
from tailrace.engine.join.skew import restart_estimate
from tailrace.engine.join.stream import Stream, notify
from tailrace.engine.join.timeline import rows_by
from tailrace.records.blocks import NO_TIME

SETTLING_SHARE = 0.25
"""Labels that were held up may come in any order. They get this share of their silence to do so."""
MISSING_SHARE = 1 / 3
"""Of the labels that were due in a silence. If more stay away, they were lost."""
SIGMAS = 3
LIKE_THE_LAST = 1.5
"""A silence that is at most so many times as long as the last one may be a schedule."""

SILENCE = [
    # The latest silence, by the labels' clock.
    *[(name, "<i8") for name in ("start_ms", "end_ms", "length_ms", "is_routine", "labels_since")],
    ("rate_before", "<f8"),
    # While it is in doubt, it is judged at `check_ms`. By `closes_ms`, all that it held up should have come.
    *[(name, "<i8") for name in ("in_doubt", "check_ms", "closes_ms")],
    # How much longer every wait is, while labels that were held up may still be coming.
    ("extension_ms", "<i8"),
    # Until the clock gets here, a burst of labels may still be arriving.
    ("settles_ms", "<i8"),
    # The labels that came in the first burst of all, and whether those before it have been judged.
    *[(name, "<i8") for name in ("first_burst", "first_burst_ends_ms", "start_is_judged")],
]


@helper
def settling_ms(stream: Stream, gap_ms: int) -> int:
    settling: int = min(int(SETTLING_SHARE * gap_ms), stream.settings.wait_ms)
    return settling


@subroutine
def begin_silence(stream: Stream, start_ms: int, end_ms: int) -> None:
    """A label has come at `end_ms`, and the one before it at `start_ms`."""
    silence = stream.silence
    if silence.in_doubt and stream.progress.clock_ms < silence.settles_ms:
        # The burst that ended the last silence is still arriving, in no order of time.
        start_ms = silence.start_ms
    elif end_ms - start_ms < min(silence.closes_ms - end_ms, silence.extension_ms):
        return  # It is a pause among labels that a longer silence held up.
    else:
        if silence.in_doubt:
            _close(stream)
        silence.is_routine = end_ms - start_ms <= LIKE_THE_LAST * silence.length_ms
        silence.rate_before = stream.flow.rate
        silence.labels_since = 0
        if end_ms - start_ms > stream.settings.wait_ms:
            restart_estimate(stream.skew, start_ms)  # It may be the labels' clock that has jumped.

    silence.start_ms, silence.end_ms = start_ms, end_ms
    silence.length_ms = silence.extension_ms = end_ms - start_ms
    silence.in_doubt = True
    silence.check_ms = end_ms + settling_ms(stream, silence.length_ms)
    silence.closes_ms = silence.check_ms + silence.length_ms


@helper
def note_caught_up(stream: Stream, time_ms: int) -> None:
    """A row from after the silence has got its label promptly, so few of the older ones remain to come."""
    silence = stream.silence
    silence.closes_ms = min(silence.closes_ms, time_ms + settling_ms(stream, silence.length_ms))


@subroutine
def judge_silence(stream: Stream, now_ms: int) -> None:
    silence = stream.silence
    if now_ms > silence.closes_ms:
        _close(stream)
    elif _labels_missing(stream):
        silence.check_ms = min(now_ms + settling_ms(stream, silence.length_ms), silence.closes_ms)
    else:
        silence.in_doubt = False


@subroutine
def _close(stream: Stream) -> None:
    silence = stream.silence
    silence.in_doubt = False
    missing = _labels_missing(stream)
    if missing:
        _record_loss(stream, silence.start_ms, silence.end_ms, missing, silence.length_ms)
        stream.flow.labels += missing  # A loss says nothing about the usual rate.


@subroutine
def _labels_missing(stream: Stream) -> float:
    """How many of the latest silence's labels have yet to come, or 0 if that may be chance."""
    silence = stream.silence
    due_during = silence.rate_before * rows_due_between(stream, silence.start_ms, silence.end_ms)
    due_after = silence.rate_before * rows_due_between(stream, silence.end_ms, stream.flow.latest_ms)
    if due_during < stream.settings.labels_due:
        return 0.0
    if silence.is_routine and silence.labels_since > 2 * due_after + SIGMAS:
        return 0.0  # A batch came on schedule. If it was small, the rate has fallen.
    return _shortfall(due_during, due_after, silence.labels_since)


@helper
def _shortfall(due_during: float, due_after: float, came: int) -> float:
    missing = due_during + due_after - came
    is_clear = missing > max(MISSING_SHARE * due_during, SIGMAS * math.sqrt(due_during + due_after))
    return missing if is_clear else 0.0


@subroutine
def judge_start(stream: Stream) -> None:
    """Were labels due before the first one came? Then their producer started after the rows' did.

    There was no rate to judge by then, so this waits until the first row must be settled.
    """
    flow, silence = stream.flow, stream.silence
    silence.start_is_judged = True
    rate = _rate_since_start(stream)
    due_before = rate * rows_due_between(stream, NO_TIME, flow.first_ms)
    due_in_burst = rate * rows_due_between(
        stream, flow.first_ms, min(silence.first_burst_ends_ms, flow.latest_ms)
    )
    missing = _shortfall(due_before, due_in_burst, silence.first_burst)
    if missing:
        _record_loss(stream, NO_TIME, flow.first_ms, missing, flow.first_ms - stream.timeline.first_row_ms)


@helper
def _rate_since_start(stream: Stream) -> float:
    """The higher of two estimates. One is too low where labels are slow, and one where they are batched."""
    flow, silence = stream.flow, stream.silence
    unlabelled = rows_by(stream.timeline, flow.oldest_joined_ms - 1)
    since_oldest_join = (flow.joined - 1) / max(
        rows_due_between(stream, NO_TIME, flow.latest_ms) - unlabelled, 1.0
    )
    rows_since_burst = rows_due_between(stream, silence.first_burst_ends_ms, flow.latest_ms)
    since_burst = (flow.joined - silence.first_burst - 1) / max(rows_since_burst, 1.0)
    rate: float = min(max(since_oldest_join, since_burst, 0.0), 1.0)
    return rate


@helper
def _record_loss(stream: Stream, start_ms: int, end_ms: int, missing: float, length_ms: int) -> None:
    add_loss(stream.losses, start_ms, end_ms)
    notify(stream, LOSS_FOUND, int(missing), 0, length_ms)
    stream.hold.is_announced = False
