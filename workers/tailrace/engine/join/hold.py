"""Decides when waits may end. A default label says that no label came, so the label stream must have worked.

Only a label that finds its row shows that it works. Until one has come after a row's deadline, the row is
held: for as long as it takes, up to `labels.max_hold`.
"""

import math

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.delays import add_delay
from tailrace.engine.join.flow import (
    add_gap,
    add_join,
    forget_half,
    is_unusual,
    labels_owed,
    rows_due_between,
)
from tailrace.engine.join.losses import MATERIAL_SHARE, is_biased, share_due_between
from tailrace.engine.join.outcomes import HOLD_RAN_OUT, LABELS_RESUMED, NO_LABEL_YET, SILENCE_BEGAN
from tailrace.engine.join.silence import (
    LIKE_THE_LAST,
    begin_silence,
    judge_silence,
    judge_start,
    note_caught_up,
    settling_ms,
)
from tailrace.engine.join.skew import estimate_offset, offset_ms, restart_estimate
from tailrace.engine.join.stream import Stream, has_default, notify
from tailrace.records.blocks import FOREVER, NO_TIME

SAFE_DELAYS = 2
"""A label is not expected after this many times the longest delay so far."""
SCHEDULE_SPAN = 3
"""Quiet spells belong to one schedule while labels flow for at most this many times their length."""
SCHEDULE_DECAY = 0.95

HOLD = [
    # The label stream is known to have worked up to this time of its own clock.
    ("worked_until_ms", "<i8"),
    # Whether an alert has said that rows are held, whether labels have come since, and that it ran out.
    *[(name, "<i8") for name in ("is_announced", "has_resumed", "ran_out")],
    # Fewer rows than this cannot have made a silence's worth of labels due.
    ("check_from_row", "<f8"),
    # Batches come on a schedule, and the quiet between them needs no alert.
    *[(name, "<i8") for name in ("last_quiet_ms", "last_quiet_end_ms", "usual_quiet_ms")],
]


@helper
def is_watched(stream: Stream) -> bool:
    """False under `labels.silence: off`, where the label stream is trusted."""
    return not math.isinf(stream.settings.labels_due)


@helper
def end_before_ms(stream: Stream) -> int:
    """A wait may end if its deadline lies before this time."""
    read_ms: int = stream.progress.labels_read_ms
    if not is_watched(stream):
        return read_ms
    passed_ms = read_ms - offset_ms(stream) - stream.silence.extension_ms
    due_ms = min(passed_ms, stream.progress.clock_ms, _covered_before_ms(stream))
    end_ms: int = max(due_ms, read_ms - stream.settings.max_hold_ms)
    return end_ms


@helper
def grace_ms(stream: Stream) -> int:
    """How long after a deadline a label still counts."""
    grace: int = max(offset_ms(stream), 0) + stream.silence.extension_ms if is_watched(stream) else 0
    return grace


@helper
def _covered_before_ms(stream: Stream) -> int:
    """The deadline before which the stream worked for as long as a row's label could take."""
    flow, hold = stream.flow, stream.hold
    if hold.worked_until_ms == flow.latest_ms:
        if not has_default(stream) and labels_owed(stream) < stream.settings.labels_due:
            return FOREVER  # A row that expires claims nothing, so only a clear silence holds it.
        if _has_run_dry(stream):
            return FOREVER
    unneeded_ms = max(stream.settings.wait_ms - SAFE_DELAYS * stream.delays.longest_ms, 0)
    covered_ms: int = hold.worked_until_ms - offset_ms(stream) + unneeded_ms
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
    start_ms = deadline_ms - stream.settings.wait_ms
    if is_watched(stream):
        if deadline_ms >= _covered_before_ms(stream) and _gives_up_on(stream, start_ms):
            return True
        if has_default(stream) and stream.flow.joined and not stream.silence.start_is_judged:
            judge_start(stream)
    return is_biased(stream, start_ms)


@subroutine
def _gives_up_on(stream: Stream, start_ms: int) -> bool:
    """Of a row that has been held for `labels.max_hold`."""
    if share_due_between(stream, start_ms, stream.hold.worked_until_ms, FOREVER) <= MATERIAL_SHARE:
        return False
    if not stream.hold.ran_out:
        stream.hold.ran_out = stream.hold.is_announced = True
        notify(stream, HOLD_RAN_OUT, 0, 0, stream.settings.max_hold_ms)
    return True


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
        elif stream.hold.worked_until_ms == flow.latest_ms:
            forget_half(stream)
        add_gap(flow, gap_ms)

    flow.latest_ms = max(flow.latest_ms, time_ms)
    flow.arrived_ms = clock_ms
    flow.rows_at_last_label = stream.timeline.rows
    if flow.latest_ms > silence.closes_ms:
        silence.extension_ms = 0
    stream.hold.has_resumed = True
    stream.hold.check_from_row = 0
    stream.progress.parked_in_a_row = 0


