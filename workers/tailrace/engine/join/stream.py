"""What the join knows of a partition's label stream, and how it raises an alert."""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tailrace.compiled import helper, subroutine

NOTICE = [
    (name, "<i8")
    for name in ("about", "step", "clock_ms", "count", "among", "span_ms", "rows", "last_parked")
]


class Stream(NamedTuple):
    """Single records, but for the notices. The first three are those of `Work`.

    Each of the others is laid out by the module of its name.
    """

    settings: Any
    progress: Any
    written: Any
    timeline: Any
    delays: Any
    flow: Any
    silence: Any
    hold: Any
    start: Any
    schedule: Any
    stragglers: Any
    losses: Any
    skew: Any
    notices: NDArray[Any]


@helper
def has_default(stream: Stream) -> bool:
    return not math.isnan(stream.settings.default)


@subroutine
def notify(stream: Stream, about: int, count: int, among: int, span_ms: int) -> None:
    """`about` is an outcome, or one of the other causes of alerts in `outcomes`."""
    notice, progress = stream.notices[stream.written.notices], stream.progress
    notice.about, notice.count, notice.among, notice.span_ms = about, count, among, span_ms
    notice.step, notice.clock_ms = progress.steps, progress.clock_ms
    notice.rows, notice.last_parked = progress.rows, progress.last_parked
    stream.written.notices += 1
