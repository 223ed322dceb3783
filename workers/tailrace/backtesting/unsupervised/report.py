"""Its part of a report."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tailrace.backtesting.report.time_axis import on_time_axis
from tailrace.backtesting.result import Result
from tailrace.backtesting.unsupervised.findings import Findings
from tailrace.backtesting.unsupervised.words import grids
from tailrace.reports.charts import BLUE, GREY, RED, SERIES, chart, legend
from tailrace.reports.page import Block, Table


def blocks(result: Result) -> Iterator[Block]:
    found = result.unsupervised
    if not found or not found.answered:
        return
    each = f"Each point is about {found.answered // len(found.timeline):,} rows."
    if result.task == "anomaly":
        yield chart(f"The share of rows above the threshold. {each}", partial(_flagged, found=found))
        yield chart("The scores of all rows, from the lowest up.", partial(_scores, found=found))
    else:
        yield chart(f"Each cluster's share of the rows. {each}", partial(_clusters, found=found), wide=True)
    yield from (Table(*grid) for grid in grids(result))


def _times(axes: Axes, found: Findings) -> Any:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return on_time_axis(axes, [stretch.time for stretch in found.timeline], found.timeline[0].time)


def _shares(found: Findings, prediction: str) -> list[float]:
    return [stretch.shares.get(prediction, 0) for stretch in found.timeline]


def _flagged(axes: Axes, found: Findings) -> None:
    axes.plot(_times(axes, found), _shares(found, "true"), color=RED, marker=".")
    axes.set(ylabel="flagged", ylim=(0, None))


def _scores(axes: Axes, found: Findings) -> None:
    axes.plot(found.score_percentiles, color=BLUE)
    axes.set(xlabel="percentile", ylabel="score")


def _clusters(axes: Axes, found: Findings) -> None:
    largest = sorted(found.predictions, key=lambda number: -found.predictions[number])[: len(SERIES)]
    names = sorted(largest, key=int)
    shares = [np.array(_shares(found, name)) for name in names]
    if len(names) < len(found.predictions):
        names, shares = [*names, "others"], [*shares, 1 - np.sum(shares, axis=0)]
    areas = axes.stackplot(_times(axes, found), *shares, colors=[*SERIES, GREY])
    axes.margins(0)
    legend(axes, list(zip(areas, names, strict=True)), columns=len(names))
