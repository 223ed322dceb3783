"""A backtest's result for a terminal. All text is given to Rich as `Text`, so none is read as markup."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tailrace.backtesting.result import Metrics, Result

MOST_SHOWN = 5
LONGEST_VALUE = 200
HEADINGS = {"log_loss": "log loss", "roc_auc": "ROC AUC", "f1": "F1", "mae": "MAE", "rmse": "RMSE"}
MEANINGS = {
    "joined": "rows got their label and were learned",
    "defaulted": "rows were learned with labels.default",
    "expired": "rows got no label within labels.wait",
    "censored": "rows waited through a silence of the labels",
    "duplicate": "rows had the id of a waiting row",
    "unsampled": "rows found no room to wait",
    "waiting": "rows were still waiting at the end",
    "matched": "labels found their row",
    "late": "labels came after labels.wait",
    "repeated": "labels were not the first for their row",
    "orphan": "labels found no row",
    "unused": "labels were for unsampled rows",
    "parked": "labels were still without a row at the end",
    "skipped": "rows were null",
    "rejected": "rows or labels were refused",
}
_YEAR_1973_MS = 10**11


def plain(text: str, style: str = "") -> Text:
    r"""Text that cannot act on the terminal.

    >>> print(plain("[red]\x1b[2J").plain)
    [red]\x1b[2J
    """
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def summary(result: Result) -> RenderableType:
    split = f" in {result.partitions} partitions" if result.partitions > 1 else ""
    title = plain(f"{result.name}: {result.rows:,} rows{split}, {result.scored:,} scored", "bold")
    if retraining := result.retraining:
        title.append(f"; {retraining.jobs} retraining jobs of {retraining.latency_ms / 1000:g} s each")
    scores = _scores(result) if result.scored else plain("No label reached its row, so nothing was scored.")
    return Group(title, scores, _outcomes(result), *_rejects(result), *_alerts(result), Text())


def _scores(result: Result) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(overflow="fold")
    for name in result.metrics:
        table.add_column(HEADINGS.get(name, name), justify="right", no_wrap=True)

    def add(name: str, metrics: Metrics, style: str = "") -> None:
        table.add_row(plain(name), *map(figure, metrics.values()), style=style)

    add("served", result.metrics, "bold")
    if result.retraining:
        add("without retraining", result.retraining.without)
    add("baseline", result.baseline)
    for name, metrics in result.members.items():
        add(f"  {name}", metrics)
    if result.recent.scored < result.scored:
        table.add_section()
        add(f"served, last {result.recent.scored:,}", result.recent.metrics)
        add(f"baseline, last {result.recent.scored:,}", result.recent.baseline)
    return table


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    if value and not 1e-3 <= value < 1e9:
        return f"{value:.3g}"
    return f"{value:.4f}" if value < 100 else f"{value:,.1f}"


def _outcomes(result: Result) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(justify="right")
    for outcome, count in result.counts.items():
        if count:
            table.add_row(outcome, f"{count:,}", Text(MEANINGS.get(outcome, ""), "dim"))
    return table


def _rejects(result: Result) -> Iterator[Text]:
    if shown := result.rejects[:MOST_SHOWN]:
        yield Text(f"\nRejects ({len(shown)} of {result.counts['rejected']:,})", "bold")
    for reject in shown:
        yield plain(f"{reject['place']}: {reject['reason']}")
        yield plain(f"  {reject['value'][:LONGEST_VALUE]}", "dim")


def _alerts(result: Result) -> Iterator[Text]:
    """The first few of each kind, so that many drifts do not hide one failed model."""
    if result.alerts:
        yield Text(f"\nAlerts ({len(result.alerts) + result.alerts_omitted:,})", "bold")
    seen: Counter[str] = Counter()
    for alert in result.alerts:
        seen[alert["kind"]] += 1
        if seen[alert["kind"]] <= MOST_SHOWN:
            cause = f" {alert['error']}" if "error" in alert else ""
            yield plain(f"{_when(alert, result.partitions)}  {alert['kind']}: {alert['message']}{cause}")
    for kind, count in seen.items():
        if count > MOST_SHOWN:
            yield plain(f"… and {count - MOST_SHOWN:,} more of kind {kind}. --json lists them.", "dim")


def _when(alert: dict[str, Any], partitions: int) -> str:
    time_ms = alert["time"]
    when = f"at {time_ms:,} ms"
    if abs(time_ms) >= _YEAR_1973_MS:
        when = str(np.datetime64(time_ms // 1000, "s")).replace("T", " ")
    return f"{when}, partition {alert['partition']}" if partitions > 1 else when
