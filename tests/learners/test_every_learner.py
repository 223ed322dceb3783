"""What every learner promises. An entry in the registry enrols it here."""

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from river import checks

import tailrace.learners
from tailrace.learners.registry import MODELS
from tailrace.learners.tape import Tape
from tests.learners.playing import (
    REGISTERED,
    errors,
    estimator,
    leaves_of,
    make_stream,
    path_of,
    play,
    play_model,
    size_of,
    steps_of,
)

every_learner = pytest.mark.parametrize(("name", "task"), REGISTERED)
every_estimator = pytest.mark.parametrize(
    ("name", "task"), [pair for pair in REGISTERED if "binary" not in pair]
)


def is_naive(name, stream) -> bool:
    player = estimator(name, stream.task).player(stream.layout)
    return getattr(player, "naive_voices", ()) == player.voices


def blind_error(stream) -> float:
    """The error of the best constant answer."""
    if stream.task == "regression":
        return np.abs(stream.labels - np.median(stream.labels)).mean()
    return 1 - np.bincount(stream.labels.astype(int)).max() / len(stream.labels)


def assert_sane(stream, votes):
    assert np.isfinite(votes).all()
    if stream.task == "regression":
        assert np.abs(votes).max() < 10 * np.abs(stream.labels).max()
    else:
        assert votes.min() >= 0
        np.testing.assert_allclose(votes.sum(axis=2), 1, atol=1e-6)


@every_learner
def test_it_learns_and_has_no_opinion_before_the_first_label(name, task):
    stream = make_stream(task, n_rows=4000)
    votes = play_model(name, stream, delay=5)
    assert np.isnan(votes[:5]).all()
    assert_sane(stream, votes[5:])
    if not is_naive(name, stream):
        assert errors(stream, votes)[3000:].mean(axis=0).min() < 0.5 * blind_error(stream)


@every_learner
def test_the_cut_of_the_tape_changes_no_answer(name, task):
    stream = make_stream(task, n_rows=700)
    whole = play_model(name, stream, delay=9, size=10_000)
    for size in (1, 37):
        np.testing.assert_array_equal(play_model(name, stream, delay=9, size=size), whole)


@every_learner
def test_the_places_of_rows_change_no_answer(name, task):
    stream = make_stream(task)
    places = np.random.default_rng(1).permutation(len(stream.labels))
    at_place = np.argsort(places)
    moved = replace(stream, numbers=stream.numbers[at_place], categories=stream.categories[at_place])
    rows, labels = steps_of(stream, delay=9)
    np.testing.assert_array_equal(
        play_model(name, moved, steps=(places[rows], labels))[places], play_model(name, stream, delay=9)
    )


@every_learner
def test_a_restored_player_goes_on_identically(name, task):
    stream = make_stream(task, n_rows=4500)
    np.testing.assert_array_equal(
        play_model(name, stream, delay=9, size=150, restore_every=3), play_model(name, stream, delay=9)
    )


@every_learner
def test_predicting_changes_nothing(name, task):
    stream = make_stream(task)
    rows, labels = steps_of(stream)
    # Every third row gets no label. Whether it is predicted at all must make no difference to the others.
    labelled = (rows % 3 > 0) | (rows < 100)
    predicted = labelled | np.isnan(labels)
    with_them = play_model(name, stream, steps=(rows[predicted], labels[predicted]))
    without = play_model(name, stream, steps=(rows[labelled], labels[labelled]))
    np.testing.assert_array_equal(with_them[rows[labelled]], without[rows[labelled]])


@every_learner
def test_no_label_is_seen_early(name, task):
    stream = make_stream(task, n_rows=600)
    other = stream.with_labels(np.r_[stream.labels[:300], stream.labels[:299:-1]])
    votes, other_votes = (play_model(name, each, delay=20, size=10_000) for each in (stream, other))
    np.testing.assert_array_equal(votes[:320], other_votes[:320])
    assert not np.array_equal(votes[320:], other_votes[320:])


@every_learner
def test_shuffled_labels_score_chance(name, task):
    stream = make_stream(task, n_rows=3000)
    stream = stream.with_labels(np.random.default_rng(2).permutation(stream.labels))
    assert errors(stream, play_model(name, stream)).mean(axis=0).min() > 0.93 * blind_error(stream)


