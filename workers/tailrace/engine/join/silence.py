"""Tells labels that were held up from labels that were lost.

A silence is an unusually long gap in the times of the labels. Once they resume, the labels that have come
are compared with those that were due. A batch or a pause makes up for its silence, and a loss does not.

    from_ms            to_ms     check_ms                closes_ms
       |---- silence ----|-settle-|------- catch up -------|
                         |-- in doubt, while labels are missing --|
                         |------- every wait is extended ---------|

It is first judged at `check_ms`, and again and again while labels are missing. Those that are still missing
at `closes_ms` were lost. That moment comes sooner if new rows get their labels promptly.
"""

import math

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.flow import rows_due_between
from tailrace.engine.join.losses import record_loss
from tailrace.engine.join.skew import restart_estimate
from tailrace.engine.join.stream import Stream
from tailrace.engine.join.timeline import rows_by

SETTLING_SHARE = 0.25
"""Labels that were held up may come in any order. They get this share of their silence to do so."""
MISSING_SHARE = 1 / 3
"""Of the labels that were due in a silence. If more stay away, they were lost."""
SIGMAS = 3
SIMILAR = 1.5
"""A silence that is at most so many times as long as those before it is like them."""

SILENCE = [
    # The latest silence, by the labels' clock, and the length of the one before.
    *[(name, "<i8") for name in ("from_ms", "to_ms", "previous_length_ms")],
    # Whether it was like the last two, whether it is in doubt, and whether its labels were lost.
    *[(name, "<i8") for name in ("is_routine", "in_doubt", "was_loss")],
    ("rate_before", "<f8"),
    *[(name, "<i8") for name in ("labels_since", "check_ms", "closes_ms", "extension_ms")],
    # Until the partition's clock gets here, a burst of labels may still be arriving: the latest burst, and
    # the one that ended the silence.
    *[(name, "<i8") for name in ("settles_ms", "first_settles_ms")],
]


@helper
def settling_ms(stream: Stream, gap_ms: int) -> int:
    settling: int = min(int(SETTLING_SHARE * gap_ms), stream.settings.wait_ms)
    return settling


@helper
def _length_ms(stream: Stream) -> int:
    length_ms: int = stream.silence.to_ms - stream.silence.from_ms
    return length_ms


@subroutine
def note_silence(stream: Stream, from_ms: int, to_ms: int) -> None:
    """A label has come at `to_ms`, and the one before it at `from_ms`."""
    silence, length_ms = stream.silence, to_ms - from_ms
    extension_left_ms = max(min(silence.extension_ms, silence.closes_ms - to_ms), 0)
    if silence.in_doubt and stream.progress.clock_ms < min(silence.settles_ms, silence.first_settles_ms):
        # The burst that ended the last silence is still arriving, in no order of time.
        length_ms = to_ms - silence.from_ms
    elif length_ms < SETTLING_SHARE * extension_left_ms:
        return  # It is a pause among the labels that a far longer silence held up.
    else:
        _replace_last_silence(stream, from_ms, to_ms)

    silence.to_ms = to_ms
    silence.in_doubt = True
    silence.extension_ms = max(length_ms, extension_left_ms)
    silence.check_ms = to_ms + settling_ms(stream, length_ms)
    silence.closes_ms = silence.check_ms + silence.extension_ms


@helper
def _replace_last_silence(stream: Stream, from_ms: int, to_ms: int) -> None:
    silence, last_length_ms = stream.silence, _length_ms(stream)
    if silence.in_doubt:
        _close(stream, to_ms)
        stream.hold.worked_until_ms = from_ms
    silence.rate_before = stream.flow.rate
    if from_ms - silence.to_ms < last_length_ms and not silence.was_loss:
        silence.rate_before = _rate_unless_trickle(stream, silence.from_ms, from_ms)

    silence.is_routine = to_ms - from_ms <= SIMILAR * min(last_length_ms, silence.previous_length_ms)
    silence.previous_length_ms = last_length_ms
    silence.from_ms = from_ms
    silence.first_settles_ms = silence.settles_ms
    silence.labels_since = 0
    silence.was_loss = False
    if to_ms - from_ms > stream.settings.wait_ms:
        restart_estimate(stream.skew, from_ms)  # It may be the labels' clock that has jumped.


