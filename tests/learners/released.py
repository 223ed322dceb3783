"""Estimators as users of a release pickled them, with what they went on to answer.

With the release's checkout in RELEASE, run this from the repository's root. `neural` needs PyTorch.

    PYTHONPATH=$RELEASE/workers:. python -P -m tests.learners.released VERSION {compiled,neural}
"""

import io
import lzma
import pickle
import pkgutil
import random
import sys
from inspect import signature
from pathlib import Path

import numpy as np
from river import base, naive_bayes, preprocessing
from sklearn import ensemble, linear_model, tree

from tailrace import learners
from tailrace.learners import ensembles, scikit
from tailrace.learners.registry import ENSEMBLES, MODELS

FOLDER = Path(__file__).with_name("pickles")
ROWS_BEFORE, ROWS_AFTER = 130, 50
SMALL = {
    "n_models": 2,
    "n_trees": 2,
    "n_hidden": 4,
    "n_tests": 4,
    "window": 64,
    "chunk_size": 50,
    "max_points": 20,
    "max_leaves": 8,
    "max_size": 0.1,
    "max_depth": 2,
    "grace_period": 30,
    "size": 3,
    "refit_every": 64,
    "buffer": 50,
    "max_clusters": 4,
    "max_micro_clusters": 10,
    "regroup_every": 40,
    "widths": [4],
    "network": {"use": "perceptron", "with": {"hidden": 4}},
}
"""Settings that keep the files small, and make each estimator refit or forget within the rows."""
SMALL_STRATEGIES = {
    "ewc": {"window": 20},
    "gdumb": {"epochs": 1},
    "rar": {"repeats": 2},
    "remind": {"warmup": 50, "codebook_size": 8, "features": 8},
    "surprisenet": {"network": None, "hidden": 4, "retrain_steps": 2, "repeats": 1},
}


def stored(group):
    """By name, for each release: a pickle, and the answers that followed."""
    return {
        f"{path.stem}.{name}": case
        for path in sorted(FOLDER.glob(f"*.{group}.xz"))
        for name, case in pickle.loads(lzma.decompress(path.read_bytes())).items()
    }


def exported(needs_extra):
    paths = {
        entry.path(task)
        for entry in MODELS.values()
        for task in entry.tasks
        if bool(entry.extra) == needs_extra
    }
    return [pkgutil.resolve_name(path) for path in sorted(paths) if path.startswith("tailrace.")]


def go_on(model, start=ROWS_BEFORE, stop=ROWS_BEFORE + ROWS_AFTER):
    """Predict and learn these rows, and return the answers."""
    last = [*model.steps.values()][-1] if hasattr(model, "steps") else model
    draw = random.Random(0).random
    answers = []
    for n in range(stop):
        a, b, city = round(4 * draw() - 2, 2), round(draw(), 2), int(3 * draw())
        if n < start:
            continue
        x = {"a": a, "b": b}
        if last is model and not type(model).__name__.startswith("Frozen"):
            x |= {"city": f"c{city}", "task": f"t{n // 70}"}
        signal = a + b + city / 2
        if isinstance(last, base.Classifier):
            chances = model.predict_proba_one(x)
            answers += [float(chances.get(label, 0)) for label in "abc"]
            model.learn_one(x, "abc"[(signal > 0) + (signal > 2)])
        elif isinstance(last, base.Regressor):
            answers.append(float(model.predict_one(x)))
            model.learn_one(x, signal)
        else:
            is_detector = isinstance(last, base.AnomalyDetector)
            answers.append(float(model.score_one(x) if is_detector else model.predict_one(x)))
            model.learn_one(x)
    return answers


def assert_goes_on(model, case):
    """The last digits may differ with the CPU."""
    np.testing.assert_allclose(go_on(model), case["answers"], rtol=1e-3, atol=1e-5)


def ours_named_in(data):
    """The globals of Tailrace that a pickle names."""
    names = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("tailrace.")}


def small(kind, **settings):
    known = signature(kind).parameters
    return kind(**{name: value for name, value in (SMALL | {"seed": 1}).items() if name in known} | settings)


def compiled():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    members = [learners.LinearClassifier(), naive_bayes.GaussianNB(), learners.MeanClassifier()]
    numeric = [learners.LinearRegressor(), learners.MeanRegressor(), learners.LastLabelRegressor()]
    models = [
        *map(small, exported(needs_extra=False)),
        scikit.PartialFitClassifier(linear_model.SGDClassifier("log_loss"), batch=16, max_values=3, seed=1),
        scikit.PartialFitRegressor(linear_model.SGDRegressor(), batch=16, max_values=3, seed=1),
        small(scikit.RefitClassifier, model=tree.DecisionTreeClassifier()),
        small(scikit.RefitRegressor, model=linear_model.Ridge()),
        small(scikit.RefitDetector, model=ensemble.IsolationForest(n_estimators=2)),
        scikit.FrozenClassifier(linear_model.LogisticRegression().fit(rows, list("abc") * 10)),
        scikit.FrozenRegressor(linear_model.Ridge().fit(rows, rows[:, 0])),
        ensembles.EnsembleClassifier([members[0], members[2]], "stacking"),
        ensembles.EnsembleRegressor(numeric, "stacking"),
    ]
    named = {type(model).__name__: model for model in models}
    for use in ENSEMBLES.keys() - {"majority"}:
        settings = {"every": 20, "window": 20} if use in ("holdout", "prequential") else {}
        named[use] = ensembles.EnsembleRegressor(numeric, use, settings)
    return named | {
        "pipeline": preprocessing.StandardScaler() | ensembles.EnsembleClassifier(members, "majority"),
        "nested": small(learners.ClusterFeaturesClassifier, learner=learners.SGDClassifier()),
    }


def neural():
    from tailrace.learners.neural.strategies import STRATEGIES

    named = {kind.__name__: small(kind) for kind in exported(needs_extra=True)}
    for name in STRATEGIES:
        settings = SMALL_STRATEGIES.get(name, {})
        named[name] = small(learners.ContinualClassifier, strategy=name, task_field="task", **settings)
    return named


def write(release, group):
    cases = {}
    for name, model in sorted({"compiled": compiled, "neural": neural}[group]().items()):
        go_on(model, 0, ROWS_BEFORE)
        cases[name] = {"pickle": pickle.dumps(model), "answers": go_on(model)}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{release}.{group}.xz").write_bytes(lzma.compress(pickle.dumps(cases)))


if __name__ == "__main__":
    write(*sys.argv[1:])
