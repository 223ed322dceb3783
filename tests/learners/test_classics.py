"""The support vector machines, ILVQ, Learn++ and the extreme learning machine: oracles and caps."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.datasets import make_blobs, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from tailrace.learners.elm import ExtremeMachine
from tailrace.learners.ilvq import PROTOTYPES, Prototypes
from tailrace.learners.steps import Steps
from tailrace.learners.svm import SupportVectors
from tailrace.learners.svm.kernels import ALPHA, BOUND
from tailrace.learners.tape import Layout
from tailrace.learners.trees.learn_pp import Chunks, _Inputs
from tailrace.learners.trees.pool import FORK
from tailrace.learners.trees.structure import descend
from tests.learners.playing import Stream, bare, errors, estimator, make_stream, play_model
from tests.learners.test_oracles import numbers_only, train_then_test, unscaled_steps

POINTS, SIDES = make_moons(2000, noise=0.2, random_state=0)
MOONS, N_TRAIN = numbers_only("binary", scale(POINTS), SIDES), 1500


def steps_for(numbers, labels) -> Steps:
    return unscaled_steps(numbers_only("any", np.array(numbers, float), np.array(labels)), len(labels))


def svm_scores(size, exact, cost=1.0):
    """Return the machine, and its scores for the later moons, from the probabilities that it gives."""
    model = SupportVectors(MOONS.layout, size, cost, None, 1e-3, exact)
    chances = model.play(unscaled_steps(MOONS, N_TRAIN))[N_TRAIN:, 1]
    return model, logit(chances) / (2 * model.memory.sharpness)


@pytest.mark.parametrize(("size", "cost"), [(500, 1.0), (60, 10.0)])
def test_isvm_is_scikit_learns_svc_on_its_window(size, cost):
    window = slice(N_TRAIN - size, N_TRAIN)
    batch = SVC(C=cost, gamma=0.5, tol=1e-6).fit(MOONS.numbers[window], SIDES[window])
    expected = batch.decision_function(MOONS.numbers[N_TRAIN:])
    np.testing.assert_allclose(svm_scores(size, True, cost)[1], expected, atol=0.01)


def test_isvm_is_one_svc_for_each_class_though_classes_come_late():
    numbers, classes = make_blobs(300, centers=3, cluster_std=3, random_state=0, shuffle=False)
    order = np.r_[np.random.default_rng(0).permutation(180), 180:300]
    numbers, classes = scale(numbers[order]), classes[order]
    model = SupportVectors(Layout("multiclass", 2, 0, 1), 250, 1.0, None, 1e-3, True)
    model.widen(2)
    model.play(steps_for(numbers[:200], classes[:200]))
    model.widen(3)
    model.play(steps_for(numbers[200:], classes[200:]))
    scores = np.log(model.play(steps_for(numbers, np.full(300, np.nan)))) / model.memory.sharpness
    machines = [SVC(gamma=0.5, tol=1e-6).fit(numbers[50:], classes[50:] == k) for k in range(3)]
    expected = np.transpose([machine.decision_function(numbers) for machine in machines])
    np.testing.assert_allclose(np.diff(scores), np.diff(expected), atol=0.02)


def test_lasvm_agrees_with_the_svc_of_all_rows_and_holds_few():
    batch = SVC(gamma=0.5).fit(MOONS.numbers[:N_TRAIN], SIDES[:N_TRAIN])
    model, scores = svm_scores(500, False)
    assert ((scores > 0) == batch.predict(MOONS.numbers[N_TRAIN:])).mean() >= 0.98
    assert np.count_nonzero(model.memory.duals[0, BOUND]) < 1.5 * len(batch.support_)


@pytest.mark.parametrize("exact", [True, False])
def test_evictions_keep_the_weights_feasible(exact):
    model, scores = svm_scores(30, exact)
    bounds, alphas = model.memory.duals[0, [BOUND, ALPHA]]
    assert len(alphas) == 30
    assert abs(alphas.sum()) < 1e-9
    assert (alphas * bounds >= 0).all()
    assert (np.abs(alphas) <= np.abs(bounds) + 1e-12).all()
    assert ((scores > 0) == SIDES[N_TRAIN:]).mean() > 0.75


@pytest.mark.parametrize(
    ("name", "least"),
    [("online_forest", 0.93), ("ilvq", 0.94), ("learn_pp", 0.94), ("elm", 0.92), ("lasvm", 0.94)],
)
def test_moons(name, least):
    chances = train_then_test(name, MOONS, N_TRAIN)
    assert (chances.argmax(axis=1) == SIDES[N_TRAIN:]).mean() >= least
    assert log_loss(SIDES[N_TRAIN:], chances) < 0.25


@pytest.mark.parametrize("name", ["isvm", "lasvm", "online_forest", "ilvq", "learn_pp", "elm"])
def test_a_category_is_a_name_and_not_a_number(name):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 7, size=(900, 1), dtype=np.int32)
    stream = Stream("binary", rng.normal(size=(900, 1)), codes, (codes[:, 0] % 2).astype(float))
    assert errors(stream, play_model(name, stream))[600:].mean() < 0.1


def test_ilvq_moves_two_prototypes_down_the_gradient_of_its_cost():
    own, rival, row = np.array([[0.5, 1.0], [-1.0, 0.25], [-0.2, 0.3]])
    model = Prototypes(Layout("binary", 2, 0, 1), 10, 10, 0.1, 5, 0)
    model.play(steps_for([own, rival, row], [1, 0, 1]))

    def cost(prototypes):
        near, far = ((prototypes - row) ** 2).sum(axis=1)
        return expit((near - far) / (near + far))

    before, nudges = np.array([own, rival]), 1e-6 * np.eye(4).reshape(4, 2, 2)
    gradient = np.reshape([(cost(before + nudge) - cost(before - nudge)) / 2e-6 for nudge in nudges], (2, 2))
    np.testing.assert_allclose(model.memory.prototypes[:, :2].T - before, -0.1 * gradient, atol=1e-6)


def test_ilvq_at_its_cap_keeps_the_last_prototype_of_a_class_that_never_returns():
    rng = np.random.default_rng(0)
    model = Prototypes(Layout("multiclass", 2, 0, 1), 8, 50, 0.1, 5, 0)
    model.widen(3)
    model.play(steps_for([[50, 50], *rng.normal(size=(1000, 2))], [0, *rng.integers(1, 3, 1000)]))
    assert model.memory.counts[PROTOTYPES] == 8
    assert model.memory.last_wins[model.memory.classes > 0].min() > 900
    assert model.play(steps_for([[50, 50]], [np.nan])).argmax() == 0


def test_ilvq_with_more_classes_than_prototypes_still_answers():
    stream = make_stream("multiclass", n_rows=200)
    votes = play_model("ilvq", stream, {"max_prototypes": 2})[1:]
    np.testing.assert_allclose(votes.sum(axis=2), 1)
    assert set(votes.argmax(axis=2).flat) == {0, 1}


@pytest.mark.parametrize("factor", [1.0, 1e-15])
def test_learn_pp_walks_a_tree_as_scikit_learn_does(factor):
    stream = make_stream("multiclass", n_rows=200, missing=0.2)
    rows = np.hstack([factor * stream.numbers + (factor == 1) * 1e9, stream.categories])
    labels = np.where(np.isnan(rows[:, 1]), 4, stream.labels).astype(int)
    inputs, branches = _Inputs(rows, 4), np.zeros(200, FORK)
    cart = DecisionTreeClassifier(max_depth=7, random_state=0).fit(inputs.matrix[:130], labels[:130])
    root = inputs.translate(cart, branches)
    assert branches["by_code"].any()
    assert [descend(branches, root, row) for row in rows] == cart.predict(inputs.matrix).tolist()


def test_learn_pp_forgets_a_chunk_when_its_place_is_needed():
    model = Chunks(MOONS.layout, chunk_size=100, n_trees=3, depth=5, n_chunks=3, seed=0)
    asked = steps_for(MOONS.numbers[N_TRAIN:], np.full(500, np.nan))
    model.play(steps_for(MOONS.numbers[:1000], SIDES[:1000]))
    assert (model.play(asked).argmax(axis=1) == SIDES[N_TRAIN:]).mean() > 0.9
    model.play(steps_for(MOONS.numbers[1000:1300], 1 - SIDES[1000:1300]))
    assert (model.play(asked).argmax(axis=1) == SIDES[N_TRAIN:]).mean() < 0.1
    assert len(model.memory.says) == 9


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_elm_is_the_ridge_regression_on_its_hidden_layer(task):
    stream = make_stream(task, n_rows=600, n_categories=0, missing=0)
    model, steps = ExtremeMachine(stream.layout, 100, 0.01, 1.0, 0), unscaled_steps(stream, 600)
    for step in range(600):
        if task == "multiclass":
            model.widen(int(stream.labels[: step + 1].max()) + 1)
        model.play(Steps(*(part[step : step + 1] for part in steps)))
    state = bare(model.state())["layers"]
    hidden = expit(np.c_[steps.scaled, np.ones(600)] @ state["weights"])
    targets = (
        np.eye(4)[stream.labels.astype(int)] if task == "multiclass" else stream.labels - stream.labels[0]
    )
    expected = Ridge(alpha=0.01, fit_intercept=False).fit(hidden, targets).coef_
    np.testing.assert_allclose(state["outputs"].squeeze(), expected, atol=1e-6)
    np.testing.assert_array_equal(state["inverse"], state["inverse"].T)


def test_elm_follows_drift_if_it_forgets_and_stays_sound_on_rows_that_never_vary():
    stream = make_stream("regression", n_rows=9000, n_numbers=2, n_categories=0, missing=0)
    stream.numbers[1000:7000], stream.labels[1000:7000] = 0, 0
    stream.labels[7000:] *= -1
    forgetful, steadfast = (
        errors(stream, play_model("elm", stream, {"forgetting": forgetting, "n_hidden": 20}))[8000:].mean()
        for forgetting in (0.99, 1)
    )
    assert forgetful < 0.6 < 1 < steadfast


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("isvm", "max_points", 10**6),
        ("lasvm", "gamma", 0),
        ("ilvq", "window", 0),
        ("learn_pp", "depth", 30),
        ("elm", "forgetting", 1.5),
        ("elm", "l2", 0),
        ("online_forest", "max_leaves", 10**6),
    ],
)
def test_a_setting_out_of_range_is_named(name, setting, value):
    with pytest.raises(ValueError, match=f"^{setting} must be"):
        estimator(name, "binary", **{setting: value})
