"""How a leaf looks for a split, and when it takes one.

A search watches some columns. Its first rows lend their values as cuts, so cuts fall where the
data lie, whatever their scale. It then counts the rows on the left of each cut. A cut's gain is
the squared error that it removes from the outputs: for classes, that is the Gini gain.
"""

import math
from typing import NamedTuple

import numpy as np

from tailrace.compiled import helper, subroutine
from tailrace.learners.trees.arrays import CUTS, LEFT, MULTICLASS, REGRESSION, RIGHT, Row, Settings, Trees
from tailrace.learners.trees.chance import Generator, uniform
from tailrace.learners.trees.inputs import effect_column, field_of, holds_codes
from tailrace.learners.trees.structure import add_branch

WAIT, SPLIT, START_OVER = range(3)

FIRST_PATIENCE, MOST_PATIENCE = 4, 64
"""In grace periods. A fruitless search starts over with new cuts, and twice as long to find a weak signal."""
LONGEST_SEARCH = 100_000
"""In rows. It keeps the sums within single precision."""
LIGHTEST_SIDE = 2.0
WIDE = 32
PARENT_WEIGHT = 2.0
"""How many rows the parent's mean counts for in a child's."""
CHILD_SUPPORT = 10.0
"""The most weight that a child's models start with: they have much to learn."""


class Verdict(NamedTuple):
    action: int
    watch: int
    cut: int


@subroutine
def start_search(settings: Settings, trees: Trees, tree: int, leaf: int, generator: Generator) -> None:
    """Forget the counts, and draw the columns to watch."""
    record = trees.leaves[tree, leaf]
    record["n_rows"] = 0
    record["weight"] = record["squares"] = 0.0
    _, _, n_watches, n_outputs, _ = trees.left_sums.shape
    for output in range(n_outputs):
        trees.sums[tree, leaf, output] = 0.0

    # Selection sampling: each set of columns is as likely as any other.
    n_fields = settings.n_numbers + settings.n_categories
    n_choices = n_fields + settings.n_categories
    choice = 0
    for index in range(n_watches):
        while uniform(generator) * (n_choices - choice) >= n_watches - index:
            choice += 1
        watch = trees.watches[tree, leaf, index]
        if choice < n_fields:
            watch["column"] = choice
        else:
            watch["column"] = effect_column(
                settings, choice - n_fields, _draw_output(trees, tree, leaf, generator)
            )
        choice += 1
        watch["saw_missing"] = False
        for cut in range(CUTS):
            watch["cuts"][cut] = watch["left_weights"][cut] = 0.0
            for output in range(n_outputs):
                trees.left_sums[tree, leaf, index, output, cut] = 0.0


@helper
def _draw_output(trees: Trees, tree: int, leaf: int, generator: Generator) -> int:
    """A class, as often as the leaf sees it."""
    draw = uniform(generator)
    for output in range(trees.means.shape[2] - 1, 0, -1):
        draw -= trees.means[tree, leaf, output]
        if draw < 0:
            return output
    return 0


@helper
def count(
    settings: Settings, trees: Trees, tree: int, leaf: int, row: Row, label: float, weight: float
) -> bool:
    """Add a row to the search, and say whether a verdict is due."""
    record = trees.leaves[tree, leaf]
    n_rows = record["n_rows"]
    record["n_rows"] += 1
    if n_rows < CUTS:
        for index in range(trees.watches.shape[2]):
            watch = trees.watches[tree, leaf, index]
            value = row.columns[watch["column"]]
            # Only a missing value lies right of infinity, so that cut asks whether there is a value.
            watch["cuts"][n_rows] = np.inf if math.isnan(value) else value
        # Sums of single precision would lose labels that differ little for their size.
        record["origin"] = trees.means[tree, leaf, 0] if settings.task == REGRESSION else 0.0
        return False

    output, amount = (int(label), 1.0) if settings.task == MULTICLASS else (0, label - record["origin"])
    record["weight"] += weight
    record["squares"] += weight * amount * amount
    trees.sums[tree, leaf, output] += weight * amount
    single_weight, single_sum, zero = np.float32(weight), np.float32(weight * amount), np.float32(0)
    for index in range(trees.watches.shape[2]):
        watch = trees.watches[tree, leaf, index]
        value = row.columns[watch["column"]]
        watch["saw_missing"] |= math.isnan(value)
        # A cut takes the value if it lies from the value up to here: one test for both kinds of column.
        reach = value if holds_codes(settings, watch["column"]) else np.inf
        for cut in range(CUTS):
            goes_left = (value <= watch["cuts"][cut]) & (watch["cuts"][cut] <= reach)
            watch["left_weights"][cut] += single_weight if goes_left else zero
            trees.left_sums[tree, leaf, index, output, cut] += single_sum if goes_left else zero
    return bool((n_rows + 1 - CUTS) % settings.grace_period == 0)


