"""A long wait's cold start does not decide a backtest's verdict."""

import numpy as np
import pandas as pd
import pytest

import tailrace
from tailrace.backtesting.report.verdict import against_baselines
from tests.streams import topology


@pytest.mark.usefixtures("backtest_here")
def test_rows_before_the_first_lesson_are_left_out_of_the_verdict():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    rows["label"] = rows.a > 1.3
    result = tailrace.backtest(topology(models={"m": "linear"}), rows, delay=300)
    served = np.array([made["probability"] for made in result.predictions])
    assert result.once_warm.left_out == sum(made["cold"] for made in result.predictions) == 300
    assert result.once_warm.losses["served"] == pytest.approx(((served - rows.label) ** 2)[300:].mean())
    assert against_baselines(result).sign < 0 <= result.against_baselines["previous_label"].sign