@helper
def note_prompt_label(stream: Stream, time_ms: int) -> None:
    """A row from after the silence has got its label promptly, so few of the older ones remain to come."""
    silence = stream.silence
    silence.closes_ms = min(silence.closes_ms, time_ms + settling_ms(stream, _length_ms(stream)))


@subroutine
def judge_silence(stream: Stream, now_ms: int) -> None:
    silence = stream.silence
    closes_ms = silence.closes_ms + stream.stragglers.lag_ms
    if not _labels_missing(stream, now_ms):
        silence.in_doubt = False
    elif now_ms > closes_ms and not _may_be_trickle(stream, now_ms):
        _close(stream, now_ms)
    else:
        silence.check_ms = now_ms + settling_ms(stream, _length_ms(stream))
        if now_ms <= closes_ms:
            silence.check_ms = min(silence.check_ms, closes_ms + 1)


@subroutine
def _close(stream: Stream, now_ms: int) -> None:
    silence = stream.silence
    silence.in_doubt = False
    missing = _labels_missing(stream, now_ms)
    if missing:
        silence.was_loss = True
        record_loss(stream, silence.from_ms, silence.to_ms, missing, _length_ms(stream))
        stream.flow.labels += missing  # A loss says nothing about the usual rate.


@subroutine
def _labels_missing(stream: Stream, now_ms: int) -> float:
    """How many of the latest silence's labels have yet to come, or 0 if that may be chance."""
    silence = stream.silence
    had_rows = rows_by(stream.timeline, silence.to_ms) > rows_by(stream.timeline, silence.from_ms)
    if not had_rows and _length_ms(stream) < stream.schedule.usual_quiet_ms:
        return 0.0  # The usual delays include the wait for a batch, so they overstate what was due.
    rate = _rate_unless_trickle(stream, silence.to_ms, now_ms)
    due_during = rate * rows_due_between(stream, silence.from_ms, silence.to_ms)
    due_after = rate * rows_due_between(stream, silence.to_ms, stream.flow.latest_ms)
    if due_during < stream.settings.labels_due:
        return 0.0
    if silence.is_routine and silence.labels_since > 2 * due_after + SIGMAS:
        return 0.0  # A batch came on schedule. If it was small, the rate has fallen.
    return shortfall(due_during, due_after, silence.labels_since)


@helper
def shortfall(due_during: float, due_after: float, came: int) -> float:
    missing = due_during + due_after - came
    is_clear = missing > max(MISSING_SHARE * due_during, SIGMAS * math.sqrt(due_during + due_after))
    return missing if is_clear else 0.0


@subroutine
def _rate_unless_trickle(stream: Stream, from_ms: int, to_ms: int) -> float:
    """The rate from before the silence, unless the labels since then, spread over a span, rule it out.

    Where labels are rare for a while, as at night, long gaps are no loss.
    """
    silence, came = stream.silence, stream.silence.labels_since
    rate: float = silence.rate_before
    if came > MISSING_SHARE * rate * rows_due_between(stream, silence.from_ms, silence.to_ms):
        return rate  # They came in a flood, which says nothing about the rate.
    most_due = came + 2 * math.sqrt(came) + 2
    return min(rate, most_due / max(rows_due_between(stream, from_ms, to_ms), 1.0))


@helper
def _may_be_trickle(stream: Stream, now_ms: int) -> bool:
    """Whether labels have resumed so thinly that it takes longer to tell."""
    silence = stream.silence
    if now_ms > silence.to_ms + _length_ms(stream):
        return False
    is_thin: bool = 2 * silence.labels_since < silence.rate_before * rows_due_between(
        stream, silence.to_ms, now_ms
    )
    return is_thin
