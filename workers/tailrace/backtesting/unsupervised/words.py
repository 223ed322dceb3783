"""Such a backtest's tables, as text for both the terminal and the report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tailrace.backtesting.report.grid import Grid
from tailrace.backtesting.report.verdict import COLUMNS, HEADINGS, figure, moment
from tailrace.backtesting.result import Result
from tailrace.text import shortened

MOST_FIELDS, MOST_CLUSTERS = 6, 30


def grids(result: Result) -> Iterator[Grid]:
    found = result.unsupervised
    assert found
    if result.scored:
        yield _scores(result)
    if found.highest:
        names = list(found.highest[0].features)
        rows = [
            [shortened(own.id), moment(own.time), figure(own.score), *_cells(own.features)]
            for own in found.highest
        ]
        yield Grid(["id", "time", "score", *names[:MOST_FIELDS]], rows, f"The highest scores.{_cut(names)}")
    if found.clusters:
        grid = clusters_grid(found.clusters)
        yield grid._replace(caption=f"The clusters at the end. {grid.caption}")


def _scores(result: Result) -> Grid:
    rows = [("served", result.metrics)]
    rows += [(f"  {name}", own) for name, own in result.members.items()] * (len(result.members) > 1)
    if result.recent.scored < result.scored:
        rows.append((f"served, last {result.recent.scored:,}", result.recent.metrics))
    rows.append(("one score for all" if result.task == "anomaly" else "one cluster", result.baseline))
    names = COLUMNS[result.task]
    cells = [[who, *(figure(metrics.get(name)) for name in names)] for who, metrics in rows]
    return Grid(["", *(HEADINGS.get(name, name) for name in names)], cells, "Against the labels.")


def clusters_grid(clusters: Sequence[Mapping[str, Any]]) -> Grid:
    names = list(clusters[0]["centre"])
    rows = [
        [str(own["cluster"]), f"{own['size']:,}", f"{own['share']:.1%}", *_cells(own["centre"])]
        for own in clusters[:MOST_CLUSTERS]
    ]
    caption = "Each has its centre, and how many of its partition's recent rows it holds."
    more = f" --json has all {len(clusters)}." * (len(clusters) > MOST_CLUSTERS)
    return Grid(["cluster", "size", "share", *names[:MOST_FIELDS]], rows, caption + _cut(names) + more)


def _cells(values: Mapping[str, Any]) -> list[str]:
    return [
        "-" if value is None else f"{value:.5g}" if isinstance(value, float) else shortened(str(value), 20)
        for value in list(values.values())[:MOST_FIELDS]
    ]


def _cut(names: Sequence[str]) -> str:
    return f" --json has all {len(names):,} fields." * (len(names) > MOST_FIELDS)
