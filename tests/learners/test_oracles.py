"""Each learner against an independent implementation, or an answer that is known."""

import numpy as np
import pytest
from river import datasets, evaluate, linear_model, metrics, preprocessing
from sklearn.datasets import make_friedman1, make_moons
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from tailrace.learners import LinearClassifier, LinearRegressor
from tailrace.learners.knn import Neighbours
from tailrace.learners.newton import Newton
from tailrace.learners.scaling import Scaler
from tailrace.learners.steps import Steps
from tests.learners.playing import Stream, errors, make_stream, play_model, steps_of


def numbers_only(task, numbers, labels) -> Stream:
    return Stream(task, numbers, np.zeros((len(labels), 0), np.int32), labels.astype(float))


def train_then_test(name, stream, n_train, **settings):
    """Return the answers to the later rows, whose labels never come."""
    rows, labels = steps_of(stream)
    kept = (rows < n_train) | np.isnan(labels)
    return play_model(name, stream, settings, steps=(rows[kept], labels[kept]))[n_train:, 0]


def unscaled_steps(stream, n_train) -> Steps:
    labels = np.where(np.arange(len(stream.labels)) < n_train, stream.labels, np.nan)
    return Steps(labels, stream.numbers, stream.numbers.astype(np.float32), stream.categories)


def test_scaling_is_rivers():
    values = np.random.default_rng(0).uniform([0, 1e9], [1, 1e9 + 5], (400, 2))
    river, expected = preprocessing.StandardScaler(), []
    for row in values:
        river.learn_one(dict(enumerate(row)))
        expected.append(list(river.transform_one(dict(enumerate(row))).values()))
    np.testing.assert_allclose(Scaler(2).play(np.zeros(400), values), expected, atol=1e-5)


@pytest.mark.parametrize("change", ["first value wild", "later value wild", "grows", "shrinks"])
def test_scaling_recovers(change):
    values = np.random.default_rng(0).normal(size=(4000, 1))
    where, factor = {
        "first value wild": (0, 1e17),
        "later value wild": (2000, 1e17),
        "grows": (slice(1000, None), 1e9),
        "shrinks": (slice(1000, None), 1e-9),
    }[change]
    values[where] *= factor
    assert 0.7 < Scaler(1).play(np.zeros(4000), values)[3000:].std() < 1.6


def test_gaussian_naive_bayes_is_scikit_learns():
    stream = make_stream("multiclass", n_rows=3300, n_categories=0, missing=0)
    expected = (
        GaussianNB().fit(stream.numbers[:3000], stream.labels[:3000]).predict_proba(stream.numbers[3000:])
    )
    # Ours adds one row's worth of the pooled variance to each class.
    np.testing.assert_allclose(train_then_test("naive_bayes", stream, 3000), expected, atol=0.02)


def test_categorical_naive_bayes_is_scikit_learns():
    stream = make_stream("multiclass", n_rows=400, n_numbers=0, n_categories=3, missing=0)
    oracle = CategoricalNB().fit(stream.categories[:300], stream.labels[:300])
    expected = oracle.predict_proba(stream.categories[300:])
    np.testing.assert_allclose(train_then_test("naive_bayes", stream, 300), expected, atol=1e-6)


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_neighbours_are_scikit_learns_in_each_span(task):
    stream = make_stream(task, n_rows=480, n_categories=0, missing=0)
    model = Neighbours(stream.layout, n_neighbors=5, spans=(100, 200), power=0)
    answers = model.play_spans(unscaled_steps(stream, 430))[:, 430:, -1]
    for span, found in zip((100, 200), answers, strict=True):
        oracle = (KNeighborsClassifier if task == "binary" else KNeighborsRegressor)(5, p=1)
        oracle.fit(stream.numbers[430 - span : 430], stream.labels[430 - span : 430])
        later = stream.numbers[430:]
        np.testing.assert_allclose(
            found, oracle.predict_proba(later)[:, 1] if task == "binary" else oracle.predict(later)
        )


