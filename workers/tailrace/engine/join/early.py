"""Keeps the two streams of `labels.early` in balance: every row as false, and the true ones again.

Negatives with no positives pull the probability down. So a row that comes while labels are overdue, or
between their batches, is deferred: the members learn it at its deadline, in the same two steps.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import helper
from tailrace.engine.join.flow import labels_owed
from tailrace.engine.join.hold import is_watched
from tailrace.engine.join.schedule import is_on_schedule
from tailrace.engine.join.work import EARLY, Work

TRUSTED_SHARE = 0.15
"""Of the labels that make a silence. So many may be missing by chance."""

PACING = [
    # The last row before an outage ended, and how many positives the usual rate accounts for since.
    ("resumed_ms", "<i8"),
    ("credit", "<f8"),
]


@helper
def learn_as_false(work: Work, slot: int) -> None:
    stream = work.stream
    is_overdue = not stream.flow.joined or labels_owed(stream) > TRUSTED_SHARE * work.settings.labels_due
    if is_watched(stream) and (is_overdue or is_on_schedule(stream, work.progress.clock_ms)):
        work.deferred[work.written.deferred] = slot
        work.written.deferred += 1
    else:
        work.pacing.credit += stream.flow.rate
        _add_example(work, slot, 0.0, False)


@helper
def note_label_arrival(work: Work) -> None:
    """Call it before the flow has heard of the label."""
    stream = work.stream
    if labels_owed(stream) >= work.settings.labels_due and not is_on_schedule(stream, work.progress.clock_ms):
        work.pacing.resumed_ms = stream.timeline.last_row_ms
        work.pacing.credit = TRUSTED_SHARE * work.settings.labels_due


@helper
def learn_as_true(work: Work, slot: int, start_ms: int) -> None:
    """After an outage the new rows' labels take a while to come. Older rows' labels stand in for them, but
    no faster than the usual rate: those that were held up come in a flood, with no negatives to balance it.
    """
    pacing = work.pacing
    stands_in = start_ms <= pacing.resumed_ms
    if pacing.credit >= 1 or not stands_in:
        pacing.credit -= 1
        _add_example(work, slot, 1.0, stands_in)


@helper
def _add_example(work: Work, slot: int, label: float, stands_in: bool) -> None:
    example = work.early[work.written.early]
    example.step, example.clock_ms = work.progress.steps, work.progress.clock_ms
    example.slot, example.label, example.stands_in = slot, label, stands_in
    work.written.early += 1


def with_deferred(
    early: NDArray[Any], steps: NDArray[Any], first_step: int, is_deferred: NDArray[np.bool_]
) -> NDArray[Any]:
    """Move the examples of deferred rows to the steps that learn those rows. `is_deferred` is by slot."""
    kept = early[early["stands_in"] | ~is_deferred[early["slot"]]]

    learned = np.flatnonzero(~np.isnan(steps["label"]) & is_deferred[steps["slot"]])
    true = learned[steps["label"][learned] == 1]
    numbers = np.concatenate([learned, true])
    added = np.zeros(len(numbers), EARLY)
    added["step"] = first_step + numbers
    added["slot"] = steps["slot"][numbers]
    added["clock_ms"] = steps["clock_ms"][numbers]
    added["label"][len(learned) :] = 1

    both = np.concatenate([kept, added])
    return both[np.argsort(both["step"], kind="stable")]
