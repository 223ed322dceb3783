"""What a backtest found, as plain data. This is what `--json` prints."""

from dataclasses import dataclass
from typing import Any

from tailrace.evaluation.scoreboard import BASELINE, SERVED
from tailrace.evaluation.scores import Scores

Metrics = dict[str, float | None]


@dataclass(frozen=True)
class Figures:
    """Scores on the rows whose label came, pooled over the partitions."""

    scored: int
    metrics: Metrics
    """Of the prediction that was served."""
    baseline: Metrics
    members: dict[str, Metrics]


@dataclass(frozen=True)
class Retraining:
    latency_ms: int
    jobs: int
    without: Metrics
    """Of the online members' vote, on the same rows."""


@dataclass(frozen=True)
class Result(Figures):
    name: str
    task: str
    partitions: int
    rows: int
    """Feature records, whether they were predicted or not."""
    recent: Figures
    """Over each partition's last `metrics.window` labelled rows."""
    counts: dict[str, int]
    alerts: list[dict[str, Any]]
    """The records of the alerts topic, by time."""
    alerts_omitted: int
    rejects: list[dict[str, Any]]
    """The first few: `place`, `topic`, `reason` and `value`."""
    retraining: Retraining | None


def figures_of(scores: Scores) -> Figures:
    members = {name: scores.metrics(name) for name in scores.names if name not in (SERVED, BASELINE)}
    return Figures(scores.rows(SERVED), scores.metrics(SERVED), scores.metrics(BASELINE), members)