@every_learner
@pytest.mark.parametrize("factor", [1e17, 1e-12])
def test_answers_stay_sane_when_a_feature_jumps_in_scale(name, task, factor):
    stream = make_stream(task)
    stream.numbers[700:, :2] *= factor
    assert_sane(stream, play_model(name, stream)[1:])


@every_learner
@pytest.mark.parametrize(("n_numbers", "n_categories"), [(0, 0), (0, 2), (3, 0), (300, 40)])
def test_any_mix_of_fields_will_do(name, task, n_numbers, n_categories):
    stream = make_stream(task, n_rows=300, n_numbers=n_numbers, n_categories=n_categories)
    assert_sane(stream, play_model(name, stream)[1:])


@every_learner
def test_constant_and_missing_fields_and_a_constant_label_do_no_harm(name, task):
    stream = make_stream(task, n_rows=600)
    stream.numbers[:, :2] = [5.0, np.nan]
    stream.categories[:, 0] = -1
    stream = stream.with_labels(np.ones(600))
    votes = play_model(name, stream)[1:]
    assert_sane(stream, votes)
    assert errors(stream, np.concatenate([votes[:1], votes]))[100:].max() < 1e-6


@pytest.mark.parametrize("name", [name for name, task in REGISTERED if task == "multiclass"])
def test_a_hundred_classes_will_do(name):
    stream = make_stream("multiclass", n_rows=700, n_classes=100)
    votes = play_model(name, stream)
    assert votes.shape[2] == 100
    assert_sane(stream, votes[1:])


@every_learner
def test_state_is_plain_and_capped_under_a_flood_of_categories(name, task):
    stream = replace(make_stream(task, n_rows=6000), max_codes=1_000_000)
    stream.categories[:, 1] = np.linspace(0, 999_999, 6000)
    player = estimator(name, task).player(stream.layout)
    assert_sane(stream, play(lambda: player, stream)[1:])
    for leaf in leaves_of(player.state()):
        assert isinstance(leaf, int | float) or leaf.dtype.kind in "biuf"
    assert size_of(player.state()) < 16e6


@every_learner
def test_an_empty_tape_is_harmless(name, task):
    stream = make_stream(task, n_rows=10)
    player = estimator(name, task).player(stream.layout)
    before = copy.deepcopy(leaves_of(player.state()))
    player.play(
        Tape(np.zeros(0, np.int64), np.zeros(0), stream.numbers, stream.categories),
        np.zeros((10, player.note_width), np.float32),
        np.zeros((10, len(player.voices), stream.layout.first_width)),
        0,
    )
    np.testing.assert_equal(leaves_of(player.state()), before)


@every_estimator
def test_it_passes_rivers_estimator_checks(name, task):
    checks.check_estimator(estimator(name, task))


@every_estimator
def test_an_unpickled_estimator_goes_on_identically(name, task):
    stream = make_stream(task, n_rows=300)
    rows = [
        ({**dict(enumerate(numbers)), "shop": f"shop {codes[0]}"}, label)
        for numbers, codes, label in zip(stream.numbers, stream.categories, stream.labels, strict=True)
    ]
    live = estimator(name, task)
    for x, y in rows[:200]:
        live.learn_one(x, y)
    twin = pickle.loads(pickle.dumps(live))
    answer = "predict_one" if task == "regression" else "predict_proba_one"
    for x, y in rows[200:]:
        assert getattr(twin, answer)(x) == getattr(live, answer)(x)
        live.learn_one(x, y)
        twin.learn_one(x, y)


@every_estimator
def test_it_is_exported(name, task):
    assert getattr(tailrace.learners, path_of(name, task).rpartition(".")[2]) is type(estimator(name, task))
    assert MODELS[name].summary


def test_imports_are_light():
    script = """if True:
        import sys, tailrace.learners as learners
        assert not {"numba", "river"} & set(sys.modules)
        for name in learners.__all__:
            getattr(learners, name)
        assert "scipy.stats" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("name", "task"), REGISTERED)
def test_every_saved_part_learns(name, task):
    stream = make_stream(task, n_rows=100)
    player = estimator(name, task).player(stream.layout)
    play(lambda: player, stream)
    for title, part in getattr(player, "parts", {}).items():
        assert any(np.nan_to_num(leaf).any() for leaf in leaves_of(part.state())), title
