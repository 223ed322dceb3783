"""A model set learns, predicts, and is copied and saved with no partition around it."""

import numpy as np
import pytest
from river import linear_model, preprocessing

from tailrace.models.examples import ExampleSet
from tailrace.models.model_set import ModelSet
from tailrace.packing import pack, unpack
from tests.streams import BAYES, LOGISTIC, Driver, examples, stream, topology

FIELDS = {"fields": {"a": "number", "b": "number", "city": "category"}}
SETUPS = {
    "portfolio": {"models": None},
    "mixed": {"task": "regression", "models": {"ours": "knn", "last": "category_last"}},
    "segments": {"models": {"river": BAYES, "ours": "linear"}, "model_per": {"fields": ["city"]}},
    "learns as it predicts": {"models": {"m": "cluster_and_label"}},
}


def labelled(defined, count, seed=0):
    pairs = examples(count, defined.task, seed)
    return [(x | {"city": f"c{(i + seed) % (3 + seed)}"}, y) for i, (x, y) in enumerate(pairs)]


def example_set(defined, pairs):
    """Each label comes just after its row."""
    times_ms = 10 * np.arange(len(pairs))
    features = {name: [x.get(name) for x, _ in pairs] for name in defined.features.fields}
    return ExampleSet.of(defined, times_ms, times_ms + 5, features, [y for _, y in pairs])


def trained(defined, pairs):
    models = ModelSet(defined)
    models.learn(example_set(defined, pairs))
    return models


def answers(models, pairs):
    rows = example_set(models.topology, pairs)
    return models.predict(models.encodings.questions(rows.numbers, rows.texts.T.tolist(), admit=False)).served


def test_it_answers_as_a_plain_river_loop_does():
    defined, river = topology(), preprocessing.StandardScaler() | linear_model.LogisticRegression()
    assert defined.models["model"][-1].use == LOGISTIC[-1]["use"]
    pairs, later = list(examples(200)), list(examples(20, seed=1))
    for x, y in pairs:
        river.learn_one(x, y)
    expected = [river.predict_proba_one(x)[True] for x, _ in later]
    np.testing.assert_allclose(answers(trained(defined, pairs), later)[:, 1], expected)


@pytest.mark.parametrize("setup", SETUPS)
def test_it_answers_the_next_row_as_a_partition_does(setup):
    defined = topology(features=FIELDS, **SETUPS[setup])
    pairs = labelled(defined, 301)
    last = Driver(defined).send(*stream(pairs)).predictions[-1]
    served = answers(trained(defined, pairs[:-1]), pairs[-1:])
    assert served[0, -1] == last.get("probability", last["prediction"])


@pytest.mark.parametrize("setup", SETUPS)
def test_predicting_changes_nothing(setup):
    defined = topology(features=FIELDS, **SETUPS[setup])
    models = trained(defined, labelled(defined, 300))
    before = pack(models.state())
    answers(models, labelled(defined, 50, seed=2))
    assert pack(models.state()) == before


@pytest.mark.parametrize("setup", SETUPS)
def test_a_copy_and_a_saved_set_answer_alike_and_then_go_their_own_ways(setup):
    defined = topology(features=FIELDS, **SETUPS[setup])
    models, later = trained(defined, labelled(defined, 300)), labelled(defined, 50, seed=2)
    expected = answers(models, later)
    copy, loaded = models.copy(), ModelSet(defined)
    loaded.load(unpack(pack(models.state())))
    models.learn(example_set(defined, later))
    assert not np.array_equal(answers(models, later), expected)
    for other in (copy, loaded):
        np.testing.assert_array_equal(answers(other, later), expected)


def test_a_new_class_may_come_after_a_member_with_notes_is_lost():
    defined = topology(task="multiclass", features=FIELDS, models={"kept": "linear", "lost": "portfolio"})
    pairs = labelled(defined, 100)
    models = ModelSet(defined)
    models.encodings.classes = ["a", "b", "c", "new"]
    models.learn(example_set(defined, pairs))
    assert models.members["lost"].model.note_width
    models.members["lost"].lose("its state cannot be loaded")
    models.learn(example_set(defined, [(x, "new") for x, _ in pairs]))
    assert answers(models, pairs[:1]).argmax() == 3
