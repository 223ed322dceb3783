"""The time axis of a backtest's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tailrace.backtesting.report.verdict import is_a_date
from tailrace.reports.charts import date_axis


def on_time_axis(axes: Axes, times_ms: Sequence[int], first_ms: int) -> Any:
    if is_a_date(first_ms):
        date_axis(axes)
        return np.array(times_ms, dtype="datetime64[ms]")
    axes.set_xlabel("time in ms; rows with no time are 1 ms apart")
    return np.array(times_ms)
