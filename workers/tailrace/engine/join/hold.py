"""Decides when waits may end. A default label says that no label came, so the label stream must have worked.

Only a label that finds its row shows that it works. Until one has come after a row's deadline, the row is
held, for up to `labels.max_hold`. The stream is in one of three states:

    working     `worked_until_ms` is the latest label's time, and follows each new label.
    settling    A burst of labels has begun after an unusual quiet. More of it may come, in any order.
    in doubt    The burst is over, but labels of the silence before it are missing. See `silence`.

In the last two, `worked_until_ms` stays where it was before the quiet.
"""

import math

from tailrace.compiled import helper, lean_kernel, subroutine
from tailrace.engine.join.delays import add_delay
from tailrace.engine.join.flow import (
    add_gap,
    add_join,
    forget_half,
    is_unusual,
    labels_owed,
    rows_due_between,
)
from tailrace.engine.join.losses import is_biased
from tailrace.engine.join.outcomes import HOLD_RAN_OUT, LABELS_RESUMED, NO_LABEL_YET, SILENCE_BEGAN
from tailrace.engine.join.schedule import is_on_schedule, next_batch_due_ms, note_quiet_spell
from tailrace.engine.join.silence import judge_silence, note_prompt_label, note_silence, settling_ms
from tailrace.engine.join.skew import estimate_offset, lead_ms, offset_ms, restart_estimate
from tailrace.engine.join.start import judge_start_once, note_start
from tailrace.engine.join.stream import Stream, has_default, notify
from tailrace.records.blocks import FOREVER, NO_TIME

SAFE_DELAYS = 2
"""A label is not expected after this many times the longest delay so far."""

HOLD = [
    # The label stream is known to have worked up to this time of its own clock.
    ("worked_until_ms", "<i8"),
    # Whether an alert has said that rows are held, whether labels have come since, and that it ran out.
    *[(name, "<i8") for name in ("is_announced", "has_resumed", "ran_out")],
    # Fewer rows than this cannot have made a silence's worth of labels due.
    ("check_from_row", "<f8"),
]


@helper
def is_watched(stream: Stream) -> bool:
    """False under `labels.silence: off`, where the label stream is trusted."""
    return not math.isinf(stream.settings.labels_due)


@helper
def _is_working(stream: Stream) -> bool:
    is_working: bool = stream.hold.worked_until_ms == stream.flow.latest_ms
    return is_working


@helper
def _must_hold(stream: Stream) -> bool:
    """A row that expires claims nothing, so without a default only a clear silence holds it."""
    if has_default(stream):
        return True
    # It counts from the last label's own time, which in a batch may be long before it came.
    rate = 1.0 if stream.flow.latest_ms == NO_TIME else stream.flow.rate
    is_silent: bool = rate * (stream.timeline.rows - stream.flow.rows_until) >= stream.settings.labels_due
    return is_silent


@helper
def end_before_ms(stream: Stream) -> int:
    """A wait may end if its deadline lies before this time."""
    read_ms: int = stream.progress.labels_read_ms
    if not is_watched(stream):
        return read_ms
    due_ms = min(read_ms - _postponement_ms(stream), stream.progress.clock_ms, _covered_before_ms(stream))
    end_ms: int = max(due_ms, read_ms - stream.settings.max_hold_ms)
    return end_ms


@lean_kernel
def next_change_ms(stream: Stream, deadline_ms: int) -> int:
    """Until the label topic is read past this time, only a record can end the wait with this deadline."""
    change_ms = FOREVER
    for time_ms in (
        deadline_ms,
        deadline_ms + _postponement_ms(stream),
        deadline_ms + stream.settings.max_hold_ms,
        stream.silence.settles_ms - 1,
        stream.silence.check_ms + lead_ms(stream.skew) - 1,
        next_batch_due_ms(stream) - 1,
    ):
        if time_ms >= stream.progress.labels_read_ms:
            change_ms = min(change_ms, time_ms)
    return change_ms


@helper
def _postponement_ms(stream: Stream) -> int:
    postponement: int = offset_ms(stream) + max(stream.silence.extension_ms, stream.stragglers.lag_ms)
    return postponement


