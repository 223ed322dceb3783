"""Finds out whether the labels' producer started later than the rows' did.

The time before the first label is a silence like any other, but there was no rate to judge it by. So it is
judged only when the first row must be settled, by the labels that have come until then.
"""

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.flow import rows_due_between
from tailrace.engine.join.losses import record_loss
from tailrace.engine.join.silence import SETTLING_SHARE, shortfall
from tailrace.engine.join.stream import Stream, has_default
from tailrace.engine.join.timeline import rows_by
from tailrace.records.blocks import NO_TIME

BURST_SHARE = 1 / 8
"""Of the time before the first label. Labels that were kept for a first batch come within it."""

START = [(name, "<i8") for name in ("first_label_ms", "burst_ends_ms", "labels_in_burst", "is_judged")]


@helper
def note_start(stream: Stream, time_ms: int, gap_ms: int) -> None:
    stream.start.first_label_ms = time_ms
    stream.start.burst_ends_ms = time_ms + int(BURST_SHARE * gap_ms)


@helper
def judge_start_once(stream: Stream) -> None:
    if not stream.start.is_judged and has_default(stream) and stream.flow.joined:
        _judge_start(stream)


@subroutine
def _judge_start(stream: Stream) -> None:
    start = stream.start
    start.is_judged = True
    rate = max(_rate_since_oldest_join(stream), _rate_since_burst(stream))
    burst_ends_ms = min(start.burst_ends_ms, stream.flow.latest_ms)
    due_before = rate * rows_due_between(stream, NO_TIME, start.first_label_ms)
    due_in_burst = rate * rows_due_between(stream, start.first_label_ms, burst_ends_ms)
    missing = shortfall(due_before, due_in_burst, start.labels_in_burst)
    if missing:
        length_ms = start.first_label_ms - stream.timeline.first_row_ms
        record_loss(stream, NO_TIME, start.first_label_ms, missing, length_ms)


@helper
def _rate_since_oldest_join(stream: Stream) -> float:
    """It is too low where labels are slow, since the oldest rows lost some of theirs."""
    flow = stream.flow
    rows = rows_due_between(stream, NO_TIME, flow.latest_ms) - rows_by(
        stream.timeline, flow.oldest_joined_ms - 1
    )
    return _rate(flow.joined, rows)


@helper
def _rate_since_burst(stream: Stream) -> float:
    """It is too low where labels come in batches, and only the first has come."""
    rows = rows_due_between(stream, stream.start.burst_ends_ms, stream.flow.latest_ms)
    if rows < SETTLING_SHARE * rows_due_between(stream, NO_TIME, stream.start.first_label_ms):
        return 0.0  # So soon, the labels may still be catching up.
    return _rate(stream.flow.joined - stream.start.labels_in_burst, rows)


@helper
def _rate(labels: int, rows: float) -> float:
    """The last label only marks the end of the rows' span."""
    return min(max(labels - 1, 0) / max(rows, 1.0), 1.0)
