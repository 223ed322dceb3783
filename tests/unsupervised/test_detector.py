"""The Online Isolation Forest, on simulated streams."""

import pickle

import numpy as np
import pytest
from river import compose, preprocessing
from river.anomaly import QuantileFilter
from sklearn.metrics import roc_auc_score

from tailrace.learners import OnlineIsolationForest
from tailrace.learners.unsupervised.isolation_trees import LEAF
from tests.unsupervised.data import answers, model_for, play, with_outliers


@pytest.mark.parametrize("renew_every", [0, 64])
def test_it_ranks_outliers_above_normal_rows(renew_every):
    points, odd = with_outliers(3_000)
    scores = answers(OnlineIsolationForest(renew_every=renew_every, seed=1), points)
    assert np.isnan(scores[:256]).all()
    assert ((scores[256:] > 0) & (scores[256:] <= 1)).all()
    assert roc_auc_score(odd[500:], scores[500:]) >= 0.95


def test_a_score_is_the_papers_formula_on_trees_that_hold_the_window():
    points, _ = with_outliers(1_500)
    model = model_for(
        OnlineIsolationForest(n_trees=5, window=512, leaf_rows=8, isolate_extremes=False, seed=1), 4
    )
    play(model, points + np.linspace(0, 9, len(points))[:, np.newaxis])
    trees, probe, lengths = model.trees, np.array([9.0, 8.0, 12.0, 9.5]), []

    def further(rows):
        return np.log(rows / 8) / np.log(4) if rows >= 8 else 0

    def check(tree, node, depth):
        if trees.columns[tree, node] != LEAF:
            assert depth < further(512)
            assert trees.counts[tree, node] == sum(check(tree, 2 * node + n, depth + 1) for n in (1, 2))
        return trees.counts[tree, node]

    for tree in range(5):
        assert check(tree, 0, 0) == 512
        node = depth = 0
        while (column := trees.columns[tree, node]) != LEAF:
            node, depth = 2 * node + 1 + (probe[column] >= trees.cuts[tree, node]), depth + 1
        lengths.append(depth + further(trees.counts[tree, node]))
    assert play(model, probe[np.newaxis])[0] == pytest.approx(2 ** (-np.mean(lengths) / further(512)))


def test_renewed_trees_follow_a_stream_that_moves_better_than_the_papers():
    points, odd = with_outliers(10_000)
    points[3_000:] += 30
    renewed, kept = (
        roc_auc_score(odd[6_000:], answers(OnlineIsolationForest(renew_every=n, seed=1), points)[6_000:])
        for n in (64, 0)
    )
    assert renewed > max(kept, 0.97)


@pytest.mark.parametrize(("every", "value", "spread"), [(100, 1_000, 1), (1_000, -10, 1), (500, 0.1, 0)])
def test_a_spike_in_one_field_of_twenty_gets_the_highest_scores(every, value, spread):
    points, spikes = np.random.default_rng(0).normal(size=(4_000, 20)), np.arange(4_000) % every == every - 1
    points[:, 3] = np.where(spikes, value, spread * points[:, 3])
    scores, spikes = answers(OnlineIsolationForest(seed=1), points)[256:], spikes[256:]
    assert scores[spikes].min() > scores[~spikes].max()


def test_a_rare_category_scores_high_and_gaps_and_constants_do_no_harm():
    random = np.random.default_rng(0)
    points = np.column_stack([random.normal(size=4_000), np.ones(4_000), np.full(4_000, np.nan)])
    points[random.random(4_000) < 0.1, 0] = np.nan
    rare = np.arange(4_000) % 100 == 50
    codes = np.where(rare, 3 + np.arange(4_000) // 100, random.integers(3, size=4_000))[:, np.newaxis]
    scores = play(model_for(OnlineIsolationForest(seed=1), 3, 1), points, codes)
    assert roc_auc_score(rare[500:], scores[500:]) > 0.95


def test_alone_it_is_a_river_detector_that_answers_as_in_the_engine():
    points, _ = with_outliers(400, fields=2)
    model, scores = OnlineIsolationForest(seed=3), []
    for n, (a, b) in enumerate(points.tolist()):
        model = pickle.loads(pickle.dumps(model)) if n == 150 else model
        model.score_one({"a": 99.0, "b": 99.0})
        scores.append(model.score_one({"a": a, "b": b}))
        model.learn_one({"a": a, "b": b})
    assert scores == np.nan_to_num(answers(model.clone(), points)).tolist()

    piped = compose.Pipeline(preprocessing.StandardScaler(), QuantileFilter(model.clone(), q=0.95))
    for a, b in points.tolist():
        piped.learn_one({"a": a, "b": b})
    assert piped.score_one({"a": 8, "b": -8}) > piped.score_one({"a": 0, "b": 0})


def test_settings_that_would_not_work_or_fit_are_refused():
    with pytest.raises(ValueError, match="window must be a whole number from 64"):
        OnlineIsolationForest(window=32)
    with pytest.raises(ValueError, match="over 512 MB"):
        model_for(OnlineIsolationForest(window=1_000_000), 100)