@helper
def grace_ms(stream: Stream) -> int:
    """How long after a deadline a label still counts."""
    grace: int = max(offset_ms(stream), 0) + stream.silence.extension_ms if is_watched(stream) else 0
    return grace


@helper
def _covered_before_ms(stream: Stream) -> int:
    """The deadline before which the stream worked for as long as a row's label could take."""
    if _is_working(stream) and (not _must_hold(stream) or _has_run_dry(stream)):
        return FOREVER
    worked_until_ms = stream.hold.worked_until_ms - stream.stragglers.lag_ms - offset_ms(stream)
    unneeded_ms = max(stream.settings.wait_ms - SAFE_DELAYS * stream.delays.longest_ms, 0)
    covered_ms: int = worked_until_ms + unneeded_ms
    return covered_ms


@helper
def _has_run_dry(stream: Stream) -> bool:
    """Whether the rows stopped and their labels then trailed off. In a stall, both stop at once."""
    last_row_ms, delays = stream.timeline.last_row_ms + offset_ms(stream), stream.delays
    if stream.flow.latest_ms <= last_row_ms or stream.progress.last_parked_ms > last_row_ms:
        return False
    if is_on_schedule(stream, stream.progress.labels_read_ms):
        return False  # The next batch may bring the rest.
    trailed: bool = (stream.flow.latest_ms - last_row_ms) * delays.count >= delays.sum_ms / 2
    return trailed


@helper
def must_leave_out(stream: Stream, deadline_ms: int) -> bool:
    """Of the oldest waiting row, as its wait ends: whether its label may well have gone missing."""
    if is_watched(stream):
        if deadline_ms >= _covered_before_ms(stream):
            _announce_end_of_hold(stream)
            return True
        judge_start_once(stream)
    return is_biased(stream, deadline_ms - stream.settings.wait_ms)


@helper
def _announce_end_of_hold(stream: Stream) -> None:
    if not stream.hold.ran_out:
        stream.hold.ran_out = stream.hold.is_announced = True
        notify(stream, HOLD_RAN_OUT, 0, 0, stream.settings.max_hold_ms)


@helper
def note_life(stream: Stream, time_ms: int) -> None:
    """A label has found its row, whether or not it was in time."""
    flow, silence, clock_ms = stream.flow, stream.silence, stream.progress.clock_ms
    if flow.latest_ms == NO_TIME:
        _note_first_label(stream, time_ms)
    else:
        gap_ms = time_ms - flow.latest_ms
        # Live, a batch may carry its true times. Then only the clock shows that it was a batch.
        quiet_ms = max(gap_ms, clock_ms - flow.arrived_ms)
        if is_unusual(flow, quiet_ms, stream.settings.labels_due):
            _note_resumption(stream, time_ms, quiet_ms)
        elif _is_working(stream):
            forget_half(stream)
        add_gap(flow, gap_ms)

    flow.latest_ms = max(flow.latest_ms, time_ms)
    flow.arrived_ms = clock_ms
    flow.rows_at_last_label = stream.timeline.rows
    if flow.latest_ms - stream.stragglers.lag_ms > silence.closes_ms:
        silence.extension_ms = 0
    stream.hold.has_resumed = True
    stream.hold.check_from_row = 0


@subroutine
def _note_first_label(stream: Stream, time_ms: int) -> None:
    silence, first_row_ms, clock_ms = stream.silence, stream.timeline.first_row_ms, stream.progress.clock_ms
    gap_ms = max(time_ms - first_row_ms, 0)
    stream.flow.halved_ms = time_ms
    note_start(stream, time_ms, gap_ms)
    restart_estimate(stream.skew, time_ms)
    if _must_hold(stream):
        silence.settles_ms = clock_ms + settling_ms(stream, clock_ms - first_row_ms)
    if not has_default(stream):
        return
    note_silence(stream, time_ms - gap_ms, time_ms)
    silence.is_routine = True
    if gap_ms > stream.settings.wait_ms:
        # The labels' clock may be ahead, so waits stay longer until some label has come in time.
        silence.closes_ms = FOREVER
    else:
        silence.extension_ms = 0