@subroutine
def judge(settings: Settings, trees: Trees, tree: int, leaf: int) -> Verdict:
    """Split if the best cut beats chance, and either beats all other fields or is tied with them for good."""
    record = trees.leaves[tree, leaf]
    n_rows = record["n_rows"] - CUTS
    error = record["squares"]
    for output in range(trees.sums.shape[2]):
        error -= trees.sums[tree, leaf, output] ** 2 / record["weight"]
    if error <= 1e-9 * record["squares"]:
        return Verdict(START_OVER, 0, 0)

    best = runner_up = 0.0
    best_watch = best_cut = 0
    best_field = -1
    for watch in range(trees.watches.shape[2]):
        field = field_of(settings, trees.watches[tree, leaf, watch]["column"])
        for cut in range(CUTS):
            gain = _gain(trees, tree, leaf, watch, cut)
            if gain > best:
                if field != best_field:
                    runner_up = best
                best, best_watch, best_cut, best_field = gain, watch, cut, field
            elif field != best_field:
                runner_up = max(runner_up, gain)

    # On noise the left side is about chi-squared, whose tail beyond 2 ln(1 / p) is under p.
    # The watched columns share `delta`, or a wide stream would split on its luckiest one.
    beats_chance = n_rows * best / error > 2 * math.log(max(trees.watches.shape[2], 1) / settings.delta)
    bound = math.sqrt(math.log(1 / settings.delta) / (2 * n_rows))
    if beats_chance and (runner_up < (1 - bound) * best or bound < settings.tau):
        return Verdict(SPLIT, best_watch, best_cut)
    if n_rows >= LONGEST_SEARCH or (
        not beats_chance and n_rows >= record["patience"] * settings.grace_period
    ):
        record["patience"] = min(2 * record["patience"], MOST_PATIENCE)
        return Verdict(START_OVER, 0, 0)
    return Verdict(WAIT, 0, 0)


@helper
def _gain(trees: Trees, tree: int, leaf: int, watch: int, cut: int) -> float:
    weight = trees.leaves[tree, leaf]["weight"]
    left = float(trees.watches[tree, leaf, watch]["left_weights"][cut])
    if min(left, weight - left) < LIGHTEST_SIDE:
        return 0.0
    excess = 0.0
    for output in range(trees.sums.shape[2]):
        expected = trees.sums[tree, leaf, output] * (left / weight)
        excess += (trees.left_sums[tree, leaf, watch, output, cut] - expected) ** 2
    return float(excess * weight / (left * (weight - left)))


@subroutine
def split(
    settings: Settings, trees: Trees, tree: int, leaf: int, verdict: Verdict, generator: Generator
) -> None:
    """Turn the leaf into a branch with two leaves. The tree must have room."""
    branch = trees.branches[tree, add_branch(trees, tree, leaf)]
    watch = trees.watches[tree, leaf, verdict.watch]
    weight = trees.leaves[tree, leaf]["weight"]
    left_weight = float(watch["left_weights"][verdict.cut])
    branch["column"] = watch["column"]
    branch["cut"] = watch["cuts"][verdict.cut]
    branch["by_code"] = holds_codes(settings, watch["column"])
    branch["usual_side"] = LEFT if 2 * left_weight > weight else RIGHT
    branch["missing_side"] = RIGHT if watch["saw_missing"] else branch["usual_side"]

    for side in range(2):
        child = ~branch["children"][side]
        record = trees.leaves[tree, child]
        share = left_weight if side == LEFT else weight - left_weight
        for output in range(trees.sums.shape[2]):
            total = float(trees.left_sums[tree, child, verdict.watch, output, verdict.cut])
            if side == RIGHT:
                total = trees.sums[tree, child, output] - total
            pull = record["origin"] + total / share - trees.means[tree, child, output]
            trees.means[tree, child, output] += pull * share / (share + PARENT_WEIGHT)
        record["support"] = min(share + PARENT_WEIGHT, CHILD_SUPPORT)
        record["patience"] = FIRST_PATIENCE
        record["visit_gap"] *= weight / share
        start_search(settings, trees, tree, child, generator)
        if settings.is_forest and trees.watches.shape[2] >= WIDE:
            # Among hundreds of columns, a fresh draw would usually miss the one that has just proved useful.
            trees.watches[tree, child, 0]["column"] = branch["column"]
