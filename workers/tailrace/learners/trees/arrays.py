"""Everything that a forest knows, as plain arrays. A single tree is a forest of one.

One set of kernels serves all tasks, because a label is a vector of *outputs*: one number for
regression, one 0 or 1 for a binary task, and one 0 or 1 for each class otherwise.

Each tree keeps its leaves, and its branches, packed at the front of its arrays. A *link* names
either: a branch by its index, a leaf by `~index`.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.compiled import Floats, Singles
from tailrace.learners.trees.chance import Generator

Record = Any
"""One element of a structured array. In compiled code it is a reference, not a copy."""
Records = NDArray[np.void]

REGRESSION, BINARY, MULTICLASS = range(3)
LEFT, RIGHT = 0, 1
NO_PARENT = -1

CUTS = 8
"""How many thresholds a leaf tries on each column that it watches."""
LEVELS, BUCKETS = 24, 5
"""The shape of an ADWIN window: 5 * 2**24 values at most."""


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


BRANCH = record_type(
    cut="f8",
    column="i8",
    parent="i8",
    children=("i8", 2),  # links
    usual_side="i1",  # where most rows went
    missing_side="i1",
    by_code="?",  # left means equal to the cut, not at most the cut
)
LEAF = record_type(
    parent="i8",
    n_rows="i4",  # since the search for a split began
    patience="i4",  # how many grace periods the search gets to beat chance
    weight="f8",  # of the rows that the search has counted
    squares="f8",  # their weighted sum of squared outputs
    origin="f8",  # subtracted from a regression label before it is counted
    support="f8",  # the weight behind the leaf's models
    mean_loss="f8",
    linear_loss="f8",
    last_visit="i8",  # on the tree's clock
    visit_gap="f8",  # the usual time between visits
)
WATCH = record_type(
    cuts=("f8", CUTS),
    left_weights=("f4", CUTS),
    column="i8",
    saw_missing="?",
)
TREE = record_type(
    root="i8",  # a link
    n_leaves="i8",  # 0 for a tree that is not in use
    clock="i8",  # how many labels it has learned
    loss="f8",  # its recent squared error, from 0 to 1
)
SEAT = record_type(
    live="i8",  # seat n owns trees 2n and 2n + 1: one votes, and the other may grow in the background
    has_background="?",
    has_drifted="?",
)
WINDOW = record_type(
    width="i8",
    total="f8",
    squares="f8",
    filled=("i4", LEVELS),
    buckets=("f8", (LEVELS, BUCKETS)),
)
SCALE = record_type(count="i8", mean="f8", variance="f8", inverse_deviation="f8", low="f8", high="f8")
COUNTS = record_type(
    labels="i8", splits="i8", evictions="i8", warnings="i8", drifts="i8", codes_past_cap="i8"
)


class Settings(NamedTuple):
    task: int
    n_numbers: int
    n_categories: int
    grace_period: int
    delta: float
    tau: float
    max_depth: int
    is_forest: bool = False
    """Whether rows are resampled, and trees are watched for drift."""
    warning_delta: float = 0.0
    drift_delta: float = 0.0


class Trees(NamedTuple):
    heads: Annotated[Records, TREE]
    """[tree]"""
    branches: Annotated[Records, BRANCH]
    """[tree, branch]"""
    leaves: Annotated[Records, LEAF]
    """[tree, leaf]"""
    means: Floats
    """[tree, leaf, output]: the fading mean of the leaf's labels."""
    slopes: Floats
    """[tree, leaf, output, input]: the leaf's linear model."""
    watches: Annotated[Records, WATCH]
    """[tree, leaf, watch]: the columns on which the leaf might split."""
    sums: Floats
    """[tree, leaf, output]: over the rows that the search has counted."""
    left_sums: Singles
    """[tree, leaf, watch, output, cut]: over those of them that the cut would send left."""


LEAF_ARRAYS = ("leaves", "means", "slopes", "watches", "sums", "left_sums")


class Summary(NamedTuple):
    """What all the trees share about the stream."""

    scales: Annotated[Records, SCALE]
    """[number], and a last one for the label."""
    label_range: Floats
    """The least and the greatest label that was believed."""
    label_means: Floats
    """[output]"""
    code_counts: NDArray[np.int32]
    """[category, code]: for the first codes, as many as the cap on memory allows."""
    code_effects: Floats
    """[category, code, output]: how far the code's labels lie from `label_means`."""


class Forest(NamedTuple):
    seats: Annotated[Records, SEAT]
    """[seat]"""
    windows: Annotated[Records, WINDOW]
    """[seat, 2]: for a warning, and for a drift."""
    counts: Annotated[Records, COUNTS]
    """[1]"""
    generator: Generator


class Row(NamedTuple):
    """Scratch space for the step in hand. Nothing in it outlives the step."""

    columns: Floats
    """What a branch can test: the numbers, each category's code, then its effect on each output."""
    inputs: Floats
    """[output, input]: 1, the scaled numbers, then each category's scaled effect on that output."""
    energy: Floats
    """[1]: the squared length of the inputs."""
    target: Floats
    """[output]: the label."""
    linear: Floats
    """[output]: the answer of a leaf's linear model."""
    answer: Floats
    """[output]: the answer of a leaf."""
