"""Retrained models whose answers a test chooses, and estimators that misbehave."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from tailrace.models.examples import ExampleSet
from tailrace.models.retrained.batch_model import BatchModel
from tailrace.models.retrained.storage import to_bytes
from tests.streams import topology


def crossed(count, seed=0, drift_at=None, task="binary"):
    """A concept that trees can learn and a linear model cannot. Before `drift_at` it is linear."""
    rng = random.Random(seed)
    for i in range(count):
        a, b = rng.uniform(-1, 1), rng.uniform(-1, 1)
        signal = a + b if drift_at and i < drift_at else 4 * a * b
        signal += rng.gauss(0, 0.1)
        classes = {"binary": signal > 0, "multiclass": ["low", 7, "high"][(signal > -0.4) + (signal > 0.4)]}
        yield {"a": a, "b": b}, classes.get(task, 100 * signal)


class Chances(ClassifierMixin, BaseEstimator):
    def __init__(self, chance, ballast):
        self.chance = chance
        self.ballast = ballast

    def fit(self, x, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, x):
        chances = np.broadcast_to(self.chance(*x.T), len(x))
        return np.c_[1 - chances, chances]


def given(chance, cutoff_ms=-1, ballast=b""):
    """The bytes of a retrained model whose chance of true is `chance(a, b)`."""
    model = BatchModel(Chances(chance, ballast), topology(), label_means=False)
    model.fit(ExampleSet.of(topology(), [cutoff_ms], [cutoff_ms], {"a": [0], "b": [0]}, [True]))
    return to_bytes(model)


def priors_of(labels):
    """The bytes of a retrained model that answers each class's share of these labels."""
    defined, zeros = topology(task="multiclass"), [0] * len(labels)
    model = BatchModel(DummyClassifier(), defined, label_means=False)
    model.fit(ExampleSet.of(defined, [-1] * len(labels), zeros, {"a": zeros, "b": zeros}, list(labels)))
    return to_bytes(model)


def right(a, b):
    return np.where(a * b > 0, 0.9, 0.1)


def wrong(a, b):
    return 1 - right(a, b)


def unrelated(a, b):
    return 0.5 + 0.1 * np.sin(1000 * a)


def raises_sometimes(a, b):
    if (a > 0.98).any():
        raise ValueError("no")
    return right(a, b)


class Shuffled(DecisionTreeClassifier):
    def fit(self, x, y):
        return super().fit(x, np.random.default_rng(0).permutation(y))


class Raises(LogisticRegression):
    def fit(self, x, y):
        raise ValueError("it cannot learn")


class Tree(ClassifierMixin, BaseEstimator):
    """A tree that can be heavy. A file `fit.SIGKILL` in the folder kills it, and `hold` holds it up."""

    def __init__(self, folder="", megabytes=0):
        self.folder, self.megabytes = folder, megabytes

    def fit(self, x, y):
        Path(self.folder, "fitting").touch()
        while Path(self.folder, "hold").exists():
            time.sleep(0.1)
        with contextlib.suppress(FileNotFoundError):
            Path(self.folder, "fit.SIGKILL").unlink()
            signal.raise_signal(signal.SIGKILL)
        self.tree_ = DecisionTreeClassifier(min_samples_leaf=10, random_state=0).fit(x, y)
        self.classes_, self.ballast_ = self.tree_.classes_, os.urandom(self.megabytes * 2**20)
        return self

    def predict_proba(self, x):
        return self.tree_.predict_proba(x)

    def predict(self, x):
        return self.tree_.predict(x)
