"""Finds a steady offset between the clocks of the rows' producer and the labels'.

Some labels are quick, so the shortest delays among the latest labels should lie within the wait. If they are
longer than the wait, or most labels come well before their rows, they are taken as the offset.
"""

from typing import Any

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.delays import scale
from tailrace.engine.join.outcomes import RECORDS_PER_ALERT, SKEW_FOUND
from tailrace.engine.join.stream import Stream, has_default, notify
from tailrace.records.blocks import FOREVER

LABELS_PER_ESTIMATE = 10
ESTIMATES_PER_WAIT = 8

SKEW = [
    # How far the labels' clock is ahead of the rows'.
    ("offset_ms", "<i8"),
    # The labels that the next estimate comes from. It takes the second shortest delay, as one may be wrong.
    *[
        (name, "<i8")
        for name in ("since_ms", "labels", "labels_before_rows", "shortest_ms", "second_shortest_ms")
    ],
    ("next_alert_row", "<i8"),
]


@helper
def offset_ms(stream: Stream) -> int:
    """How much later every deadline falls by the labels' clock. Only a default label makes that matter."""
    return stream.skew.offset_ms if has_default(stream) else 0


@helper
def lead_ms(skew: Any) -> int:
    """How far labels may come before their rows, by the last estimate or the one that is being made."""
    lead: int = -min(0, skew.offset_ms, skew.shortest_ms)
    return lead


@helper
def restart_estimate(skew: Any, time_ms: int) -> None:
    skew.since_ms = time_ms
    skew.labels = skew.labels_before_rows = 0
    skew.shortest_ms = skew.second_shortest_ms = FOREVER


@helper
def note_delay(skew: Any, delay_ms: int) -> None:
    """From a row to its first label, in time or not."""
    skew.labels += 1
    skew.labels_before_rows += delay_ms < 0
    skew.second_shortest_ms = min(skew.second_shortest_ms, max(delay_ms, skew.shortest_ms))
    skew.shortest_ms = min(skew.shortest_ms, delay_ms)


@helper
def estimate_offset(stream: Stream) -> None:
    """Call it between bursts, since labels that were held up are all late until the last has come."""
    skew = stream.skew
    is_long_enough = stream.flow.latest_ms - skew.since_ms >= stream.settings.wait_ms / ESTIMATES_PER_WAIT
    if skew.labels >= LABELS_PER_ESTIMATE and is_long_enough:
        _estimate(stream)


@subroutine
def _estimate(stream: Stream) -> None:
    skew, wait_ms = stream.skew, stream.settings.wait_ms
    is_ahead = skew.second_shortest_ms > wait_ms
    is_behind = 2 * skew.labels_before_rows > skew.labels and skew.second_shortest_ms < -wait_ms / 2
    estimate_ms = skew.second_shortest_ms if is_ahead or is_behind else 0
    if abs(estimate_ms - skew.offset_ms) > wait_ms / 4:
        skew.offset_ms = estimate_ms
        # The delays so far were measured against another offset.
        scale(stream.delays, 0.0)
    if estimate_ms and stream.progress.rows >= skew.next_alert_row:
        skew.next_alert_row = stream.progress.rows + RECORDS_PER_ALERT
        notify(stream, SKEW_FOUND, skew.labels, 0, estimate_ms)
    restart_estimate(skew, stream.flow.latest_ms)
