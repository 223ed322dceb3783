"""Their part of a report."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from tailrace.backtesting.report.verdict import HEADINGS, baseline_name
from tailrace.backtesting.result import Result
from tailrace.backtesting.scarcity.words import of_throughput, scarcity_grids
from tailrace.evaluation.scored import MAIN_LOSS
from tailrace.evaluation.scores import HEADLINE
from tailrace.reports.charts import BLUE, GREY, RED, chart, legend
from tailrace.reports.page import Block, Note, Table


def blocks(result: Result) -> Iterator[Block]:
    if result.budget:
        yield Note(f"Under the topology's budget, {of_throughput(result.budget)}")
    if result.budget_curve:
        loss = MAIN_LOSS[result.task]
        for metric in dict.fromkeys([loss, HEADLINE[result.task]]):
            caption = (
                f"Quality against the share learned. {'Lower' if metric == loss else 'Higher'} is better."
            )
            yield chart(caption, partial(_curve, result=result, metric=metric))
    yield from (Table(*grid) for grid in scarcity_grids(result))


def _curve(axes: Axes, result: Result, metric: str) -> None:
    curve = result.budget_curve or []
    points = [(own.eta, value) for own in curve if own.eta and (value := own.metrics[metric]) is not None]
    if not points:
        return
    entries = [(axes.plot(*zip(*points, strict=True), "o-", color=BLUE, markersize=4)[0], "served")]
    if (naive := result.baseline[metric]) is not None:
        entries.append((axes.axhline(naive, color=GREY, linestyle="--"), baseline_name(result.task)))
    if result.budget and result.budget["eta"] and (own := result.metrics[metric]) is not None:
        entries.append((axes.plot(result.budget["eta"], own, "D", color=RED)[0], "its own budget"))
    axes.set(xscale="log", xlabel="data throughput η", ylabel=HEADINGS.get(metric, metric))
    axes.set_xticks([point.share for point in curve], [f"{point.share:.0%}" for point in curve])
    axes.minorticks_off()
    legend(axes, entries, columns=len(entries))
