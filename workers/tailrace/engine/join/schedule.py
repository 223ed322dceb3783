"""Notices when labels come in batches, so that the quiet between two of them needs no alert.

Quiet is measured by the partition's clock, since a batch may carry the true times of its labels.
"""

from tailrace.compiled import helper
from tailrace.engine.join.silence import SIMILAR
from tailrace.engine.join.stream import Stream

MOST_FLOW_PER_QUIET = 3
"""Quiet spells belong to one schedule while labels flow for at most this many times their length."""
DECAY = 0.95
"""For each batch. A weekend's quiet is still remembered a week later."""

SCHEDULE = [(name, "<i8") for name in ("last_quiet_ms", "last_quiet_end_ms", "usual_quiet_ms")]


@helper
def note_quiet_spell(stream: Stream, quiet_ms: int) -> None:
    schedule = stream.schedule
    longest_ms = MOST_FLOW_PER_QUIET * schedule.last_quiet_ms
    if stream.flow.arrived_ms - schedule.last_quiet_end_ms <= longest_ms:
        # One long outage must not pass for the schedule.
        schedule.usual_quiet_ms = max(int(DECAY * schedule.usual_quiet_ms), min(quiet_ms, longest_ms))
    else:
        schedule.usual_quiet_ms = 0
    schedule.last_quiet_ms = quiet_ms
    schedule.last_quiet_end_ms = stream.progress.clock_ms


@helper
def next_batch_due_ms(stream: Stream) -> int:
    """When the next batch will be overdue. With no schedule, that is as the last label came."""
    arrived_ms: int = stream.flow.arrived_ms
    usual_ms = stream.schedule.usual_quiet_ms
    has_schedule = arrived_ms - stream.schedule.last_quiet_end_ms <= MOST_FLOW_PER_QUIET * usual_ms
    return arrived_ms + int(SIMILAR * usual_ms) if has_schedule else arrived_ms


@helper
def is_on_schedule(stream: Stream, now_ms: int) -> bool:
    """Whether the quiet since the last label is no longer than is usual between batches."""
    on_schedule: bool = max(now_ms, stream.flow.arrived_ms) < next_batch_due_ms(stream)
    return on_schedule
