"""What is usual for a partition's labels: how many come for each row, and how far apart."""

import math
from typing import Any

from tailrace.compiled import helper
from tailrace.engine.join.delays import rows_due
from tailrace.engine.join.stream import Stream
from tailrace.engine.join.timeline import rows_by

LABELS_REMEMBERED = 400
GAPS_REMEMBERED = 32
FEWEST_GAPS = 5
DOUBTED_LABELS = 8

FLOW = [
    # Of the labels that found their rows: the latest time, and the clock when the last one came.
    *[(name, "<i8") for name in ("latest_ms", "arrived_ms")],
    # The gaps between them. The mean of the logarithms is hardly moved by a few long ones.
    ("gaps", "<i8"),
    ("mean_log_gap", "<f8"),
    # `labels` came for the rows from number `rows_before` to number `rows_until`.
    *[(name, "<f8") for name in ("labels", "rows_before", "rows_until", "rate")],
    ("rows_at_last_label", "<i8"),
    *[(name, "<i8") for name in ("joined", "oldest_joined_ms", "newest_joined_ms", "halved_ms")],
]


@helper
def is_unusual(flow: Any, gap_ms: int, labels_due: float) -> bool:
    """Whether a gap is many times the typical one. Between two batches of labels, it always is."""
    if gap_ms < labels_due or flow.gaps < FEWEST_GAPS:
        return False
    unusual: bool = math.log1p(gap_ms / labels_due) > flow.mean_log_gap
    return unusual


@helper
def add_gap(flow: Any, gap_ms: int) -> None:
    flow.gaps += 1
    flow.mean_log_gap += (math.log1p(max(gap_ms, 0)) - flow.mean_log_gap) / min(flow.gaps, GAPS_REMEMBERED)


@helper
def add_join(stream: Stream, start_ms: int) -> None:
    """A label has joined a row that began to wait at this time."""
    flow = stream.flow
    if not flow.joined or (start_ms < flow.oldest_joined_ms and flow.labels >= flow.joined):
        # Earlier rows say nothing about the rate, since the labels' producer may have started after them.
        flow.oldest_joined_ms = start_ms
        flow.rows_before = rows_by(stream.timeline, start_ms - 1)
    flow.joined += 1
    flow.labels += 1
    flow.newest_joined_ms = start_ms if flow.joined == 1 else max(flow.newest_joined_ms, start_ms)
    flow.rows_until = rows_by(
        stream.timeline, max(flow.latest_ms - stream.skew.offset_ms, flow.newest_joined_ms)
    )
    share_labelled = min(flow.labels / max(flow.rows_until - flow.rows_before, 1.0), 1.0)
    # The first few labels may come close together by chance.
    flow.rate = share_labelled * flow.joined / (flow.joined + DOUBTED_LABELS)


@helper
def forget_half(stream: Stream) -> None:
    """Let the rate follow a change. It spans at least a wait, as labels may be that far behind their rows."""
    flow = stream.flow
    if flow.labels >= LABELS_REMEMBERED and flow.latest_ms > flow.halved_ms + stream.settings.wait_ms:
        flow.labels /= 2
        flow.rows_before += (flow.rows_until - flow.rows_before) / 2
        flow.halved_ms = flow.latest_ms


@helper
def labels_owed(stream: Stream) -> float:
    """How many labels the usual rate gives the rows that have come since the last label."""
    owed: float = (stream.timeline.rows - stream.flow.rows_at_last_label) * stream.flow.rate
    return owed


@helper
def rows_due_between(stream: Stream, from_ms: int, to_ms: int) -> float:
    """As `rows_due`, for two times by the labels' clock."""
    offset_ms = stream.skew.offset_ms
    return rows_due(stream.delays, stream.timeline, from_ms - offset_ms, to_ms - offset_ms)
