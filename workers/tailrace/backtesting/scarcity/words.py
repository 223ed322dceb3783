"""Their tables, for the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.backtesting.report.grid import Grid
from tailrace.backtesting.report.verdict import COLUMNS, HEADINGS, figure
from tailrace.backtesting.result import Result
from tailrace.evaluation.formulas import Metrics

MOST_METRICS = 4


def of_throughput(figures: Mapping[str, Any]) -> str:
    learned = "{learned:,.0f} of {received:,} labelled rows were learned".format_map(figures)
    threads = "{threads_succeeded} of {threads_ended} threads succeeded, {threads_live} under way"
    return (
        f"η {_ratio(figures['eta'])}: {learned}. κ {_ratio(figures['kappa'])}: {threads.format_map(figures)}."
    )


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def scarcity_grids(result: Result) -> Iterator[Grid]:
    names = COLUMNS[result.task][:MOST_METRICS]
    headings = [HEADINGS.get(name, name) for name in names]

    def cells(metrics: Metrics) -> list[str]:
        return [figure(metrics.get(name)) for name in names]

    if active := result.active:
        rows = [
            ["queried", f"{active.labels:,}", *cells(active.metrics)],
            ["at random", f"{active.random_labels:,}", *cells(active.random_metrics)],
            ["all", f"{result.counts['joined']:,}", *cells(result.metrics)],
        ]
        yield Grid(["learned from", "labels", *headings], rows, "Each is scored on every labelled row.")
    if result.budget_curve and result.budget_cost:
        rows = [
            [
                _ratio(point.eta),
                "-" if point.rows_per_second is None else f"{point.rows_per_second:.3g}",
                f"{1e6 * cpu_s / max(result.rows, 1):,.1f}",
                _ratio(point.kappa),
                *cells(point.metrics),
            ]
            for point, cpu_s in zip(result.budget_curve, result.budget_cost, strict=True)
        ]
        caption = "η is the share learned. Rows a second are a partition's. CPU is the members' time."
        yield Grid(["η", "rows/s", "CPU µs a row", "κ", *headings], rows, caption)
