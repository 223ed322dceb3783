"""What the trees learn: known concepts, River's scores, drift, and awkward inputs."""

import numpy as np
import pytest
import river.forest
import river.tree
from river.datasets import synth

from tailrace.learners.trees import ForestClassifier
from tests.learners.playing import bare
from tests.learners.tree_tapes import KINDS, TASKS, Stream, counts, in_band, n_leaves, uniform_numbers

each_kind = pytest.mark.parametrize("kind", KINDS)
each_task = pytest.mark.parametrize("task", TASKS)


@pytest.mark.parametrize(
    ("kind", "task", "source", "peer", "n_rows"),
    [
        ("tree", "binary", synth.Agrawal(2, seed=1), river.tree.HoeffdingTreeClassifier(), 10_000),
        (
            "tree",
            "multiclass",
            synth.RandomRBF(1, 1, n_classes=5),
            river.tree.HoeffdingTreeClassifier(),
            10_000,
        ),
        ("tree", "regression", synth.Friedman(seed=1), river.tree.HoeffdingTreeRegressor(), 4000),
        ("forest", "binary", synth.Agrawal(2, seed=1), river.forest.ARFClassifier(seed=1), 5000),
        ("forest", "regression", synth.Friedman(seed=1), river.forest.ARFRegressor(seed=1), 600),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errs_no_more_than_rivers_model(kind, task, source, peer, n_rows):
    examples, peer, misses = list(source.take(n_rows)), peer.clone(), []
    for x, y in examples:
        answer = peer.predict_one(x)
        misses.append(abs(answer - y) if task == "regression" else answer != y)
        peer.learn_one(x, y)
    stream = Stream(task, [y for _, y in examples], [list(x.values()) for x, _ in examples])

    assert stream.error(stream.play(stream.new_model(kind)), 1) <= np.mean(misses[1:])


def test_first_split_is_on_the_field_that_rivers_tree_picks():
    numbers = uniform_numbers(1000, 6)
    stream = Stream("binary", numbers[:, 4] > 0.5, numbers)
    model, peer = stream.new_model("tree"), river.tree.HoeffdingTreeClassifier()
    stream.play(model, stop=150)
    for row, label in zip(numbers, stream.labels, strict=True):
        peer.learn_one(dict(enumerate(row.tolist())), bool(label))

    branches = bare(model.state())["branches"]
    assert branches["column"].tolist() == [peer.to_dataframe()["feature"].iloc[0]] == [4]
    # Cuts are the first rows' values, so the best is the one nearest the true border.
    assert branches["cut"][0] == min(numbers[:8, 4], key=lambda cut: abs(cut - 0.5))


@each_task
def test_tree_barely_grows_on_noise(task):
    stream = Stream(task, np.random.default_rng(1).integers(0, 2, 50_000), uniform_numbers(50_000, 10))
    model = stream.new_model("tree")
    stream.play(model)
    assert n_leaves(model)[0] <= 5


@each_kind
@each_task
def test_learns_a_concept_that_needs_splits(kind, task):
    numbers = uniform_numbers(12_000, 4)
    stream = Stream(task, in_band(numbers[:, 0]) & in_band(numbers[:, 1]), numbers)
    assert stream.error(stream.play(stream.new_model(kind)), 10_000) < 0.05


@each_kind
@each_task
def test_learns_a_category_of_a_thousand_values(kind, task):
    random = np.random.default_rng(1)
    codes = random.integers(0, 1000, (15_000, 1))
    label_of_code = random.integers(0, 2 if task == "binary" else 4, 1000)
    stream = Stream(task, label_of_code[codes[:, 0]], uniform_numbers(15_000, 2), codes)
    limit = 0.2 if task == "regression" else 0.02  # Without the category: 1.0, and 0.5 or more.
    assert stream.error(stream.play(stream.new_model(kind)), 12_000) < limit


@each_kind
def test_learns_a_category_that_matters_only_with_a_number(kind):
    numbers, codes = uniform_numbers(20_000, 1), np.random.default_rng(1).integers(0, 4, (20_000, 1))
    # The number works one way for odd codes, and twice as strongly the other way for even ones.
    slopes = np.where(codes[:, 0] % 2, 1, -2)
    stream = Stream("regression", slopes * (numbers[:, 0] - 0.5), numbers, codes)
    assert stream.error(stream.play(stream.new_model(kind)), 18_000) < 0.03


@each_kind
def test_a_category_does_not_give_its_own_label_away(kind):
    random = np.random.default_rng(1)
    stream = Stream("binary", random.integers(0, 2, 4000), categories=random.integers(0, 1000, (4000, 1)))
    answers = stream.play(stream.new_model(kind))[1000:]
    assert -np.log(answers[np.arange(3000), stream.labels[1000:].astype(int)]).mean() < 0.72


@each_kind
def test_learns_from_a_value_being_missing(kind):
    numbers = uniform_numbers(4000, 3)
    missing = numbers[:, 0] < 0.4
    numbers[missing, 1] = np.nan
    stream = Stream("binary", missing, numbers[:, 1:])
    assert stream.error(stream.play(stream.new_model(kind)), 3000) < 0.02


def test_a_value_that_was_never_missing_goes_the_usual_way():
    numbers = uniform_numbers(3001, 1)
    labels = numbers[:, 0] > 0.8
    numbers[-1] = np.nan
    stream = Stream("binary", labels, numbers)
    assert stream.play(stream.new_model("tree"))[-1, 1] < 0.2


@each_task
def test_forest_replaces_its_trees_after_a_drift_and_only_then(task):
    numbers = uniform_numbers(14_000, 4)
    labels = np.r_[in_band(numbers[:10_000, 0]), in_band(numbers[10_000:, 1])]
    stream = Stream(task, labels, numbers)
    model = stream.new_model("forest")
    stream.play(model, stop=10_000)
    assert counts(model)["drifts"] == 0

    answers = np.r_[np.zeros((10_000, stream.width)), stream.play(model, 10_000)]
    assert counts(model)["drifts"] >= 10
    assert counts(model)["warnings"] >= 10
    deaf = stream.new_model("forest", warning_delta=1e-300, drift_delta=1e-300)
    assert stream.error(answers, 11_000, 12_000) < 0.7 * stream.error(stream.play(deaf), 11_000, 12_000)
    assert stream.error(answers, 13_000) < 0.05


@each_kind
def test_probabilities_approach_the_true_ones(kind):
    random = np.random.default_rng(1)
    numbers = random.normal(size=(20_000, 4))
    truth = 1 / (1 + np.exp(2 - numbers[:, 0] + numbers[:, 1] ** 2))
    stream = Stream("binary", random.random(20_000) < truth, numbers)
    answers = stream.play(stream.new_model(kind))

    def log_loss(chances):
        return -np.log(np.where(stream.labels == 1, chances, 1 - chances))[10_000:].mean()

    assert np.isnan(answers[0]).all()
    assert (answers[1:] > 0).all()
    assert answers[1:].sum(axis=1) == pytest.approx(1)
    assert log_loss(answers[:, 1]) < 1.08 * log_loss(truth)


@each_kind
@each_task
@pytest.mark.parametrize("scales", [(1, 1e18), (1e18, 1), (1, 1e-18)], ids=str)
def test_recovers_when_a_feature_changes_its_units(kind, task, scales):
    numbers = uniform_numbers(12_000, 2)
    labels = numbers.sum(axis=1) > 1
    numbers[:, 0] *= np.repeat(scales, [4000, 8000])
    stream = Stream(task, labels, numbers)
    answers = stream.play(stream.new_model(kind))

    assert ((answers[1:] >= 0) & (answers[1:] <= 1)).all()
    assert stream.error(answers, 10_000) < 0.13  # Without that feature: 0.25.


@each_kind
def test_one_wild_label_is_soon_forgotten(kind):
    numbers = uniform_numbers(8000, 2)
    labels = numbers.sum(axis=1)
    labels[2000] = 1e18
    stream = Stream("regression", labels, numbers)
    answers = stream.play(stream.new_model(kind))
    assert np.abs(answers[1:]).max() < 25
    assert stream.error(answers, 6000) < 0.02


@each_kind
@pytest.mark.parametrize(("unit", "offset"), [(1e15, 0), (1e-12, 0), (1, 1e12)])
def test_regression_does_not_depend_on_the_labels_units(kind, unit, offset):
    numbers = uniform_numbers(6000, 3)
    stream = Stream("regression", offset + unit * in_band(numbers[:, 0]), numbers)
    assert stream.error(stream.play(stream.new_model(kind)), 5000) < 0.03 * unit


@each_kind
def test_with_no_fields_it_answers_the_usual_label(kind):
    stream = Stream("binary", np.random.default_rng(1).random(3000) < 0.2)
    assert stream.play(stream.new_model(kind))[1000:, 1].mean() == pytest.approx(0.2, abs=0.03)


@each_kind
def test_finds_one_field_among_hundreds(kind):
    numbers = uniform_numbers(6000, 400)
    stream = Stream("binary", in_band(numbers[:, 321]), numbers)
    assert stream.error(stream.play(stream.new_model(kind)), 5000) < 0.05


@pytest.mark.parametrize(
    "settings",
    [{"n_models": 0}, {"grace_period": 2.5}, {"delta": 0}, {"max_size": "8MB"}, {"max_features": 0}],
)
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ForestClassifier(**settings)
