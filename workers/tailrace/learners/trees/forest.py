"""Plays a tape: an adaptive random forest (Gomes et al., 2017), or a single Hoeffding tree.

Predicting writes only to scratch space, and each step sees only the state that the steps before
it left. So answers do not depend on how steps are cut into tapes.
"""

import math

import numpy as np

from tailrace.compiled import Floats, helper, kernel
from tailrace.learners.tape import Tape
from tailrace.learners.trees.adwin import ROSE, clear_window, update_window
from tailrace.learners.trees.arrays import BINARY, REGRESSION, Forest, Row, Settings, Summary, Trees
from tailrace.learners.trees.chance import poisson
from tailrace.learners.trees.inputs import read, read_label, summarise
from tailrace.learners.trees.leaves import answer
from tailrace.learners.trees.structure import evict, find_leaf, least_useful
from tailrace.learners.trees.tree import learn

WARNING, DRIFT = 0, 1

PACES = (1.0, 4.0, 2.0, 0.5, 8.0)
"""How fast the leaves' linear models learn, seat by seat. The vote favours whichever suits the stream."""
WORST_MISS = 4.0
"""In deviations of the label: a regression's error counts for no more than this."""
MOST_CERTAINTY = 10_000
APPRENTICESHIP = 16
"""How many labels a background tree learns before it may vote."""


@kernel
def play(
    settings: Settings,
    forest: Forest,
    trees: Trees,
    summary: Summary,
    row: Row,
    tape: Tape,
    votes: Floats,
    sub_model: int,
) -> None:
    for step in range(len(tape.rows)):
        place, label = tape.rows[step], tape.labels[step]
        read(settings, summary, tape, place, row)
        if math.isnan(label):
            _predict(settings, forest, trees, summary, row, votes[place, sub_model])
        else:
            _learn(settings, forest, trees, summary, row, label)


@kernel
def shrink(forest: Forest, trees: Trees, max_leaves: int) -> None:
    """Evict leaves until no tree has more than `max_leaves`."""
    for tree in range(len(trees.heads)):
        while trees.heads[tree]["n_leaves"] > max_leaves:
            # No leaf has this index, so none is spared.
            spared = trees.leaves.shape[1]
            evict(trees, tree, least_useful(trees, tree, spared, forest.generator))
            forest.counts[0]["evictions"] += 1


@helper
def _predict(
    settings: Settings, forest: Forest, trees: Trees, summary: Summary, row: Row, vote: Floats
) -> None:
    n_labels = forest.counts[0]["labels"]
    for output in range(len(vote)):
        vote[output] = 0.0 if n_labels else np.nan
    if n_labels == 0:
        return

    total_say = 0.0
    for seat in range(len(forest.seats)):
        tree = forest.seats[seat]["live"]
        answer(settings, trees, tree, find_leaf(trees, tree, row.columns), row)
        say = 1 / (trees.heads[tree]["loss"] + 0.001) ** 4
        total_say += say
        for output in range(len(row.answer)):
            vote[output] += say * row.answer[output]

    if settings.task == REGRESSION:
        vote[0] = min(max(vote[0] / total_say, summary.label_range[0]), summary.label_range[1])
        return
    if settings.task == BINARY:
        vote[1] = vote[0]
        vote[0] = total_say - vote[1]
    # No class is ever ruled out, least of all early on: one surprise must not ruin a log loss.
    doubt = 1 / min(n_labels + 1, MOST_CERTAINTY)
    total = 0.0
    for output in range(len(vote)):
        vote[output] = max(vote[output] / total_say, 0.0) + doubt / len(vote)
        total += vote[output]
    for output in range(len(vote)):
        vote[output] /= total


@helper
def _learn(
    settings: Settings, forest: Forest, trees: Trees, summary: Summary, row: Row, label: float
) -> None:
    counts = forest.counts[0]
    label = read_label(settings, summary, label, counts["labels"], row)
    error_scale = 1.0
    if settings.task == REGRESSION:
        error_scale = summary.scales[settings.n_numbers]["inverse_deviation"] / WORST_MISS

    for index in range(len(forest.seats)):
        seat = forest.seats[index]
        # Online bagging. Half of the weight is fixed, so that no tree misses the latest row.
        weight = (1 + poisson(forest.generator, 1.0)) / 2 if settings.is_forest else 1.0
        pace = PACES[index % len(PACES)]
        for in_background in range(1 + seat["has_background"]):
            tree = seat["live"] ^ in_background
            error = learn(settings, forest, trees, tree, row, label, weight, pace, error_scale)
            if not in_background:
                live_error = error
        if settings.is_forest:
            _watch_for_drift(settings, forest, trees, index, live_error)

    summarise(settings, summary, row, label, counts)


@helper
def _watch_for_drift(settings: Settings, forest: Forest, trees: Trees, index: int, error: float) -> None:
    """A warning starts a background tree, and a drift has it take the seat. A falling error is neither."""
    seat, counts = forest.seats[index], forest.counts[0]
    live, background = trees.heads[seat["live"]], trees.heads[seat["live"] ^ 1]
    warned = update_window(forest.windows[index, WARNING], error, settings.warning_delta) == ROSE
    drifted = update_window(forest.windows[index, DRIFT], error, settings.drift_delta) == ROSE
    counts["warnings"] += warned
    counts["drifts"] += drifted
    if warned or (drifted and not seat["has_background"]):
        background["n_leaves"] = 0
        seat["has_background"] = True
    seat["has_drifted"] |= drifted

    # A sudden change raises both alarms at once: the old tree then stays while the new one learns a little.
    if seat["has_drifted"] and background["n_leaves"] > 0 and background["clock"] >= APPRENTICESHIP:
        live["n_leaves"] = 0
        seat["live"] ^= 1
        seat["has_background"] = seat["has_drifted"] = False
        clear_window(forest.windows[index, WARNING])
        clear_window(forest.windows[index, DRIFT])
