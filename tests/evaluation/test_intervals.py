"""The interval on a difference keeps its promise where neighbouring rows are alike."""

import numpy as np
import pytest
from scipy.signal import lfilter

from tailrace.evaluation.bins import Bins
from tailrace.evaluation.intervals import BATCHES, batch_means, wilcoxon_p
from tailrace.evaluation.prequential import MOST_TIME_BINS

RUNS, ROWS = 400, 4_000


def interval(times, values):
    bins = Bins(MOST_TIME_BINS, 1)
    bins.add(times, values)
    return batch_means(*bins.groups(BATCHES).T)


@pytest.mark.parametrize("memory", [0, 0.9, 0.98])
def test_coverage_is_near_95_percent_where_the_usual_interval_fails(memory):
    rng = np.random.default_rng(0)
    series = 3 + lfilter([1], [1, -memory], rng.normal(size=(RUNS, 2 * ROWS)))[:, ROWS:]
    times = rng.exponential(1_000, ROWS).cumsum().astype(np.int64)
    found = [interval(times, values) for values in series]
    assert 0.91 <= np.mean([each.low < 3 < each.high for each in found]) <= 0.98
    assert np.mean([each.sign for each in found]) > 0.5
    if memory:
        assert np.mean(np.abs(series.mean(axis=1) - 3) < 1.96 * series.std(axis=1) / ROWS**0.5) < 0.5


def test_few_rows_or_few_times_give_no_interval():
    for times in (np.arange(99), np.arange(900) // 300):
        found = interval(times, np.ones(len(times)))
        assert (found.mean, found.low, found.high, found.sign) == (1, None, None, 0)


def test_wilcoxon_on_ten_pairs():
    ours = [float(n) for n in range(10)]
    assert wilcoxon_p(ours, [2 * value + 1 for value in ours]) == pytest.approx(2 / 2**10)
    assert wilcoxon_p(ours, ours) == 1
