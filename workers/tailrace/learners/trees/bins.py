"""How the leaves of FIMT-DD and SOKNL find the split that most reduces the labels' standard deviation.

For each column that it watches, a leaf sums its labels in sorted bins that do not overlap. A value that falls
in none gets its own, and if that is one too many, the two lightest neighbours merge. So a cut between two
bins is judged on exact sums.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from tailrace.compiled import Floats, helper, subroutine
from tailrace.learners.trees.arrays import LEFT, RIGHT, Record, Records, record_type

LOW, HIGH, WEIGHT, TOTAL, SQUARES = range(5)

SEARCH = record_type(
    weight="f8",
    total="f8",
    squares="f8",
    origin="f8",  # subtracted from each label, or the squares of large ones would hide their spread
    judged_at="f8",  # the weight at the last attempt to split
)
WATCH = record_type(column="i8", n_bins="i8")


class Rule(NamedTuple):
    n_numbers: int
    n_categories: int
    grace_period: int
    delta: float
    tau: float


class Searches(NamedTuple):
    searches: Annotated[Records, SEARCH]
    """[leaf]"""
    watches: Annotated[Records, WATCH]
    """[leaf, watch]"""
    bins: Floats
    """[leaf, watch, bin, LOW to SQUARES]. The last bin is room to insert before merging."""


class Split(NamedTuple):
    column: int
    """-1 for no split."""
    cut: float
    left_weight: float
    left_mean: float
    right_weight: float
    right_mean: float


def new_searches(n_leaves: int, n_watches: int, n_bins: int) -> Searches:
    shape = (n_leaves, n_watches)
    return Searches(np.zeros(n_leaves, SEARCH), np.zeros(shape, WATCH), np.zeros((*shape, n_bins + 1, 5)))


def affordable_leaves(max_size: float, n_watches: int, n_bins: int, n_inputs: int) -> int:
    """How many leaves fit in `max_size` mebibytes, if each also keeps a number for each input."""
    return int(max_size * 2**20) // (sum(a.nbytes for a in new_searches(1, n_watches, n_bins)) + 8 * n_inputs)


@helper
def start_search(leaves: Searches, leaf: int) -> None:
    search = leaves.searches[leaf]
    search["weight"] = search["total"] = search["squares"] = search["judged_at"] = 0.0
    for index in range(leaves.watches.shape[1]):
        leaves.watches[leaf, index]["n_bins"] = 0


@helper
def _holds_codes(rule: Rule, column: int) -> bool:
    return rule.n_numbers <= column < rule.n_numbers + rule.n_categories


@helper
def _merge_lightest(bins: Floats) -> None:
    first, least = 0, math.inf
    for place in range(len(bins) - 1):
        weight = bins[place, WEIGHT] + bins[place + 1, WEIGHT]
        if weight < least:
            first, least = place, weight
    bins[first, HIGH] = bins[first + 1, HIGH]
    for part in range(WEIGHT, 5):
        bins[first, part] += bins[first + 1, part]
    for place in range(first + 1, len(bins) - 1):
        for part in range(5):
            bins[place, part] = bins[place + 1, part]


@subroutine
def count(rule: Rule, leaves: Searches, leaf: int, columns: Floats, label: float, weight: float) -> bool:
    """Add a row to the leaf's search, and say whether an attempt to split is due."""
    search, room = leaves.searches[leaf], leaves.bins.shape[2] - 1
    if search["weight"] == 0:
        search["origin"] = label
    amount = label - search["origin"]
    search["weight"] += weight
    search["total"] += weight * amount
    search["squares"] += weight * amount * amount
    for index in range(leaves.watches.shape[1]):
        watch, bins = leaves.watches[leaf, index], leaves.bins[leaf, index]
        value, n_bins = columns[watch["column"]], watch["n_bins"]
        if math.isnan(value):
            continue
        place = 0
        for other in range(n_bins):
            place += bins[other, HIGH] < value
        if place == n_bins or value < bins[place, LOW]:
            if n_bins == room and _holds_codes(rule, watch["column"]):
                continue  # Codes have no neighbours. The category's effect still tells the later ones apart.
            for other in range(n_bins, place, -1):
                for part in range(5):
                    bins[other, part] = bins[other - 1, part]
            bins[place, LOW] = bins[place, HIGH] = value
            bins[place, WEIGHT] = bins[place, TOTAL] = bins[place, SQUARES] = 0.0
            n_bins += 1
        bins[place, WEIGHT] += weight
        bins[place, TOTAL] += weight * amount
        bins[place, SQUARES] += weight * amount * amount
        if n_bins > room:
            _merge_lightest(bins)
        watch["n_bins"] = min(n_bins, room)
    return bool(search["weight"] - search["judged_at"] >= rule.grace_period)


@helper
def _spread(weight: float, total: float, squares: float) -> float:
    """The standard deviation times the weight."""
    return math.sqrt(max(weight * squares - total * total, 0.0))


@subroutine
def judge(rule: Rule, leaves: Searches, leaf: int) -> Split:
    """Split if the best field is surely better than the second, or if they are as good as tied."""
    search = leaves.searches[leaf]
    search["judged_at"] = search["weight"]
    origin, found = search["origin"], Split(-1, 0.0, 0.0, 0.0, 0.0, 0.0)
    best = second = 1e-6 * _spread(search["weight"], search["total"], search["squares"])  # Less is rounding.
    best_field = -1
    for index in range(leaves.watches.shape[1]):
        column, n_bins = leaves.watches[leaf, index]["column"], leaves.watches[leaf, index]["n_bins"]
        bins, by_code = leaves.bins[leaf, index], _holds_codes(rule, column)
        field = column - rule.n_categories if column >= rule.n_numbers + rule.n_categories else column
        weight, total, squares = search["weight"], search["total"], search["squares"]
        if not by_code:  # Rows that lack the value do not count.
            weight = total = squares = 0.0
            for place in range(n_bins):
                weight += bins[place, WEIGHT]
                total += bins[place, TOTAL]
                squares += bins[place, SQUARES]
        whole, n_left, left, left_squares = _spread(weight, total, squares), 0.0, 0.0, 0.0
        for place in range(n_bins):
            if by_code:
                n_left = left = left_squares = 0.0
            n_left += bins[place, WEIGHT]
            left += bins[place, TOTAL]
            left_squares += bins[place, SQUARES]
            n_right, right = weight - n_left, total - left
            if n_right <= 0 or whole == 0:
                break
            gain = (
                whole - _spread(n_left, left, left_squares) - _spread(n_right, right, squares - left_squares)
            )
            if field != best_field:
                second = max(second, min(gain, best))
            if gain > best:
                cut = bins[place, HIGH]
                if not by_code:
                    middle = (cut + bins[place + 1, LOW]) / 2
                    cut = middle if middle < bins[place + 1, LOW] else cut  # Rounding may reach the next bin.
                best, best_field = gain, field
                found = Split(column, cut, n_left, origin + left / n_left, n_right, origin + right / n_right)
    bound = math.sqrt(math.log(1 / rule.delta) / (2 * search["weight"]))
    return found if second < (1 - bound) * best or bound < rule.tau else Split(-1, 0.0, 0.0, 0.0, 0.0, 0.0)


@helper
def adopt(rule: Rule, branch: Record, split: Split) -> None:
    branch["column"], branch["cut"] = split.column, split.cut
    branch["by_code"] = _holds_codes(rule, split.column)
    branch["missing_side"] = LEFT if split.left_weight > split.right_weight else RIGHT
