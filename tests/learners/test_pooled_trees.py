"""The online random forest, FIMT-DD and SOKNL: oracles, drift and caps."""

import numpy as np
import pytest
from river.datasets import synth

from tailrace.learners.trees import bins
from tailrace.learners.trees.pool import BRANCHES, LEAVES
from tailrace.learners.trees.structure import descend
from tests.learners.playing import Stream, bare, errors, estimator, make_stream, play, play_model, size_of
from tests.learners.test_oracles import numbers_only

CAPYMOA_FIMT_DD_RMSE = 2.47
"""Of CapyMOA 0.15.1, over the second half of 10,000 rows of `friedman`."""


def friedman(n_rows) -> Stream:
    rows, labels = zip(*synth.Friedman(seed=1).take(n_rows), strict=True)
    return numbers_only("regression", np.array([list(x.values()) for x in rows]), np.array(labels))


def late_rmse(stream, votes) -> float:
    return np.sqrt((errors(stream, votes)[len(votes) // 2 :] ** 2).mean())


def played(name, stream, **settings):
    """Return the model and its votes, having checked that each node is in one tree or spare."""
    member = estimator(name, stream.task, **settings).new_model(stream.layout)
    votes, model = play(lambda: member, stream), member._model
    pool, links = model.pool, []
    for root, n_leaves in pool.heads[pool.heads["n_leaves"] > 0].tolist():
        below = [root]
        for link in below:
            below += pool.branches["children"][link].tolist() if link >= 0 else []
        assert len(below) == 2 * n_leaves - 1
        links += below
    (n_branches, spare_branches), (n_leaves, spare_leaves) = pool.stock.tolist()
    links += [*pool.spare[BRANCHES, :spare_branches], *~pool.spare[LEAVES, :spare_leaves]]
    assert sorted(links) == list(range(-n_leaves, n_branches))
    assert n_leaves <= len(pool.branches)
    return model, votes


def flipping(task, n_rows, period) -> Stream:
    """The label is a chequerboard of two numbers, which turns over every `period` rows."""
    rng = np.random.default_rng(0)
    numbers = rng.random((n_rows, 3))
    labels = (numbers[:, 0] > 0.3) ^ (numbers[:, 1] > 0.7) ^ (np.arange(n_rows) // period % 2 == 1)
    return numbers_only(task, numbers, labels + (task == "regression") * rng.normal(0, 0.05, n_rows))


@pytest.mark.parametrize("n_values", [40, 5000])
def test_bins_find_the_split_of_a_full_search_and_sum_its_sides_exactly(n_values):
    rng = np.random.default_rng(0)
    rows = rng.integers(n_values, size=(2000, 3)) / n_values
    labels = 1e9 + 2 * (rows[:, 1] > 0.3) + rng.normal(size=2000)
    rule, leaves = bins.Rule(3, 0, 2000, 0.01, 0.05), bins.new_searches(1, 3, 64)
    leaves.watches["column"] = range(3)
    for row, label in zip(rows[:500], labels, strict=False):
        bins.count(rule, leaves, 0, row, label, 1.0)
    split, rows, labels = bins.judge(rule, leaves, 0), rows[:500], labels[:500]

    def spread(left):
        return left.sum() * labels[left].std() + (~left).sum() * labels[~left].std()

    least = min(spread(values <= cut) for values in rows.T for cut in np.unique(values)[:-1])
    left = rows[:, split.column] <= split.cut
    assert spread(left) == pytest.approx(least, rel=1e-9 if n_values <= 64 else 0.03)
    assert split.left_weight == left.sum()
    assert (split.left_mean, split.right_mean) == pytest.approx(
        (labels[left].mean(), labels[~left].mean()), abs=1e-5
    )
    assert leaves.watches["n_bins"].max() == min(n_values, 64)


def test_fimt_dd_is_close_to_capymoas_on_friedman():
    stream = friedman(10_000)
    assert late_rmse(stream, play_model("fimt_dd", stream)) < 1.15 * CAPYMOA_FIMT_DD_RMSE


def test_fimt_dd_regrows_what_drifts_and_leaves_a_steady_stream_alone():
    stream = flipping("regression", 16_000, 8000)
    steady, _ = played("fimt_dd", stream.head(8000))
    assert bare(steady.state())["events"]["alarms"] == 0

    numbers = stream.numbers.copy()
    numbers[8000:] = numbers[8000:, ::-1]  # Now the splits are on the wrong field.
    stream = numbers_only("regression", numbers, stream.labels)
    model, votes = played("fimt_dd", stream)
    _, deaf_votes = played("fimt_dd", stream, drift_threshold=1e9, max_leaves=4)
    _, capped_votes = played("fimt_dd", stream, max_leaves=4)
    assert bare(model.state())["events"]["swaps"] > 0
    assert errors(stream, votes)[14_000:].mean() < 0.15
    assert errors(stream, capped_votes)[14_000:].mean() < 0.5 * errors(stream, deaf_votes)[14_000:].mean()


@pytest.mark.parametrize("max_leaves", [1, 12, 1000])
def test_fimt_dd_loses_no_node_under_a_storm_of_alarms(max_leaves):
    eager = {"grace_period": 10, "tau": 1, "drift_threshold": 0.5, "max_leaves": max_leaves}
    model, votes = played("fimt_dd", flipping("regression", 6000, 700), **eager)
    assert model.pool.heads["n_leaves"][0] <= max_leaves
    assert np.isfinite(votes[1:]).all()
    events = bare(model.state())["events"]
    assert max_leaves == 1 or events["alarms"] > events["swaps"] > 2


def test_soknl_on_friedman_is_better_for_choosing_k():
    stream = friedman(4000)
    chosen, nearest = (late_rmse(stream, play_model("soknl", stream, {"k": k})) for k in (None, 1))
    assert chosen <= 3.0
    assert chosen < nearest


@pytest.mark.parametrize("k", [1, 3, 10])
def test_soknl_answers_with_the_mean_of_the_k_nearest_leaves(k):
    stream = friedman(600)
    model = estimator("soknl", "regression", k=k).new_model(stream.layout)
    play(lambda: model, stream)
    answers = play(lambda: model, stream, steps=(np.arange(20), np.full(20, np.nan)))[:20, 0, 0]

    state, pool = bare(model.state())["model"], model._model.pool
    scales, roots = state["scales"], pool.heads["root"][state["seats"]["live"]]
    for row, answer in zip(stream.numbers, answers, strict=False):
        leaves = [descend(pool.branches, root, row) for root in roots]
        scaled = (row - scales["mean"][:-1]) * scales["inverse_deviation"][:-1]
        nearest = np.argsort(np.linalg.norm(state["centres"][leaves, 1:] - scaled, axis=1), kind="stable")[:k]
        assert answer == pytest.approx(state["labels"]["mean"][leaves][nearest].mean())


def test_soknl_replaces_full_trees_when_they_drift():
    stream = flipping("regression", 6000, 2000)
    model, votes = played("soknl", stream, max_leaves=20)
    assert model.pool.heads["n_leaves"].max() == 20
    assert errors(stream, votes)[2600:4000].mean() < 0.2


@pytest.mark.parametrize("name", ["fimt_dd", "soknl"])
def test_a_regression_tree_keeps_to_its_size(name):
    eager = {"grace_period": 10, "tau": 1}
    stream = make_stream("regression", n_rows=3000)
    capped, free = (size_of(played(name, stream, max_size=size, **eager)[0].state()) for size in (0.5, 16))
    assert capped < 0.55 * 2**20 < free


@pytest.mark.parametrize("name", ["fimt_dd", "soknl", "elm"])
def test_one_wild_label_and_a_far_origin_do_little_harm(name):
    stream = make_stream("regression", n_rows=3000)
    usual = errors(stream, play_model(name, stream))[2500:].mean()
    stream.labels[:] += 1e9
    stream.labels[1000] = 1e17
    assert errors(stream, play_model(name, stream))[2500:].mean() < 2 * usual


def test_the_online_forest_stops_at_its_cap_and_follows_drift_only_if_it_resets():
    stream = flipping("binary", 8000, 5000)
    late_errors = []
    for reset_age in (None, 1000):
        model, votes = played("online_forest", stream, max_leaves=6, reset_age=reset_age)
        assert model.pool.heads["n_leaves"].max() == 6
        late_errors.append(errors(stream, votes)[7000:].mean())
    assert late_errors[1] < 0.15 < 0.5 < late_errors[0]
