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
    "portfolio": Entry(
        "The default: several learners and naive guesses, with label history as inputs",
        "tailrace.learners.portfolio.PortfolioClassifier",
        "tailrace.learners.portfolio.PortfolioRegressor",
    ),
    "linear": Entry(
        "Logistic, softmax or linear regression that scales its own inputs",
        "tailrace.learners.linear.LinearClassifier",
        "tailrace.learners.linear.LinearRegressor",
    ),
    "naive_bayes": Entry(
        "Naive Bayes over numbers and categories",
        "tailrace.learners.naive_bayes.NaiveBayesClassifier",
        None,
    ),
    "hoeffding_tree": Entry(
        "One decision tree that grows as evidence gathers, with linear models in its leaves",
        "tailrace.learners.trees.HoeffdingTreeClassifier",
        "tailrace.learners.trees.HoeffdingTreeRegressor",
    ),
    "forest": Entry(
        "An adaptive random forest, whose trees are replaced when they drift",
        "tailrace.learners.trees.ForestClassifier",
        "tailrace.learners.trees.ForestRegressor",
    ),
    "knn": Entry(
        "Nearest neighbours among the latest rows",
        "tailrace.learners.knn.KNNClassifier",
        "tailrace.learners.knn.KNNRegressor",
    ),
    "mlp": Entry(
        "A small neural network that replays recent rows",
        "tailrace.learners.mlp.MLPClassifier",
        "tailrace.learners.mlp.MLPRegressor",
    ),
    "boosted_trees": Entry(
        "Boosted trees, refitted in turn to the latest rows",
        "tailrace.learners.boosting.BoostedTreesClassifier",
        "tailrace.learners.boosting.BoostedTreesRegressor",
    ),
    "mean": Entry(
        "The mean label, or each class's share",
        "tailrace.learners.naive.MeanClassifier",
        "tailrace.learners.naive.MeanRegressor",
    ),
    "category_last": Entry(
        "Repeats the latest label of the row's category",
        "tailrace.learners.naive.CategoryLastClassifier",
        "tailrace.learners.naive.CategoryLastRegressor",
    ),
    "last_label": Entry(
        "Repeats the latest label",
        "tailrace.learners.naive.LastLabelClassifier",
        "tailrace.learners.naive.LastLabelRegressor",
    ),
}

ENSEMBLES: dict[str, str] = {
    "weighted": "tailrace.learners.ensembles.Weighted",
    "stacking": "tailrace.learners.ensembles.Stacking",
}


def default_ensemble(task: str, has_portfolio: bool) -> str:
    """Name the ensemble of a topology that names none."""
    return "stacking" if has_portfolio and task != "regression" else "weighted"
