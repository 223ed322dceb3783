"""One Hoeffding tree (Domingos and Hulten, 2000): how it starts, learns a row, and grows within its caps."""

from tailrace.learners.trees import leaves, splits, structure
from tailrace.learners.trees.arrays import MULTICLASS, NO_PARENT, Forest, Row, Settings, Trees
from tailrace.learners.trees.jit import helper, inlined

LOSS_MEMORY = 200


@helper
def plant(settings: Settings, forest: Forest, trees: Trees, tree: int) -> None:
    """Start over as one leaf that knows nothing."""
    head, root = trees.heads[tree], trees.leaves[tree, 0]
    head["root"] = ~0
    head["n_leaves"] = 1
    head["clock"] = root["last_visit"] = 0
    head["loss"] = root["visit_gap"] = 1.0
    root["parent"] = NO_PARENT
    root["patience"] = splits.FIRST_PATIENCE
    root["support"] = root["mean_loss"] = root["linear_loss"] = root["origin"] = 0.0
    _, _, n_outputs, n_inputs = trees.slopes.shape
    for output in range(n_outputs):
        trees.means[tree, 0, output] = 0.0
        for i in range(n_inputs):
            trees.slopes[tree, 0, output, i] = 0.0
    splits.start_search(settings, trees, tree, ~head["root"], forest.generator)


@inlined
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
    leaf = structure.find_leaf(trees, tree, row.columns)
    leaves.answer(settings, trees, tree, leaf, row)
    miss = 1 - row.answer[int(label)] if settings.task == MULTICLASS else label - row.answer[0]
    error = min(abs(miss) * error_scale, 1.0)
    head["clock"] += 1
    head["loss"] += (error * error - head["loss"]) / min(head["clock"] + 1, LOSS_MEMORY)

    structure.note_visit(trees, tree, leaf)
    leaves.fit(settings, trees, tree, leaf, row, weight, pace)
    if splits.count(settings, trees, tree, leaf, row, label, weight):
        _grow(settings, forest, trees, tree, leaf)
    return float(error)


@helper
def _grow(settings: Settings, forest: Forest, trees: Trees, tree: int, leaf: int) -> None:
    """Act on the leaf's search. A tree at one of its caps gives up another leaf to make the split."""
    verdict = splits.judge(settings, trees, tree, leaf)
    if verdict.action == splits.WAIT:
        return
    counts, head = forest.counts[0], trees.heads[tree]
    if verdict.action == splits.SPLIT:
        victim = -1
        if structure.depth_of(trees, tree, leaf) >= settings.max_depth:
            victim = structure.stalest_beside(trees, tree, leaf)
        elif head["n_leaves"] == trees.leaves.shape[1]:
            victim = structure.least_useful(trees, tree, leaf, forest.generator)
        if victim >= 0:
            structure.evict(trees, tree, victim)
            counts["evictions"] += 1
            if leaf == head["n_leaves"]:
                leaf = victim
        # Evicting from a larger subtree beside the path leaves the path as long as it was.
        if structure.depth_of(trees, tree, leaf) < settings.max_depth:
            splits.split(settings, trees, tree, leaf, verdict, forest.generator)
            counts["splits"] += 1
            return
    splits.start_search(settings, trees, tree, leaf, forest.generator)