@subroutine
def _note_resumption(stream: Stream, time_ms: int, quiet_ms: int) -> None:
    flow, silence, labels_due = stream.flow, stream.silence, stream.settings.labels_due
    _judge_last_burst(stream, time_ms)  # Under `rekey`, no tick may have come between two bursts.
    if not _must_hold(stream):
        return
    if labels_owed(stream) >= labels_due:
        note_quiet_spell(stream, quiet_ms)
    if _is_working(stream):
        forget_half(stream)
    silence.settles_ms = max(silence.settles_ms, stream.progress.clock_ms + settling_ms(stream, quiet_ms))
    if is_unusual(flow, time_ms - flow.latest_ms, labels_due):
        note_silence(stream, flow.latest_ms, time_ms)


@helper
def note_join(stream: Stream, start_ms: int, time_ms: int) -> None:
    """A row that began to wait at `start_ms` has got its first label. Call it after `note_life`."""
    silence, delays = stream.silence, stream.delays
    add_join(stream, start_ms)
    silence.labels_since += 1
    stream.start.labels_in_burst += time_ms <= stream.start.burst_ends_ms

    delay_ms = max(time_ms - start_ms - stream.skew.offset_ms, 0)
    is_from_after_silence = start_ms + stream.skew.offset_ms > silence.to_ms
    delays.longest_ms = max(delays.longest_ms, delay_ms)
    if silence.is_routine or is_from_after_silence or not silence.extension_ms:
        add_delay(delays, delay_ms)  # The delays of labels that an outage held up are not the usual ones.

    is_prompt = time_ms - start_ms <= stream.settings.wait_ms / 2
    explains_late_start = silence.closes_ms == FOREVER and delay_ms <= stream.settings.wait_ms
    if is_from_after_silence and (is_prompt or explains_late_start):
        note_prompt_label(stream, time_ms)


@helper
def watch_stream(stream: Stream) -> None:
    """Time has moved, or a label has come: take in what that shows."""
    if not is_watched(stream):
        return
    # Labels from a clock that is behind are read early, and show nothing until their rows come.
    joined_until_ms = stream.progress.labels_read_ms - lead_ms(stream.skew)
    _judge_last_burst(stream, max(joined_until_ms, stream.flow.latest_ms))
    if not stream.hold.is_announced and stream.timeline.rows >= stream.hold.check_from_row:
        _look_for_silence(stream)


@helper
def _judge_last_burst(stream: Stream, now_ms: int) -> None:
    silence = stream.silence
    if stream.progress.clock_ms < silence.settles_ms:
        return
    if silence.in_doubt and now_ms >= silence.check_ms:
        judge_silence(stream, now_ms)
    if not silence.in_doubt and stream.hold.has_resumed:
        _trust_stream(stream)


@helper
def _trust_stream(stream: Stream) -> None:
    hold = stream.hold
    hold.worked_until_ms = stream.flow.latest_ms
    estimate_offset(stream)
    if hold.is_announced:
        judge_start_once(stream)  # If it finds a loss, that alert ends the hold.
    if hold.is_announced:
        notify(stream, LABELS_RESUMED, 0, 0, 0)
    hold.is_announced = hold.has_resumed = hold.ran_out = False


@helper
def _look_for_silence(stream: Stream) -> None:
    hold, timeline = stream.hold, stream.timeline
    if stream.flow.latest_ms == NO_TIME:
        first_deadline_ms = timeline.first_row_ms + stream.settings.wait_ms
        if timeline.rows and _must_hold(stream) and stream.progress.labels_read_ms > first_deadline_ms:
            hold.is_announced = True
            notify(stream, NO_LABEL_YET, timeline.rows, 0, 0)
    elif labels_owed(stream) >= stream.settings.labels_due and not hold.has_resumed:
        _announce_if_overdue(stream)


@subroutine
def _announce_if_overdue(stream: Stream) -> None:
    flow, hold, read_ms = stream.flow, stream.hold, stream.progress.labels_read_ms
    if is_on_schedule(stream, read_ms):
        return
    due = flow.rate * rows_due_between(stream, flow.arrived_ms, read_ms)
    if due >= stream.settings.labels_due:
        hold.is_announced = True
        notify(stream, SILENCE_BEGAN, stream.timeline.rows - flow.rows_at_last_label, int(due), 0)
    elif read_ms >= stream.progress.latest_row_ms:
        hold.check_from_row = stream.timeline.rows + 1 / flow.rate
