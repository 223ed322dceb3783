"""CluStream and adaptive k-means, on simulated streams."""

import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from tailrace.learners import AdaptiveKMeans, CluStream
from tailrace.learners.tape import Layout
from tailrace.learners.unsupervised.kmeans import grouped, seeded
from tailrace.learners.unsupervised.macro import MOST_RETIRED, Groups, Macro
from tailrace.learners.unsupervised.space import Space
from tests.unsupervised.data import CORNERS, answers, blobs, model_for, play

either = pytest.mark.parametrize(
    "make",
    [lambda k: CluStream(k, horizon=1_000, seed=1), lambda k: AdaptiveKMeans(seed=1)],
    ids=["clustream", "adaptive_kmeans"],
)


@either
@pytest.mark.parametrize("k", [2, 3, 4])
def test_separated_blobs_are_recovered_with_centres_in_their_own_units(make, k):
    points, groups = blobs(k, 2_100)
    units, origin = np.array([1e-3, 1e4]), np.array([5, -1e9])
    model = model_for(make(k), 2)
    numbers = play(model, points * units + origin)
    assert adjusted_rand_score(groups[500:], numbers[500:]) == 1
    assert [cluster.number for cluster in model.clusters()] == list(range(k))
    for cluster in model.clusters():
        group = groups[numbers == cluster.number][0]
        assert (cluster.means - origin) / units == pytest.approx(CORNERS[group], abs=0.25)
        assert cluster.deviations / units == pytest.approx([1, 1], abs=0.2)
        assert cluster.size / sum(own.size for own in model.clusters()) == pytest.approx(1 / k, abs=0.06)


@either
def test_clusters_that_move_keep_their_numbers(make):
    random = np.random.default_rng(0)
    groups = random.integers(4, size=8_000)
    angles = np.pi / 2 * (groups + np.linspace(0, 1, len(groups)))  # Each ends where the next began.
    points = 10 * np.column_stack([np.cos(angles), np.sin(angles)]) + random.normal(size=(len(groups), 2))
    numbers = answers(make(4), points)[500:]
    assert set(numbers) == {0, 1, 2, 3}
    assert adjusted_rand_score(groups[500:], numbers) > 0.99


@either
def test_a_new_cluster_gets_a_new_number_and_one_that_returns_gets_its_own(make):
    points, groups = blobs(3, 12_000)
    away = (groups == 2) & (np.arange(12_000) // 4_000 == 1)
    points[away] += [40, 20]
    numbers = answers(make(3), points)
    before, during, after = (
        [set(numbers[span][groups[span] == group]) for group in range(3)]
        for span in (slice(3_000, 4_000), slice(7_000, 8_000), slice(11_000, 12_000))
    )
    assert sorted(map(tuple, before)) == [(0,), (1,), (2,)]
    assert during[:2] == before[:2]
    assert len(during[2]) == 1
    assert during[2].isdisjoint({0, 1, 2})
    assert after == before


@either
def test_wild_and_missing_values_take_no_cluster(make):
    points, groups = blobs(4, 4_000)
    points[50::700, 0], points[7::300, 1] = 1e15, np.nan
    points = np.column_stack([points, np.full(len(points), np.nan), np.ones(len(points))])
    model = model_for(make(4), 4)
    assert adjusted_rand_score(groups[1_000:], play(model, points)[1_000:]) > 0.98
    assert all(np.isnan(own.means[2]) and abs(own.means[0]) < 25 for own in model.clusters())


@either
def test_categories_alone_are_clustered_and_identical_rows_make_one_cluster(make):
    codes = np.random.default_rng(0).integers(3, size=(1_100, 1))
    model = model_for(make(3), 0, 1)
    assert adjusted_rand_score(codes[500:, 0], play(model, np.empty((1_100, 0)), codes)[500:]) == 1
    assert sorted(cluster.codes for cluster in model.clusters()) == [[0], [1], [2]]
    assert set(answers(make(3), np.full((1_600, 2), 7.3))[500:]) == {0}
    assert set(answers(make(3), np.full((1_600, 2), np.nan))[500:]) == {0}


@either
def test_alone_it_is_a_river_clusterer_that_answers_as_in_the_engine(make):
    points, _ = blobs(3, 700)
    model, numbers = make(3), []
    assert model.centers == {}
    for n, (a, b) in enumerate(points.tolist()):
        model = pickle.loads(pickle.dumps(model)) if n == 550 else model
        numbers.append(model.predict_one({"a": a, "b": b}))
        model.learn_one({"a": a, "b": b})
    assert numbers == np.nan_to_num(answers(model.clone(), points)).tolist()
    assert {model.predict_one(centre): centre for centre in model.centers.values()} == model.centers
    assert model.sizes.keys() == {0, 1, 2}


def test_micro_clusters_lose_no_row_in_their_merges():
    points = np.random.default_rng(0).standard_t(3, size=(900, 3))
    model = model_for(CluStream(max_micro_clusters=20, horizon=10**9, seed=1), 3)
    play(model, points)
    micro = model.micro
    whole = Groups.of(np.zeros(20, np.int64), micro.weights, micro.means.T, micro.variances.T)
    assert micro.rows.sum() == 900
    assert whole.centres[0] == pytest.approx(points.mean(axis=0), abs=1e-5)
    assert whole.variances[0] == pytest.approx(points.var(axis=0), rel=1e-5)


def test_weighted_kmeans_equals_scikit_learns_from_the_same_start():
    random = np.random.default_rng(0)
    points, weights, scales = random.normal(size=(100, 3)), random.uniform(1, 9, 100), np.array([1, 4, 0.25])
    start = seeded(points, weights, scales, random.random(5))
    cost, groups = grouped(points, weights, scales, start)
    theirs = KMeans(5, init=start * scales**0.5, n_init=1, tol=0).fit(
        points * scales**0.5, sample_weight=weights
    )
    assert (groups.tolist(), cost) == (theirs.labels_.tolist(), pytest.approx(theirs.inertia_))


def test_numbers_start_again_after_a_thousand_and_pass_over_those_in_use():
    macro, given = Macro(Space(Layout("clustering", 1, 0, 1))), []
    for n in range(1, 1_011):
        macro.replace(Groups.of(np.arange(2), np.array([2.0, 1.0]), np.array([[0.0], [10.0 * n]])))
        given.append(macro.live.numbers.tolist())
    assert given == [[0, 1 + n % 999] for n in range(1_010)]
    assert len(Groups(*macro.state()["data"]["retired"]).numbers) == MOST_RETIRED
