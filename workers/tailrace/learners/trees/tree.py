"""One Hoeffding tree (Domingos and Hulten, 2000): how it starts, learns a row, and grows within its caps."""

from tailrace.compiled import helper, subroutine
from tailrace.learners.trees.arrays import MULTICLASS, NO_PARENT, Forest, Row, Settings, Trees
from tailrace.learners.trees.leaves import answer, fit
from tailrace.learners.trees.splits import FIRST_PATIENCE, SPLIT, WAIT, count, judge, split, start_search
from tailrace.learners.trees.structure import (
    depth_of,
    evict,
    find_leaf,
    least_useful,
    note_visit,
    stalest_beside,
)

LOSS_MEMORY = 200


@subroutine
def plant(settings: Settings, forest: Forest, trees: Trees, tree: int) -> None:
    """Start over as one leaf that knows nothing."""
    head, root = trees.heads[tree], trees.leaves[tree, 0]
    head["root"] = ~0
    head["n_leaves"] = 1
    head["clock"] = root["last_visit"] = 0
    head["loss"] = root["visit_gap"] = 1.0
    root["parent"] = NO_PARENT
    root["patience"] = FIRST_PATIENCE
    root["support"] = root["mean_loss"] = root["linear_loss"] = root["origin"] = 0.0
    _, _, n_outputs, n_inputs = trees.slopes.shape
    for output in range(n_outputs):
        trees.means[tree, 0, output] = 0.0
        for i in range(n_inputs):
            trees.slopes[tree, 0, output, i] = 0.0
    start_search(settings, trees, tree, ~head["root"], forest.generator)


@helper
def learn(
    settings: Settings,
    forest: Forest,
    trees: Trees,
    tree: int,
    row: Row,
    label: float,
    weight: float,
    pace: float,
    error_scale: float,
) -> float:
    """Learn the row, and return the error that the tree made on it: from 0 to 1, as ADWIN needs."""
    head = trees.heads[tree]
    if head["n_leaves"] == 0:
        plant(settings, forest, trees, tree)
    leaf = find_leaf(trees, tree, row.columns)
    answer(settings, trees, tree, leaf, row)
    miss = 1 - row.answer[int(label)] if settings.task == MULTICLASS else label - row.answer[0]
    error = min(abs(miss) * error_scale, 1.0)
    head["clock"] += 1
    head["loss"] += (error * error - head["loss"]) / min(head["clock"] + 1, LOSS_MEMORY)

    note_visit(trees, tree, leaf)
    fit(settings, trees, tree, leaf, row, weight, pace)
    if count(settings, trees, tree, leaf, row, label, weight):
        _grow(settings, forest, trees, tree, leaf)
    return float(error)


@subroutine
def _grow(settings: Settings, forest: Forest, trees: Trees, tree: int, leaf: int) -> None:
    """Act on the leaf's search. A tree at one of its caps gives up another leaf to make the split."""
    verdict = judge(settings, trees, tree, leaf)
    if verdict.action == WAIT:
        return
    counts, head = forest.counts[0], trees.heads[tree]
    if verdict.action == SPLIT:
        victim = -1
        if depth_of(trees, tree, leaf) >= settings.max_depth:
            victim = stalest_beside(trees, tree, leaf)
        elif head["n_leaves"] == trees.leaves.shape[1]:
            victim = least_useful(trees, tree, leaf, forest.generator)
        if victim >= 0:
            evict(trees, tree, victim)
            counts["evictions"] += 1
            if leaf == head["n_leaves"]:
                leaf = victim
        # Evicting from a larger subtree beside the path leaves the path as long as it was.
        if depth_of(trees, tree, leaf) < settings.max_depth:
            split(settings, trees, tree, leaf, verdict, forest.generator)
            counts["splits"] += 1
            return
    start_search(settings, trees, tree, leaf, forest.generator)
