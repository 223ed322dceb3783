"""The records that the join's rules work on, and how they write steps and drops."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from tailrace.compiled import helper, subroutine
from tailrace.engine.join.ledger import Ledger
from tailrace.engine.join.outcomes import DEFAULTED, FEWEST_TO_JUDGE, RECORDS_PER_ALERT, SHARES
from tailrace.engine.join.stream import Stream, notify

SETTINGS = [
    *[(name, "<i8") for name in ("wait_ms", "max_hold_ms", "max_waiting", "max_parked", "max_remembered")],
    *[(name, "<i8") for name in ("match_all", "revise", "early", "skips")],
    # The default is NaN if there is none. `labels_due` is `labels.silence`, and infinite for `off`.
    *[(name, "<f8") for name in ("default", "labels_due")],
    # Waiting rows that are not in the ledger, since no event of this run concerns them.
    ("spilled", "<i8"),
]
PROGRESS = [
    # The latest time of any event, and how far each topic is known to have been read.
    *[(name, "<i8") for name in ("clock_ms", "labels_read_ms", "features_read_ms")],
    # The latest time of each topic's records.
    *[(name, "<i8") for name in ("latest_row_ms", "latest_label_ms")],
    # A wait ends if its deadline lies before this time.
    ("end_before_ms", "<i8"),
    *[(name, "<i8") for name in ("rows", "labels", "refused", "steps", "forgotten", "timed_labels")],
    # The number and time of the last label that was parked, and how many were since one last found its row.
    *[(name, "<i8") for name in ("last_parked", "last_parked_ms", "parked_in_a_row")],
    ("said_none_match", "<i8"),
]
STEP = [
    ("slot", "<i8"),
    ("label", "<f8"),
    ("clock_ms", "<i8"),
    ("label_time_ms", "<i8"),
    ("defaulted", "<i8"),
]
EARLY = [("step", "<i8"), ("slot", "<i8"), ("label", "<f8"), ("clock_ms", "<i8"), ("stands_in", "?")]
"""An example for the members alone, just before the step of that number."""
WRITTEN = [
    (name, "<i8") for name in ("steps", "ended", "dropped", "notices", "early", "deferred", "began_next")
]
DROP = [("slot", "<i8"), ("outcome", "<i8")]


class Work(NamedTuple):
    """The join's state, and what a run writes. Those of type `Any` are single records."""

    settings: Any
    progress: Any
    stream: Stream
    repeats: Any
    pacing: Any
    tally: NDArray[Any]
    waiting: Ledger
    """The tag is the row's slot. The time is the row's own, until a label is held here with its time."""
    parked: Ledger
    settled: Ledger
    """Ids that are remembered. The tag is how they ended, and the deadline is when they stop being recent."""
    doubted: Ledger
    """Ids whose label was rejected. Such a record has no time, so only its row or the cap ends one.

    Those with the tag `CENSORED` come from a merge, and their own partition had lost labels.
    """
    written: Any
    steps: NDArray[Any]
    dropped: NDArray[Any]
    early: NDArray[Any]
    deferred: NDArray[Any]


@helper
def add_step(work: Work, slot: int, label: float, label_time_ms: int) -> Any:
    step = work.steps[work.written.steps]
    step.slot = slot
    step.label = label
    step.label_time_ms = label_time_ms
    step.clock_ms = work.progress.clock_ms
    work.written.steps += 1
    work.progress.steps += 1
    return step


@helper
def learn(work: Work, slot: int, label: float, label_time_ms: int, outcome: int) -> None:
    add_step(work, slot, label, label_time_ms).defaulted = outcome == DEFAULTED
    work.tally[outcome].count += 1


@subroutine
def drop(work: Work, slot: int, outcome: int, span_ms: int) -> None:
    dropped = work.dropped[work.written.dropped]
    dropped.slot, dropped.outcome = slot, outcome
    work.written.dropped += 1
    count_bad(work, outcome, work.progress.rows, span_ms)


@helper
def count_bad(work: Work, outcome: int, total: int, span_ms: int) -> None:
    work.tally[outcome].count += 1
    note_concern(work, outcome, total, span_ms)


@subroutine
def note_concern(work: Work, outcome: int, total: int, span_ms: int) -> None:
    """`total` is how many records there have been of those that the outcome is a share of.

    `span_ms` is how far this record's time was off, or 0.
    """
    tally = work.tally[outcome]
    if total - tally.span_start > RECORDS_PER_ALERT:
        tally.span_start, tally.span_count, tally.alerted = total - 1, 0, 0
    tally.span_count += 1
    among = max(total - tally.span_start, tally.span_count)
    if not tally.alerted and tally.span_count > SHARES[outcome] * max(among, FEWEST_TO_JUDGE):
        tally.alerted = 1
        notify(work.stream, outcome, tally.span_count, among, span_ms)