@pytest.mark.parametrize("n_numbers", [5, 150])
def test_newton_steps_reach_the_least_squares_fit(n_numbers):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(6100, n_numbers))
    numbers[:, 1] = numbers[:, 0] + 0.1 * numbers[:, 1]
    labels = 3 + numbers @ rng.normal(size=n_numbers) + rng.normal(size=6100)
    stream = numbers_only("regression", numbers, labels)
    found = Newton(stream.layout, memory=3000).play(unscaled_steps(stream, 6000))[6000:, 0]
    expected = Ridge().fit(numbers[:6000], labels[:6000]).predict(numbers[6000:])
    assert np.abs(found - expected).mean() < 0.02 * labels.std()


def test_newton_steps_reach_logistic_regression():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(5100, 4))
    labels = numbers @ [1, -2, 0, 0.5] + rng.logistic(size=5100) > 1
    stream = numbers_only("binary", numbers, labels)
    found = Newton(stream.layout, memory=100_000).play(unscaled_steps(stream, 5000))[5000:]
    expected = LogisticRegression().fit(numbers[:5000], labels[:5000]).predict_proba(numbers[5000:])
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_linear_is_as_accurate_as_rivers_scaled_linear_models():
    def score(dataset, model, metric):
        return evaluate.progressive_val_score(dataset, model, metric).get()

    logistic = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    rivers = score(datasets.Phishing(), logistic, metrics.LogLoss())
    assert score(datasets.Phishing(), LinearClassifier(), metrics.LogLoss()) < rivers

    linear = preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1)
    rivers = score(datasets.TrumpApproval(), linear, metrics.MAE())
    assert score(datasets.TrumpApproval(), LinearRegressor(), metrics.MAE()) < rivers


@pytest.mark.parametrize("name", ["mlp", "boosted_trees", "knn"])
def test_curved_boundaries_are_learned(name):
    # A straight line gets 0.87 of these right, and an RBF machine 0.97.
    stream = numbers_only("binary", *make_moons(4000, noise=0.2, random_state=0))
    assert (train_then_test(name, stream, 3500).argmax(axis=1) == stream.labels[3500:]).mean() > 0.95


@pytest.mark.parametrize("name", ["mlp", "boosted_trees"])
def test_friedman_is_fitted_nearly_as_well_as_by_batch_boosting(name):
    numbers, labels = make_friedman1(4000, noise=1, random_state=0)
    oracle = HistGradientBoostingRegressor(max_iter=50, random_state=0).fit(numbers[:3000], labels[:3000])
    found = train_then_test(name, numbers_only("regression", numbers, labels), 3000)[:, 0]
    assert (
        np.abs(found - labels[3000:]).mean()
        < 1.3 * np.abs(oracle.predict(numbers[3000:]) - labels[3000:]).mean()
    )


@pytest.mark.parametrize("name", ["linear", "mlp", "boosted_trees", "knn", "naive_bayes"])
def test_categories_alone_are_learned(name):
    stream = make_stream("binary", n_numbers=0, missing=0)
    stream = stream.with_labels(stream.categories[:, 1] == 2)
    assert errors(stream, play_model(name, stream))[500:].mean() < 0.01


@pytest.mark.parametrize(
    ("name", "settings"),
    [("linear", {}), ("mlp", {}), ("boosted_trees", {}), ("knn", {}), ("naive_bayes", {"memory": 1000})],
)
def test_a_reversed_concept_is_learned_anew(name, settings):
    stream = make_stream("binary", n_rows=9000, missing=0)
    stream.labels[3000:] = 1 - stream.labels[3000:]
    assert errors(stream, play_model(name, stream, settings))[8000:].mean() < 0.1


def test_boosted_trees_tell_missing_from_small():
    stream = make_stream("binary", missing=0.3)
    stream = stream.with_labels(np.isnan(stream.numbers[:, 2]))
    assert errors(stream, play_model("boosted_trees", stream))[500:].mean() < 0.01


def test_naive_learners_repeat_and_average():
    stream = make_stream("regression", n_rows=200)
    labels = stream.labels
    np.testing.assert_array_equal(play_model("last_label", stream, delay=3)[3:, 0, 0], labels[:-3])
    np.testing.assert_allclose(
        play_model("mean", stream)[1:, 0, 0], np.cumsum(labels)[:-1] / np.arange(1, 200)
    )


def test_category_last_finds_the_field_that_matters():
    stream = make_stream("regression", n_rows=300, missing=0)
    stream = stream.with_labels(10.0 * stream.categories[:, 1])
    assert not errors(stream, play_model("category_last", stream))[50:].any()
