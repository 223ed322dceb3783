"""Chooses the partition whose models go on after a merge."""

from collections.abc import Sequence

from tailrace.engine.partition import Partition
from tailrace.evaluation.scoreboard import BASELINE, SERVED
from tailrace.evaluation.scores import HEADLINE, Scores

ENOUGH_ROWS = 200
"""A score on so many labelled rows is believed, however many the other partitions have."""
_TINY_LOSS = 1e-9


def best_scoring(partitions: Sequence[Partition]) -> int:
    """By the latest scored rows, among the partitions with enough of them. With none, the busiest wins."""
    recent = [partition.scores.recent for partition in partitions]
    enough = max(min(ENOUGH_ROWS, max(scores.rows(SERVED) for scores in recent) / 2), 1)

    def rank(number: int) -> tuple[float, ...]:
        partition, scores = partitions[number], recent[number]
        has_models = not partition.models.lost and not partition.models.nobody_votes
        is_warm = partition.topology.is_unsupervised or not partition.models.is_cold
        merit = _merit(scores) if scores.rows(SERVED) >= enough else None
        return has_models, is_warm, merit is not None, merit or 0, scores.rows(SERVED), partition.join.steps

    return max(range(len(partitions)), key=rank)


def _merit(scores: Scores) -> float | None:
    """A loss counts as a share of the baseline's, or the partition with the easiest rows would win."""
    if scores.task in ("anomaly", "clustering"):
        return scores.metrics(SERVED)[HEADLINE[scores.task]]
    losses: dict[str, float] = dict(zip(scores.names, scores.sums()[:, 1].tolist(), strict=True))
    return 1 - (losses[SERVED] + _TINY_LOSS) / (losses[BASELINE] + _TINY_LOSS)
