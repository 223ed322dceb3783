"""The searches that the trainer and experiments share."""

import math
from statistics import median

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tailrace.evaluation.intervals import loess
from tailrace.topology.retraining import Range
from tailrace.training.search import Tuner
from tailrace.training.spaces import SearchSpace

BRANIN = SearchSpace({"f": {"x": Range(low=-5.0, high=10.0), "y": Range(low=0.0, high=15.0)}})
LOWEST = 0.397887


def branin(point):
    x, y = point["x"], point["y"]
    valley = y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10


def searched(method, space, loss, trials, seed=0, **settings):
    search, asked = Tuner(method, space, trials, seed, **settings), []
    with threadpool_limits(1):
        while wave := search.ask():
            asked += wave
            for trial in wave:
                search.tell(trial, loss(trial.point))
    return search.ranking()[0], asked


def test_spot_reaches_the_minimum_of_branin_and_beats_random_search():
    lowest = {"spot": [], "random": []}
    for method, found in lowest.items():
        for seed in range(10):
            (loss, _), asked = searched(method, BRANIN, branin, 50, seed)
            assert len(asked) == 50
            found.append(loss - LOWEST)
    print({method: (median(found), max(found)) for method, found in lowest.items()})
    assert max(lowest["spot"]) < 0.2
    assert median(lowest["spot"]) < median(lowest["random"])


def test_spot_copes_with_noise_failures_and_categories():
    space = SearchSpace(
        {"a": {"x": Range(low=1e-4, high=1.0, log=True), "kind": ["p", "q", "r"]}, "b": {"n": [1, 2]}}
    )
    random = np.random.default_rng(0)

    def loss(point):
        if point["candidate"] == "b":
            return math.inf
        return (math.log10(point["x"]) + 2) ** 2 + (point["kind"] != 1) + random.normal(0, 0.1)

    (_, best), asked = searched("spot", space, loss, 25, with_repeats=True)
    assert best["kind"] == 1
    assert 0.003 < best["x"] < 0.03
    assert sum(not trial.repeat for trial in asked) <= 25 < len(asked)


@pytest.mark.parametrize("method", ["grid", "random", "tpe", "spot"])
def test_a_search_is_repeatable_and_never_tries_a_point_twice(method):
    space = SearchSpace({"a": {"n": Range(low=1, high=3), "v": [None, {"k": 1}]}, "b": {}})
    first, second = (searched(method, space, lambda point: point.get("n", 0), 40, 5) for _ in range(2))
    assert first == second
    assert first[0] == (0, {"candidate": "b"})
    assert len({repr(trial) for trial in first[1]}) == len(first[1]) <= space.grid_size == 7


def test_a_grid_is_evenly_spaced_and_sampled_if_it_is_too_large():
    rates = SearchSpace({"a": {"x": Range(low=0.001, high=1.0, log=True, steps=4)}})
    assert [point["x"] for point in rates.grid()] == [0.001, 0.01, 0.1, 1.0]
    huge = SearchSpace({"a": {name: list(range(100)) for name in "abcdefghijkl"}})
    _, asked = searched("grid", huge, lambda point: 0, 20)
    assert len({trial.point["a"] for trial in asked}) > 10


def test_loess_keeps_a_line_and_follows_a_curve():
    x = np.linspace(0, 3, 40)
    assert loess(x, 2 * x + 1, x) == pytest.approx(2 * x + 1)
    few, jumpy = np.array([3.0, 6, 7, 14, 15, 16]), np.array([0.194, 0.194, 0.204, 0.192, 0.194, 0.193])
    assert loess(few, jumpy, np.linspace(3, 16, 60)).max() < 0.2
    noisy = np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 40)
    assert np.abs(loess(x, noisy, x) - np.sin(x)).mean() < np.abs(noisy - np.sin(x)).mean()
