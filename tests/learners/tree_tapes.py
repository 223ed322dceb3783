"""Plays arrays through a tree's model, for the tests of the trees."""

import numpy as np

from tailrace.learners.tape import Layout, Tape
from tailrace.learners.trees import (
    ForestClassifier,
    ForestRegressor,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
)

ESTIMATORS = {
    "tree": (HoeffdingTreeClassifier, HoeffdingTreeRegressor),
    "forest": (ForestClassifier, ForestRegressor),
}
KINDS = sorted(ESTIMATORS)
TASKS = ["binary", "multiclass", "regression"]
NO_NOTES = np.zeros((0, 0), np.float32)


class Stream:
    """Rows that are each predicted and then learned, as a River loop does."""

    def __init__(self, task, labels, numbers=None, categories=None):
        self.labels = np.asarray(labels, float)
        empty = np.zeros((len(self.labels), 0))
        self.numbers = np.ascontiguousarray(empty if numbers is None else numbers, float)
        self.categories = np.ascontiguousarray(empty if categories is None else categories, np.int32)
        self.layout = Layout(task, self.numbers.shape[1], self.categories.shape[1], 1000)
        self.width = int(self.labels.max()) + 1 if task == "multiclass" else self.layout.first_width

    def new_model(self, kind, width=None, seed=1, **settings):
        estimator = ESTIMATORS[kind][self.layout.task == "regression"]
        model = estimator(seed=seed, **settings).new_model(self.layout)
        model.widen(width or self.width)
        return model

    def play(self, model, start=0, stop=None):
        """Return the answers to these rows."""
        rows = np.arange(len(self.labels))[start:stop]
        labels = np.column_stack([np.full(len(rows), np.nan), self.labels[rows]]).ravel()
        votes = np.zeros((len(self.labels), 1, self.width))
        model.play(Tape(np.repeat(rows, 2), labels, self.numbers, self.categories), NO_NOTES, votes, 0)
        return votes[rows, 0]

    def error(self, answers, start, stop=None):
        """The share of wrong classes, or the mean absolute error, over these rows."""
        answers, labels = answers[start:stop], self.labels[start:stop]
        if self.layout.task == "regression":
            return np.abs(answers[:, 0] - labels).mean()
        return (answers.argmax(axis=1) != labels).mean()


def uniform_numbers(n_rows, n_fields, seed=0):
    return np.random.default_rng(seed).random((n_rows, n_fields))


def in_band(values):
    """A concept that no linear model can learn."""
    return (values > 0.3) & (values < 0.7)


def n_leaves(model):
    """Of each tree that votes."""
    return model._trees.heads["n_leaves"][model._forest.seats["live"]].tolist()


def n_bytes(model):
    """What is set aside for the nodes."""
    return sum(array.nbytes for array in model._trees)


def counts(model):
    return model._forest.counts[0]
