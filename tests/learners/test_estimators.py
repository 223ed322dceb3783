"""Compiled learners as River estimators, one dict at a time."""

import math

import numpy as np
import pytest

from tailrace.learners import KNNClassifier, LinearClassifier, LinearRegressor, MeanClassifier
from tailrace.learners.columns import MAX_CODES, MAX_FIELDS, Columns
from tailrace.learners.fitting import MAX_CLASSES
from tests.learners.playing import estimator, make_stream, play_model


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_dicts_give_the_answers_of_a_tape(task):
    stream = make_stream(task, n_rows=200, n_categories=0)
    model, answers = estimator("mlp", task), []
    for numbers, label in zip(stream.numbers, stream.labels, strict=True):
        x = dict(enumerate(numbers))
        answers.append(
            [model.predict_one(x)] if task == "regression" else [*model.predict_proba_one(x).values()]
        )
        model.learn_one(x, bool(label) if task == "binary" else label)
    np.testing.assert_array_equal(answers[50:], play_model("mlp", stream)[50:, 0])


def test_a_feature_that_appears_late_is_used_and_the_old_ones_are_remembered():
    model, rng = LinearRegressor(), np.random.default_rng(0)
    for old in rng.normal(size=500):
        model.learn_one({"old": old}, 2 * old)
    model.learn_one({"old": 0.0, "new": 0.0, "shop": "north"}, 0.0)
    assert model.predict_one({"old": 1.0}) == pytest.approx(2, abs=0.1)
    for old, new in rng.normal(size=(500, 2)):
        model.learn_one({"new": new, "old": old}, 2 * old - 3 * new)
    assert model.predict_one({"old": 1.0, "new": 1.0}) == pytest.approx(-1, abs=0.2)


def test_strings_are_categories():
    model = LinearClassifier()
    for shop in ["1", "2", "3"] * 50:
        model.learn_one({"shop": shop}, f"class {shop}")
    assert [model.predict_one({"shop": shop}) for shop in "321"] == ["class 3", "class 2", "class 1"]


@pytest.mark.parametrize(
    "value", [None, math.nan, math.inf, 1e300, 10**400, [1], "text"], ids=lambda v: str(v)[:6]
)
def test_an_unusable_number_is_missing(value):
    model = LinearRegressor()
    for a in range(20):
        model.learn_one({"a": a, "b": a % 3}, a)
    assert model.predict_one({"a": 3, "b": value}) == model.predict_one({"a": 3})


def test_a_third_class_may_follow_booleans():
    model = MeanClassifier()
    assert model.predict_one({}) is None
    model.learn_one({}, True)
    assert model.predict_proba_one({}) == {False: 0, True: 1}
    for label in (True, False, "maybe"):
        model.learn_one({}, label)
    assert model.predict_proba_one({}) == pytest.approx({False: 0.25, True: 0.5, "maybe": 0.25})


def test_labels_out_of_bounds_are_refused():
    with pytest.raises(ValueError, match="a label must be a number"):
        LinearRegressor().learn_one({"a": 1}, math.nan)
    model = MeanClassifier()
    for label in range(MAX_CLASSES):
        model.learn_one({}, label)
    with pytest.raises(ValueError, match="100 classes"):
        model.learn_one({}, "one more")
    assert len(model.predict_proba_one({})) == MAX_CLASSES


def test_fields_and_strings_are_capped():
    columns = Columns()
    for index in range(2000):
        columns.admit({"id": f"id {index}", f"field {index}": 1.0})
    assert len(columns.numbers) + len(columns.categories) == MAX_FIELDS
    numbers, categories = np.zeros(MAX_FIELDS), np.zeros(1, np.int32)
    for index, code in [(MAX_CODES - 1, MAX_CODES - 1), (MAX_CODES, -1)]:
        columns.write({"id": f"id {index}"}, numbers, categories)
        assert categories[0] == code


@pytest.mark.parametrize("settings", [{"window": 0}, {"n_neighbors": 2.5}, {"power": True}, {"window": "9"}])
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        KNNClassifier(**settings)


def test_a_state_of_other_settings_is_refused():
    layout = make_stream("binary", n_rows=2).layout
    with pytest.raises(ValueError, match="has shape"):
        KNNClassifier(window=10).new_model(layout).load(KNNClassifier(window=20).new_model(layout).state())
