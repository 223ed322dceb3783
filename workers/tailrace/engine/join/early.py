"""Keeps the two streams of `labels.early` in balance: every row as false, and the true ones again.

Negatives with no positives pull the probability down, so they pause when the labels do. A row that came
while no labels flowed is deferred: the members learn it at its deadline, in the same two steps.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import helper
from tailrace.engine.join.flow import labels_owed
from tailrace.engine.join.hold import is_watched
from tailrace.engine.join.work import EARLY, Work, learn_early

TRUSTED_SHARE = 0.15
"""Of the labels that make a silence. So many may be missing by chance."""

PACING = [
    # Negatives that were put off while a label was overdue.
    ("negatives_owed", "<i8"),
    # The last row before labels resumed, and how many positives the usual rate accounts for since.
    ("resumed_ms", "<i8"),
    ("credit", "<f8"),
]


@helper
def _labels_are_flowing(work: Work) -> bool:
    return not is_watched(work.stream) or (
        work.stream.flow.joined > 0 and labels_owed(work.stream) < work.settings.labels_due
    )


@helper
def learn_as_false(work: Work, place: int) -> None:
    """Negatives are put off as soon as a gap grows long. If it was only chance, the next rows make up."""
    pacing = work.pacing
    pacing.credit += work.stream.flow.rate
    if not _labels_are_flowing(work):
        work.deferred[work.written.deferred] = place
        work.written.deferred += 1
    elif labels_owed(work.stream) > TRUSTED_SHARE * work.settings.labels_due:
        pacing.negatives_owed += 1
    else:
        learn_early(work, place, 0.0)
        if pacing.negatives_owed:
            pacing.negatives_owed -= 1
            learn_early(work, place, 0.0)


@helper
def note_label_arrival(work: Work) -> None:
    """Call it before the flow has heard of the label."""
    if not _labels_are_flowing(work):
        work.pacing.resumed_ms = work.stream.timeline.last_row_ms
        work.pacing.credit = TRUSTED_SHARE * work.settings.labels_due
        work.pacing.negatives_owed = 0


@helper
def learn_as_true(work: Work, place: int, start_ms: int) -> None:
    """Labels that were held up come in a flood, and no negatives balance those beyond the usual rate."""
    pacing = work.pacing
    if start_ms > pacing.resumed_ms or pacing.credit >= 1:
        pacing.credit -= 1
        learn_early(work, place, 1.0)


def with_deferred(
    early: NDArray[Any], steps: NDArray[Any], first_step: int, is_deferred: NDArray[np.bool_]
) -> NDArray[Any]:
    """Add the examples of the deferred rows that these steps learn. `is_deferred` is by place."""
    learned = np.flatnonzero(~np.isnan(steps["label"]) & is_deferred[steps["place"]])
    true = learned[steps["label"][learned] == 1]
    numbers = np.concatenate([learned, true])

    added = np.zeros(len(numbers), EARLY)
    added["step"] = first_step + numbers
    added["place"] = steps["place"][numbers]
    added["clock_ms"] = steps["clock_ms"][numbers]
    added["label"][len(learned) :] = 1

    both = np.concatenate([early, added])
    return both[np.argsort(both["step"], kind="stable")]
