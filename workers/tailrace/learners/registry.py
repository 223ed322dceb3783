"""The short names of our learners and ensembles. Reading them imports none.

An entry in `MODELS` exports its estimators from `tailrace.learners`, and enrols them in the shared tests.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    """What a short name stands for: an import path for each kind of task that it serves."""

    summary: str
    classifier: str | None
    regressor: str | None


MODELS: dict[str, Entry] = {
    "last_label": Entry(
        "Repeats the latest label",
        "tailrace.learners.naive.LastLabelClassifier",
        "tailrace.learners.naive.LastLabelRegressor",
    ),
}

ENSEMBLES: dict[str, str] = {
    "weighted": "tailrace.learners.ensembles.Weighted",
}


def default_ensemble(task: str, has_portfolio: bool) -> str:
    """Name the ensemble of a topology that names none."""
    return "weighted"