@subroutine
def _note_first_label(stream: Stream, time_ms: int) -> None:
    flow, silence, first_row_ms = stream.flow, stream.silence, stream.timeline.first_row_ms
    gap_ms = max(time_ms - first_row_ms, 0)
    flow.first_ms = flow.halved_ms = time_ms
    restart_estimate(stream.skew, time_ms)
    silence.first_burst_ends_ms = time_ms + settling_ms(stream, gap_ms) // 2
    if not has_default(stream):
        return
    begin_silence(stream, time_ms - gap_ms, time_ms)
    silence.is_routine = True
    silence.settles_ms = stream.progress.clock_ms + settling_ms(
        stream, stream.progress.clock_ms - first_row_ms
    )
    if gap_ms > stream.settings.wait_ms:
        # The labels' clock may be ahead, so waits stay longer until some label has come in time.
        silence.closes_ms = FOREVER
    else:
        silence.extension_ms = 0


@subroutine
def _note_resumption(stream: Stream, time_ms: int, quiet_ms: int) -> None:
    flow, silence, labels_due = stream.flow, stream.silence, stream.settings.labels_due
    _judge_last_burst(stream, time_ms)  # Under `rekey`, no tick may have come between two bursts.
    many_were_due = labels_owed(stream) >= labels_due
    if not (many_were_due or has_default(stream)):
        return
    if many_were_due:
        _note_quiet_spell(stream, quiet_ms)
    if stream.hold.worked_until_ms == flow.latest_ms:
        forget_half(stream)
    if is_unusual(flow, time_ms - flow.latest_ms, labels_due):
        begin_silence(stream, flow.latest_ms, time_ms)
    silence.settles_ms = max(silence.settles_ms, stream.progress.clock_ms + settling_ms(stream, quiet_ms))


@helper
def _note_quiet_spell(stream: Stream, quiet_ms: int) -> None:
    hold = stream.hold
    if stream.flow.arrived_ms - hold.last_quiet_end_ms <= SCHEDULE_SPAN * hold.last_quiet_ms:
        # One long outage must not pass for the schedule.
        scheduled_ms = min(quiet_ms, SCHEDULE_SPAN * hold.last_quiet_ms)
        hold.usual_quiet_ms = max(int(SCHEDULE_DECAY * hold.usual_quiet_ms), scheduled_ms)
    else:
        hold.usual_quiet_ms = 0
    hold.last_quiet_ms, hold.last_quiet_end_ms = quiet_ms, stream.progress.clock_ms


@helper
def note_join(stream: Stream, start_ms: int, time_ms: int) -> None:
    """A row that began to wait at `start_ms` has got its first label. Call it after `note_life`."""
    silence, delays = stream.silence, stream.delays
    add_join(stream, start_ms)
    silence.labels_since += 1
    silence.first_burst += time_ms <= silence.first_burst_ends_ms

    was_quick = time_ms - start_ms <= stream.settings.wait_ms / 2
    start_ms += stream.skew.offset_ms
    delay_ms = max(time_ms - start_ms, 0)
    delays.longest_ms = max(delays.longest_ms, delay_ms)
    was_held_up = silence.extension_ms and start_ms <= silence.end_ms
    if silence.is_routine or not was_held_up:
        add_delay(delays, delay_ms)
    explains_late_start = silence.closes_ms == FOREVER and delay_ms <= stream.settings.wait_ms
    if start_ms > silence.end_ms and (was_quick or explains_late_start):
        note_caught_up(stream, time_ms)


@helper
def watch_stream(stream: Stream) -> None:
    """Time has moved, or a label has come: take in what that shows."""
    if not is_watched(stream):
        return
    _judge_last_burst(stream, max(stream.progress.labels_read_ms, stream.flow.latest_ms))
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
    if hold.is_announced and has_default(stream) and not stream.silence.start_is_judged:
        judge_start(stream)
    if hold.is_announced:
        notify(stream, LABELS_RESUMED, 0, 0, 0)
    hold.is_announced = hold.has_resumed = hold.ran_out = False


@helper
def _look_for_silence(stream: Stream) -> None:
    flow, hold, timeline = stream.flow, stream.hold, stream.timeline
    if flow.latest_ms == NO_TIME:
        first_deadline_ms = timeline.first_row_ms + stream.settings.wait_ms
        if has_default(stream) and timeline.rows and stream.progress.labels_read_ms > first_deadline_ms:
            hold.is_announced = True
            notify(stream, NO_LABEL_YET, timeline.rows, 0, 0)
    elif labels_owed(stream) >= stream.settings.labels_due and not hold.has_resumed:
        _announce_if_overdue(stream)


@helper
def is_on_schedule(stream: Stream, now_ms: int) -> bool:
    """Whether the quiet since the last label is no longer than is usual between batches."""
    arrived_ms, usual_ms = stream.flow.arrived_ms, stream.hold.usual_quiet_ms
    has_schedule: bool = arrived_ms - stream.hold.last_quiet_end_ms <= SCHEDULE_SPAN * usual_ms
    return has_schedule and now_ms - arrived_ms < LIKE_THE_LAST * usual_ms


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
