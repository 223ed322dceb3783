"""Finds a steady offset between the clocks of the rows' producer and the labels'.

Some labels are quick, so the shortest delay among the latest labels should lie within the wait. If it is
longer than the wait, or most labels come well before their rows, that delay is taken as the offset.
"""

from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.delays import scale
from tailrace.engine.join.outcomes import RECORDS_PER_ALERT, SKEW_FOUND
from tailrace.engine.join.stream import Stream, has_default, notify
from tailrace.records.blocks import FOREVER

FEWEST_LABELS = 8
WINDOWS_PER_WAIT = 8

SKEW = [
    # How far the labels' clock is ahead of the rows'.
    ("offset_ms", "<i8"),
    # The window of labels that the next estimate comes from.
    *[(name, "<i8") for name in ("opened_ms", "labels", "labels_before_rows", "shortest_ms")],
    # The same by the records' own times. Live, a clock that is ahead is not believed, and shows only here.
    ("shortest_own_ms", "<i8"),
    ("next_alert_row", "<i8"),
]


@helper
def offset_ms(stream: Stream) -> int:
    """How much later every deadline falls by the labels' clock. Only a default label makes that matter."""
    return stream.skew.offset_ms if has_default(stream) else 0


@helper
def restart_estimate(skew: Any, time_ms: int) -> None:
    skew.opened_ms = time_ms
    skew.labels = skew.labels_before_rows = 0
    skew.shortest_ms = skew.shortest_own_ms = FOREVER


@helper
def note_delay(stream: Stream, delay_ms: int, own_delay_ms: int) -> None:
    """From a row to its first label: between the times that are believed, and between their own."""
    skew = stream.skew
    skew.labels += 1
    skew.labels_before_rows += own_delay_ms < 0
    skew.shortest_ms = min(skew.shortest_ms, delay_ms)
    skew.shortest_own_ms = min(skew.shortest_own_ms, own_delay_ms)


@helper
def estimate_offset(stream: Stream) -> None:
    """Call it between bursts, since labels that were held up are all late until the last has come."""
    skew = stream.skew
    is_long_enough = stream.flow.latest_ms - skew.opened_ms >= stream.settings.wait_ms / WINDOWS_PER_WAIT
    if skew.labels >= FEWEST_LABELS and is_long_enough:
        _close_window(stream)


@subroutine
def _close_window(stream: Stream) -> None:
    skew, wait_ms = stream.skew, stream.settings.wait_ms
    estimate_ms = _offset_shown_by(stream, skew.shortest_ms)
    if abs(estimate_ms - skew.offset_ms) > wait_ms / 4:
        skew.offset_ms = estimate_ms
        # The delays so far were measured against another offset.
        scale(stream.delays, 0.0)
    own_offset_ms = _offset_shown_by(stream, skew.shortest_own_ms)
    if own_offset_ms and stream.progress.rows >= skew.next_alert_row:
        skew.next_alert_row = stream.progress.rows + RECORDS_PER_ALERT
        notify(stream, SKEW_FOUND, skew.labels, 0, own_offset_ms)
    restart_estimate(skew, stream.flow.latest_ms)


@helper
def _offset_shown_by(stream: Stream, shortest_ms: int) -> int:
    wait_ms = stream.settings.wait_ms
    is_behind = 2 * stream.skew.labels_before_rows > stream.skew.labels and shortest_ms < -wait_ms / 2
    return shortest_ms if is_behind or shortest_ms > wait_ms else 0
