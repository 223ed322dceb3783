"""The forest's drift detector and its random draws, against River and known distributions."""

import numba
import numpy as np
import pytest
from river import drift
from scipy import stats

from tailrace.learners.trees import adwin, arrays, chance


@numba.njit
def changes(windows, values, delta):
    return [adwin.update_window(windows[0], value, delta) for value in values]


@numba.njit
def poisson_draws(generator, n_draws):
    return [chance.poisson(generator, 1.0) for _ in range(n_draws)]


@pytest.mark.parametrize("delta", [0.01, 0.001])
@pytest.mark.parametrize("kind", ["mistakes", "errors"])
def test_alarms_fall_on_the_same_values_as_rivers(kind, delta):
    random = np.random.default_rng(3)
    means = np.repeat(random.uniform(0.1, 0.9, 30), random.integers(50, 3000, 30))
    values = random.binomial(1, means) * 1.0 if kind == "mistakes" else random.beta(5 * means, 5 - 5 * means)
    detector, expected = drift.ADWIN(delta), []
    for index, value in enumerate(values):
        detector.update(value)
        if detector.drift_detected:
            expected.append(index)

    assert len(expected) > 10
    assert np.flatnonzero(changes(np.zeros(1, arrays.WINDOW), values, delta)).tolist() == expected


def test_an_alarm_tells_a_rise_from_a_fall():
    values = np.repeat([0.1, 0.8, 0.2], 1000)
    alarms = [change for change in changes(np.zeros(1, arrays.WINDOW), values, 0.001) if change]
    assert alarms == [adwin.ROSE, adwin.FELL]


def test_bagging_weights_are_poisson():
    draws = poisson_draws(chance.new_generator(1), 100_000)
    shares = np.bincount(draws)[:6] / len(draws)
    assert shares == pytest.approx(stats.poisson.pmf(range(6), 1), abs=0.004)
